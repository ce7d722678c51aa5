"""Writes OUTPUT/tf<version>/<case>/ for the installed stack."""

import argparse
import os
import shutil
import sys
import traceback
from pathlib import Path

import tensorflow as tf

from . import cases  # noqa: F401 (fills CASES)
from .randomness import rng_for
from .registry import CASES


def generate(name, folder):
    """Writes one case. Returns whether the stack accepted it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # Cases save to relative paths, because TensorFlow copies some paths into what it writes.
    os.chdir(folder)
    tf.keras.backend.clear_session()
    tf.random.set_seed(rng_for(name).randint(1 << 30))
    try:
        CASES[name](name)
    except Exception:
        traceback.print_exc()
        shutil.rmtree(folder)
        return False
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m testdata.generator", description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("cases", nargs="*", help="default: every case that the stack can save")
    args = parser.parse_args()
    unknown = sorted(set(args.cases) - set(CASES))
    if unknown:
        parser.error("unknown cases: " + ", ".join(unknown))

    root = args.output.resolve() / f"tf{tf.__version__}"
    refused = []
    for name in args.cases or CASES:
        saved = generate(name, root / name)
        print(root.name, name, "saved" if saved else "refused", flush=True)
        if not saved:
            refused.append(name)
    return 1 if args.cases and refused else 0


if __name__ == "__main__":
    sys.exit(main())
