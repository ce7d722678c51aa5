"""Open any saved TF-Agents policy on today's TensorFlow, run it fast, and ship it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "ArraySpec",
    "Policy",
    "PolicyError",
    "PolicyStep",
    "TimeStep",
    "convert",
    "export_serving",
    "load_policy",
    "register_specs",
    "upgrade",
    "verify",
]
__version__ = "0.2.0"

_HOMES = dict.fromkeys(("ArraySpec", "PolicyStep", "TimeStep"), "schema")
_HOMES |= {"PolicyError": "errors", "register_specs": "tf.register"}
"""The module of each name that `api` does not offer."""


def _restore_policy(format_version: int, parts: dict[str, Any]) -> "Policy":
    """Every pickle of a `Policy` names this function, so it never moves."""
    from policyport.runtime.pickles import restore_backend
    from policyport.runtime.policy import Policy

    return Policy(restore_backend(format_version, parts))


if TYPE_CHECKING:
    from policyport.api import convert, export_serving, load_policy, upgrade, verify
    from policyport.errors import PolicyError
    from policyport.runtime.policy import Policy
    from policyport.schema import ArraySpec, PolicyStep, TimeStep
    from policyport.tf.register import register_specs
else:
    # On first use, so that `policyport --help` does not wait for NumPy.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
