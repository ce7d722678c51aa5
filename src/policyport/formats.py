"""The export targets. Each has its code in `targets/<name>/`, imported on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

QUANTIZATIONS = ("float16", "dynamic", "int8")


@dataclass(frozen=True)
class Target:
    name: str
    title: str
    suffix: str | None = None
    """Of the file that `convert` writes."""
    engine: str | None = None
    """`load_policy`'s name for the runtime that opens such a file."""
    flag: str | None = None
    """The option of `convert` that chooses it over another target with that suffix."""
    package: str | None = None
    """What it needs from the extra of its name."""
    quantizations: tuple[str, ...] = ()
    batch_size: int | None = None
    side_suffixes: tuple[str, ...] = ()

    def part(self, module: str) -> Any:
        return import_module(f"policyport.targets.{self.name}.{module}")


# fmt: off
TARGETS = {target.name: target for target in (
    Target("tflite", "TFLite", ".tflite", engine="litert", quantizations=QUANTIZATIONS),
    Target("micro", "TFLite Micro", ".tflite", flag="micro", package="tflite_micro",
           quantizations=("int8",), batch_size=1, side_suffixes=(".c", ".h")),
    Target("onnx", "ONNX", ".onnx", engine="onnx", package="tf2onnx"),
    Target("serving", "TF Serving"),
)}
# fmt: on
BY_SUFFIX = {t.suffix: t for t in TARGETS.values() if t.suffix and t.engine}
BY_ENGINE = {t.engine: t for t in TARGETS.values() if t.engine}
