"""The command line: argument parsing and rendering only.

Nothing here imports NumPy before a command runs, so that `--help` is instant.
"""

from policyport.cli.entry import main, run

__all__ = ["main", "run"]
