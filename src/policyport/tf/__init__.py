"""Live TensorFlow: loading a model, its weights, and the ways to and from a `Program`."""
