"""Imports what only an extra installs, or says how to get it."""

import importlib
from types import ModuleType

from policyport.errors import UnsupportedError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"This needs {module.partition('.')[0]}, which did not import ({error}).\n"
            f"Install policyport's extra: pip install 'policyport[{extra}]', "
            f"or pip install '.[{extra}]' in a clone."
        ) from error
