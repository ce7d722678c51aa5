"""Prepares the caller's own `tf.saved_model.load` for one model."""

import os
import threading
from collections.abc import Callable
from typing import Any

from policyport.errors import UnsupportedError
from policyport.savedmodel.argument_names import NAME_REPAIRS
from policyport.savedmodel.locate import locate
from policyport.savedmodel.object_graph import saved_structures
from policyport.savedmodel.protos import MetaGraphDef
from policyport.savedmodel.scan import scan
from policyport.tf import versions


def register_specs(path: str | os.PathLike[str]) -> None:
    """Makes `tf.saved_model.load(path)`, and any tool that calls it, open an old policy.

    It reads the SavedModel's protos and runs none of it. It changes nothing for other models, and
    is safe to repeat, from any thread.

    Args:
        path: The SavedModel, in any form that `load_policy` accepts.
    """
    location = locate(path)
    if not location.path.is_dir():
        raise UnsupportedError(f"{location.shown!r} has no type specs. Open it with load_policy.")
    scanned = scan(location)

    import tensorflow as tf

    from policyport.tf.type_specs.registration import register

    versions.check_tensorflow(tf.__version__)
    register(scanned)
    _renaming_codec.add(_renamed_structures(scanned.meta_graph))


def _renamed_structures(original: MetaGraphDef) -> dict[bytes, bytes]:
    """The repairs that need no edited file, since they concern only what a codec decodes."""
    renamed = MetaGraphDef(object_graph_def=original.object_graph_def)
    for repair in NAME_REPAIRS:
        repair(renamed)
    pairs = zip(
        saved_structures(original).values(), saved_structures(renamed).values(), strict=True
    )
    return {_bytes(before): _bytes(after) for before, after in pairs if before != after}


def _bytes(structure: Any) -> bytes:
    return structure.SerializeToString(deterministic=True)


class _RenamingCodec:
    """Decodes exactly the structures that it was given, as their renamed twins."""

    def __init__(self) -> None:
        self._twins: dict[bytes, bytes] = {}
        self._lock = threading.Lock()

    def add(self, twins: dict[bytes, bytes]) -> None:
        from policyport.private import tensorflow as tf_private

        with self._lock:
            if twins and not self._twins:
                tf_private.register_codec(self)
            self._twins.update(twins)

    def can_decode(self, structure: Any) -> bool:
        return _bytes(structure) in self._twins

    def do_decode(self, structure: Any, decode: Callable[[Any], Any]) -> Any:
        return decode(structure.FromString(self._twins[_bytes(structure)]))

    def can_encode(self, _value: object) -> bool:
        return False

    do_encode = None


_renaming_codec = _RenamingCodec()
