"""Saves small policies with the installed TensorFlow stack, beside the outputs that it computes.

Expected values always come from the policy in memory, never from a reloaded one. The package runs
on every stack in ../stacks, so it keeps to Python 3.7 and imports late what some releases lack.
"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
