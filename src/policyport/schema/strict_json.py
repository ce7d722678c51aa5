"""JSON that every parser accepts, from values that `json` refuses or writes illegally."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np


def dumps(value: Any, **formatting: Any) -> str:
    return json.dumps(plain(value), allow_nan=False, **formatting)


def plain(value: Any) -> Any:
    """Arrays become lists, bytes text, and non-finite numbers "Infinity", "-Infinity" or "NaN"."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if dataclasses.is_dataclass(value):
        return {
            field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, np.dtype):
        return "string" if value.kind == "O" else value.name
    if isinstance(value, complex):
        return str(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
