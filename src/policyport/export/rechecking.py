"""`verify`: holds an export that already exists against a source."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from policyport.errors import InputError, VerificationError
from policyport.export.checking import Check
from policyport.export.converting import engines_of
from policyport.export.report import Report, make_report, with_file_facts
from policyport.export.serving import verify_version
from policyport.export.upgrading import verify_upgrade
from policyport.loading.upgrade_record import is_upgraded
from policyport.runtime.file_backend import FileBackend
from policyport.runtime.opening import open_backend
from policyport.runtime.saved_backend import SavedBackend
from policyport.runtime.serving_backend import ServingBackend
from policyport.source.locate import Location


def recheck(
    source: SavedBackend,
    location: Location,
    observations: Any,
    env: str | None,
    min_agreement: float | None,
    seed: int | None,
    *,
    trust: bool,
) -> Report:
    if is_upgraded(location.path):
        verification = verify_upgrade(source, location, trust=trust)
        return _as_given(
            make_report(location.path, "upgrade", source, None, verification), location
        )
    export = open_backend(location, "saved", trust=trust)
    if not isinstance(export, FileBackend | ServingBackend):
        raise InputError(
            f"{location.shown!r} is not an export of policyport's.\n"
            "The source comes first: policyport verify SOURCE EXPORT."
        )
    manifest = export.manifest
    try:
        check = Check(source, manifest, observations, env, min_agreement, seed)
        if isinstance(export, ServingBackend):
            format, verification = "serving", verify_version(check, location)
        else:
            format = location.path.suffix.lower()[1:]
            verification = check.run(export, engines_of(export))
    except VerificationError as error:
        if manifest.fingerprint == source.model.fingerprint():
            raise
        raise VerificationError(
            f"{error}\nIts manifest names another policy or other weights (train step "
            f"{manifest.train_step}; the source's is {source.train_step()}). Try --checkpoint."
        ) from error
    report = make_report(location.path, format, source, manifest, verification)
    if isinstance(export, FileBackend):
        report = with_file_facts(report, export.file_engine)
    return _as_given(report, location)


def _as_given(report: Report, location: Location) -> Report:
    """Its real path may be that of an unpacked archive."""
    return replace(report, path=Path(location.shown))
