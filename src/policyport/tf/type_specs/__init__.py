"""The type specs that TensorFlow cannot decode by itself, and the objects that they stand for."""
