"""Finds what is wrong with a SavedModel's files, before TensorFlow loads any of them."""

from collections.abc import Iterator
from pathlib import Path

from farmhash import Fingerprint64
from google.protobuf.message import DecodeError

from policyport.errors import SourceError
from policyport.savedmodel.bundle import Bundle
from policyport.savedmodel.damage import RESTORE, impostor, leaves_folder, sample
from policyport.savedmodel.paths import listing, readable
from policyport.savedmodel.protos import FingerprintDef
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.variables import match_variables, top_level_names

# A look at a policy should feel instant.
_QUICK_CHECKSUM_SIZE = 16 * 2**20


def check_files(scan: Scan) -> None:
    """Raises with everything that `file_problems` finds, all checksums included."""
    if problems := file_problems(scan, thorough=True):
        raise SourceError("\n".join([f"{scan.location.shown!r} cannot be loaded.", *problems]))


def file_problems(scan: Scan, *, thorough: bool = False) -> list[str]:
    """Each fault with its remedy. Unless `thorough`, weights over 16 MiB are not checksummed."""
    with readable(scan.location.shown):
        problems = [scan.bundle_problem] if scan.bundle_problem else []
        if scan.bundle:
            problems += _weight_problems(scan, scan.bundle, thorough)
        return [*problems, *_asset_problems(scan)]


def _weight_problems(scan: Scan, bundle: Bundle, thorough: bool) -> Iterator[str]:
    if mismatches := match_variables(scan.meta_graph, bundle).problems():
        yield (
            f"The weights in variables/ belong to another policy:\n{listing(mismatches)}\n"
            "Put back the variables/ that was saved with this saved_model.pb."
        )
    elif _fingerprint_differs(scan.location.path, bundle):
        yield (
            "The weights in variables/ are not those that were saved with this policy, says "
            "fingerprint.pb. Put back the right ones; if you swapped them on purpose, delete "
            "fingerprint.pb."
        )
    if thorough or bundle.size <= _QUICK_CHECKSUM_SIZE:
        try:
            bundle.verify()
        except SourceError as error:
            yield str(error)


def _fingerprint_differs(folder: Path, bundle: Bundle) -> bool:
    # TF-Agents documents copying a policy checkpoint over variables/, so that is no accident.
    if {"policy", "model_variables"} <= set(top_level_names(bundle)):
        return False
    try:
        recorded = FingerprintDef.FromString((folder / "fingerprint.pb").read_bytes())
    except (FileNotFoundError, DecodeError):
        return False  # TensorFlow does without it too
    return recorded.checkpoint_hash not in (0, Fingerprint64(bundle.index))


def _asset_problems(scan: Scan) -> Iterator[str]:
    for name in sorted({asset.filename for asset in scan.assets}):
        path = scan.location.path / "assets" / name
        if leaves_folder(name):
            yield (
                f"The asset {name!r} lies outside the policy's folder. TensorFlow never writes "
                "such a name, so ask where this policy came from."
            )
        elif not path.exists():
            yield f"The asset {name!r} is missing from assets/. {RESTORE}"
        elif path.is_file() and (start := sample(path)) and (found := impostor(start)):
            yield f"The asset {name!r} {found}"
