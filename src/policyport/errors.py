"""The errors that policyport raises for bad input. Each names the cause, then the remedy."""

from numbers import Integral
from typing import Any


class PolicyError(Exception):
    """Base of every error that policyport raises for bad input."""


class SourceError(PolicyError):
    """The path holds no policy, several, or a damaged or untrusted one."""


class InputError(PolicyError, ValueError):
    """An observation, time step, state or option does not fit the policy."""


class UnsupportedError(PolicyError):
    """This policy, format or installation cannot do what was asked."""


class ExportError(PolicyError):
    """The output cannot be written where it was asked for."""


class VerificationError(PolicyError):
    """An export does not act as its source does."""


def mismatch(detail: str) -> VerificationError:
    return VerificationError(f"The export does not act as its source does.\n{detail}")


def require_whole_number(name: str, value: Any, least: int) -> None:
    """For an option, so None passes."""
    if value is not None and (not isinstance(value, Integral) or int(value) < least):
        raise InputError(f"{name}: expected a whole number from {least} up, got {value!r}.")
