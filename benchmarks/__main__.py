"""The command: `python -m benchmarks`."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks import report, suites, workspace
from benchmarks.isolation import run_suite
from benchmarks.results import Row


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time policyport.")
    add = parser.add_argument
    add("--only", nargs="+", choices=suites.NAMES, default=suites.NAMES, help="these suites alone")
    add("--quick", action="store_true", help="fewer policies and rounds, to try things out")
    add("--reuse-exports", action="store_true", help="keep the last run's exports")
    add("--json", action="store_true", help="print one JSON document instead of tables")
    add("--markdown", type=Path, metavar="FILE", help="also rewrite FILE's last section, Figures")
    options = parser.parse_args()

    workspace.reset(keep_exports=options.reuse_exports)
    rows: list[Row] = []
    for name in options.only:
        print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
        start = time.perf_counter()
        rows += run_suite(name, options.quick)
        print(f"{time.perf_counter() - start:.0f} s", file=sys.stderr)

    if options.markdown:
        report.write_figures(options.markdown, rows, options.quick)
    if options.json:
        print(report.document(rows, options.quick))
    else:
        report.show(rows)
    if has_failed := any(row.verdict == "failed" for row in rows):
        print(f"The tracebacks are in {workspace.LOG}.", file=sys.stderr)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
