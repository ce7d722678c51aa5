"""A SavedModel's files, read without TensorFlow: finding, checking, and choosing weights."""
