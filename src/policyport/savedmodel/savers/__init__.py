"""Recognises who saved a model, and so how to ask it for an action. Each saver has a file."""

from collections.abc import Iterable

from policyport.errors import SourceError, UnsupportedError
from policyport.savedmodel.functions import function_names, signatures
from policyport.savedmodel.savers import modules, rllib, serving, tf_agents
from policyport.savedmodel.savers.convention import Convention
from policyport.savedmodel.scan import Scan

READERS = (
    serving.read,
    tf_agents.read,
    modules.read_rich_call,
    rllib.read,
    modules.read_signature,
    modules.read_call,
)
"""Each gives a `Convention`, or None for another saver's model. The first answer counts."""

_USE_POLICY_SAVER = (
    "Save a TF-Agents policy with `tf_agents.policies.PolicySaver(agent.policy).save(path)`; "
    "plain `tf.saved_model.save` keeps the weights but no `action`."
)


def recognise(scan: Scan) -> Convention:
    """Raises `UnsupportedError` for a model that loads, but whose functions we cannot call."""
    try:
        for read in READERS:
            if convention := read(scan):
                return convention
    except (ValueError, TypeError, LookupError) as error:
        raise SourceError(
            f"{scan.location.shown!r} describes its functions or specs in a way that makes no "
            f"sense ({error}).\nThe files are damaged: restore them from a good copy."
        ) from error
    names = function_names(scan)
    if not names and tf_agents.looks_like_agent(scan):
        raise SourceError(
            f"{scan.location.shown!r} holds a TF-Agents agent or policy, but no `action` function."
            f"\n{_USE_POLICY_SAVER}"
        )
    raise UnsupportedError(
        f"{scan.location.shown!r} has no `action`, no `__call__` and no single signature, so "
        f"there is no telling how it acts.\nIts functions: {_listed(names)}. "
        f"Its signatures: {_listed(signatures(scan))}.\n"
        f"Call them through `policy.saved_model`. {_USE_POLICY_SAVER}"
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names))) or "none"
