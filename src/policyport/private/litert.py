"""LiteRT's private API."""

from typing import Any


def native_calls(interpreter: Any) -> tuple[Any, Any, Any]:
    """What `set_tensor`, `invoke` and `get_tensor` forward to, at a tenth of a small step's time.

    The first and last take a subgraph's index too. The caller must keep `interpreter` alive.
    """
    native = interpreter._interpreter
    return native.SetTensor, native.Invoke, native.GetTensor
