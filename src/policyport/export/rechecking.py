"""`verify`: holds an export that already exists against a source."""

from policyport.errors import InputError, VerificationError
from policyport.export.checking import Check
from policyport.export.report import Report, make_report, with_tensors
from policyport.export.serving import verify_version
from policyport.export.upgrading import verify_upgrade
from policyport.runtime.exported import FileBackend
from policyport.runtime.opening import open_backend
from policyport.runtime.saved import SavedBackend
from policyport.savedmodel.locate import Location
from policyport.savedmodel.upgrade_record import is_upgraded
from policyport.schema.options import CheckOptions


def recheck(
    source: SavedBackend, location: Location, options: CheckOptions, *, trust: bool
) -> Report:
    if is_upgraded(location.path):
        verification = verify_upgrade(source, location, trust=trust)
        return make_report(location.path, "upgrade", source, verification)
    export = open_backend(location, "saved", trust=trust)
    if not (manifest := export.manifest):
        raise InputError(
            f"{location.shown!r} is not an export of policyport's.\n"
            "The source comes first: policyport verify SOURCE EXPORT."
        )
    try:
        check = Check(source, manifest, options)
        if isinstance(export, FileBackend):
            format, verification = export.target.name, check.run_file(export)
        else:
            format, verification = "serving", verify_version(check, location)
    except VerificationError as error:
        if manifest.fingerprint == source.model.fingerprint():
            raise
        raise VerificationError(
            f"{error}\nIts manifest names another policy or other weights (train step "
            f"{manifest.train_step}; the source's is {source.train_step()}). Try --checkpoint."
        ) from error
    stored = export.file_engine.stored_dtypes if isinstance(export, FileBackend) else ()
    return with_tensors(make_report(location.path, format, source, verification), manifest, stored)
