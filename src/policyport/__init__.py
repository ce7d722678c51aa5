"""Open any saved TF-Agents policy on today's TensorFlow, and ship it."""

from policyport.runtime.policy import Policy
from policyport.runtime.opening import open_backend


def load_policy(*a, **k):
    return Policy(open_backend(*a, **k))
