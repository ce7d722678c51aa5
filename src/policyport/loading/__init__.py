"""From checked files to live TensorFlow objects, and back to files."""
