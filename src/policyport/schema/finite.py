"""The quickest look at whether an array is finite, which every step takes several times."""

import sys
from math import isfinite

import numpy as np

_SMALL = 2048
_TOP_BYTES = {
    np.dtype(f"f{size}"): slice(size - 1 if sys.byteorder == "little" else 0, None, size)
    for size in (4, 8)
}


def is_finite(array: np.ndarray) -> bool:
    if array.nbytes <= _SMALL and (top_bytes := _TOP_BYTES.get(array.dtype)):
        # After the sign, NaN and infinity begin with seven ones. So do only huge numbers.
        tops = array.tobytes()[top_bytes]
        is_modest = 0x7F not in tops and 0xFF not in tops
    else:
        is_modest = isfinite(np.vdot(array, array))
    return is_modest or bool(np.isfinite(array).all())
