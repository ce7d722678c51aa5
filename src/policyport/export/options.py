"""`convert`'s options, checked before any work is done."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policyport.errors import InputError, require_whole_number
from policyport.extras import require_extra

DEFAULT_SIGNATURE = "serving_default"
QUANTIZATIONS = ("float16", "dynamic", "int8")


@dataclass(frozen=True)
class ConvertOptions:
    deterministic: bool = False
    batch_size: int | None = None
    micro: bool = False
    quantize: str | None = None
    observations: Any = None
    env: str | None = None
    min_agreement: float | None = None
    signature: str = DEFAULT_SIGNATURE
    seed: int | None = None

    def check(self, output: Path) -> None:
        suffix, size = output.suffix.lower(), self.batch_size
        require_whole_number("batch_size", size, 1)
        faults = {
            f"{str(output)!r} must end in .tflite or .onnx, which chooses the format.": (
                suffix not in (".tflite", ".onnx")
            ),
            f"quantize: expected one of {', '.join(QUANTIZATIONS)}, got {self.quantize!r}.": (
                self.quantize not in (None, *QUANTIZATIONS)
            ),
            "--quantize and --micro are for .tflite files only.": (
                suffix == ".onnx" and (self.quantize or self.micro)
            ),
            "--micro writes a batch of 1. Leave out --batch-size.": (
                self.micro and size not in (None, 1)
            ),
            "TFLite Micro runs float32 and int8 only. Use --quantize int8, or none.": (
                self.micro and self.quantize in ("float16", "dynamic")
            ),
            "--quantize int8 calibrates on real data. Give --observations FILE or --env ID.": (
                self.quantize == "int8" and self.observations is None and not self.env
            ),
        }
        if found := [message for message, is_fault in faults.items() if is_fault]:
            raise InputError("\n".join(found))
        for module, extra, is_needed in (
            ("tf2onnx", "onnx", suffix == ".onnx"),
            ("tflite_micro", "micro", self.micro),
            ("gymnasium", "gym", self.env),
        ):
            if is_needed:
                require_extra(module, extra)
