"""The type specs that TensorFlow cannot decode by itself, and the objects that they stand for.

`layouts`, `releases` and `resolution` work without TensorFlow. `registration` and `distributions`
need it, and import TensorFlow Probability only once a distribution is built.
"""
