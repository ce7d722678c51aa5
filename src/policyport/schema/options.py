"""The options of an export."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policyport.errors import InputError, require_whole_number
from policyport.extras import require_extra
from policyport.formats import BY_SUFFIX, QUANTIZATIONS, TARGETS, Target

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class CheckOptions:
    observations: Any = None
    """To verify and calibrate on: a batch, or the path of a `.npy` or `.npz`."""
    env: str | None = None
    """A Gymnasium id to take observations from. A quantised export is judged by its return."""
    min_agreement: float | None = None
    """The share of actions on which a quantised export must agree (0.9)."""
    seed: int | None = None
    """Seeds the check's inputs. The export itself is never seeded."""

    def __post_init__(self) -> None:
        if self.observations is not None and self.env:
            raise InputError("Give --observations or --env, not both.")
        if self.min_agreement is not None and not 0 <= self.min_agreement <= 1:
            raise InputError(f"min_agreement: expected 0 to 1, got {self.min_agreement!r}.")
        require_whole_number("seed", self.seed, 0)


@dataclass(frozen=True)
class ExportOptions(CheckOptions):
    deterministic: bool = False
    """Exports the greedy policy."""
    batch_size: int | None = None
    """Fixes the batch axis."""
    micro: bool = False
    """Writes for TFLite Micro, with a `.c` and a `.h` beside the file."""
    quantize: str | None = None
    """One of "float16", "dynamic" and "int8"."""
    signature: str = DEFAULT_SIGNATURE
    """With "action", TF-Agents' own keys and its info outputs are kept."""

    def target_for(self, output: Path) -> Target:
        """Raises, before any work is done, if the options and the suffix do not go together."""
        require_whole_number("batch_size", self.batch_size, 1)
        if (suffix := output.suffix.lower()) not in BY_SUFFIX:
            suffixes = " or ".join(BY_SUFFIX)
            raise InputError(f"{str(output)!r} must end in {suffixes}, which chooses the format.")
        flagged = (each for each in TARGETS.values() if each.flag and getattr(self, each.flag))
        target = next(flagged, BY_SUFFIX[suffix])
        if self.quantize not in (None, *QUANTIZATIONS):
            kinds = ", ".join(QUANTIZATIONS)
            raise InputError(f"quantize: expected one of {kinds}, got {self.quantize!r}.")
        if target.suffix != suffix:
            raise InputError(f"--{target.flag} is for {target.suffix} files only.")
        if (size := target.batch_size) and self.batch_size not in (None, size):
            raise InputError(f"--{target.flag} writes a batch of {size}. Leave out --batch-size.")
        if self.quantize not in (None, *target.quantizations):
            allowed = " or ".join([*target.quantizations, "none"])
            raise InputError(f"{target.title} takes --quantize {allowed} only.")
        if self.quantize == "int8" and self.observations is None and not self.env:
            raise InputError(
                "--quantize int8 calibrates on real data. Give --observations FILE or --env ID."
            )
        if target.package:
            require_extra(target.package, target.name)
        if self.env:
            require_extra("gymnasium", "gym")
        return target
