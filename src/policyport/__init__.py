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

_HOMES = {
    "ArraySpec": "array_spec",
    "PolicyError": "errors",
    "PolicyStep": "timesteps",
    "TimeStep": "timesteps",
}
"""The module of each name that `api` does not offer."""

if TYPE_CHECKING:
    from policyport.api import convert, export_serving, load_policy, register_specs, upgrade, verify
    from policyport.array_spec import ArraySpec
    from policyport.errors import PolicyError
    from policyport.runtime.policy import Policy
    from policyport.timesteps import PolicyStep, TimeStep
else:
    # On first use, so that `policyport --help` does not wait for NumPy.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
