"""A .tflite file for TFLite Micro, with its C array."""
