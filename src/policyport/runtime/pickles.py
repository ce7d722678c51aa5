"""Opens a pickled `Policy` of any format. docs/manifest.md describes them."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from policyport.errors import SourceError
from policyport.runtime.exported import FileBackend
from policyport.runtime.opening import Backend
from policyport.savedmodel.remote import RemotePath

FORMAT_VERSION = 1


def restore_backend(format_version: int, parts: dict[str, Any]) -> Backend:
    if format_version > FORMAT_VERSION:
        raise SourceError(
            f"This pickled policy has format version {format_version}, and this policyport reads "
            f"up to {FORMAT_VERSION}.\nUpgrade policyport."
        )
    return _saved_backend(**parts) if "model" in parts else FileBackend(**parts)


def _saved_backend(model: dict[str, Any], seed: int | None, device: str) -> Backend:
    from policyport.tf.model import Model

    loaded = Model.from_parts(model)
    from policyport.runtime.saved import SavedBackend

    return SavedBackend(loaded, seed, device)


def _model_parts(parcel: Any) -> dict[str, Any]:
    home = parcel.home
    return vars(parcel) | {"home": (str(home.path), home.shown, home.archive and str(home.archive))}


# Format 0 calls `runtime.policy.Policy` on a backend that it builds from these names.
_FORMAT_0: dict[str, dict[str, Any]] = {
    "runtime.file_backend": {"FileBackend": FileBackend},
    "runtime.saved_backend": {"SavedBackend": _saved_backend},
    "runtime.serving_backend": {"ServingBackend": _saved_backend},
    "loading.model": {"_unpack": _model_parts, "_Parcel": SimpleNamespace},
    "source.places": {"Place": SimpleNamespace},
    "source.remote": {"RemotePath": RemotePath},
}
for _module, _names in _FORMAT_0.items():
    _alias = sys.modules[f"policyport.{_module}"] = ModuleType(f"policyport.{_module}")
    vars(_alias).update(_names)
