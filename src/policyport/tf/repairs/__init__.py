"""Edits to a SavedModel's protos that today's TensorFlow needs."""
