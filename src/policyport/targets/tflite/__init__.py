"""A .tflite file on LiteRT."""
