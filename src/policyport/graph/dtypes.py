"""TensorFlow's types as NumPy's. Strings are objects, and the two opaque types are records."""

import numpy as np

BOOL, INT32, INT64 = np.dtype("bool"), np.dtype("int32"), np.dtype("int64")
FLOAT16, FLOAT32, FLOAT64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
STRING = np.dtype(object)
RESOURCE, VARIANT = np.dtype([("resource", "u1")]), np.dtype([("variant", "u1")])


def named(name: str) -> np.dtype:
    """From the name that `tf.DType` gives it."""
    if special := {"string": STRING, "resource": RESOURCE, "variant": VARIANT}.get(name):
        return special
    if name.startswith("q"):
        return np.dtype([(name, name[1:])])
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # teaches NumPy bfloat16 and its kin
    return np.dtype(name)


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name
