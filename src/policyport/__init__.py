"""Open any saved TF-Agents policy on today's TensorFlow, run it fast, and ship it."""

from policyport.api import convert, export_serving, load_policy, register_specs, upgrade, verify
from policyport.array_spec import ArraySpec
from policyport.errors import PolicyError
from policyport.runtime.policy import Policy
from policyport.timesteps import PolicyStep, TimeStep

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
__version__ = "0.1.0"
