"""Imports what only an extra installs, or says how to get it."""

import importlib
import importlib.util
from types import ModuleType

from policyport.errors import UnsupportedError


def require_extra(package: str, extra: str) -> None:
    """Looks for it without the cost of importing it."""
    if importlib.util.find_spec(package) is None:
        raise _missing(f"{package}, which is not installed", extra)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except Exception as error:  # Beside the wrong dependencies, an import fails in many ways.
        raise _missing(
            f"{module.partition('.')[0]}, which did not import ({error})", extra
        ) from error


def _missing(what: str, extra: str) -> UnsupportedError:
    return UnsupportedError(
        f"This needs {what}.\nInstall the extra policyport[{extra}]: "
        f"run `pip install '.[{extra}]'` in policyport's folder."
    )
