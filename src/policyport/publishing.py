"""Puts a finished export in place in one step, or leaves things as they were.

Each context manager yields a draft path in a scratch folder on the output's disk. The output is
checked on entry, so that a refusal comes before the work, and again when the draft is moved.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from policyport.errors import ExportError
from policyport.savedmodel.remote import is_remote
from policyport.savedmodel.scratch import Scratch

Output = str | os.PathLike[str]

_FORCE = "Pass --force (force=True in Python) to replace it, or choose another name."
_MAX_VERSION = 2**63 - 1  # TF Serving counts in int64


@dataclass
class Version:
    """A TF Serving version in the making."""

    draft: Path
    """The empty folder to fill."""
    base: Path
    number: int
    """Final once the block has ended: a racing export may take the number that was free."""

    @property
    def path(self) -> Path:
        """Where the version is published."""
        return self.base / str(self.number)


@contextmanager
def publish_files(
    outputs: Sequence[Output], *, force: bool, source: Path | None
) -> Iterator[list[Path]]:
    """Yields paths to write, in one folder. They all become `outputs`, or none does."""
    targets = [_local(output) for output in outputs]

    def check() -> None:
        for target in targets:
            _spare_source(target, source)
            if os.path.lexists(target):
                if not target.is_file() and not target.is_symlink():
                    raise ExportError(f"{str(target)!r} is not a file. Choose another name.")
                _require_force(target, force)

    with _workspace(targets[0], check) as (new, old):
        drafts = [new / target.name for target in targets]
        yield drafts
        _flush(new)
        check()
        with _parents_of(targets[0]):
            if len(targets) == 1 and force:
                os.replace(drafts[0], targets[0])
            else:
                _swap(drafts, targets, old if force else None)


@contextmanager
def publish_folder(
    output: Output, *, force: bool, source: Path | None, is_ours: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yields an empty folder to fill, which becomes `output` if the block succeeds.

    Args:
        is_ours: Whether policyport wrote an existing folder. Only then may `force` replace it.
    """
    target = _local(output)
    if target.name in ("", os.pardir) or os.path.islink(target):
        target = Path(os.path.realpath(target))

    def check() -> None:
        _spare_source(target, source)
        if not os.path.lexists(target):
            return
        if not target.is_dir():
            raise ExportError(f"{str(target)!r} is not a folder. Choose another name.")
        if any(target.iterdir()):
            if not is_ours(target):
                raise ExportError(
                    f"{str(target)!r} holds files that policyport did not write, so not even "
                    "--force replaces it. Choose another name."
                )
            _require_force(target, force)

    with _workspace(target, check) as (new, old):
        (draft := new / target.name).mkdir()
        yield draft
        _flush(new)
        check()
        with _parents_of(target):
            _swap([draft], [target], old)


@contextmanager
def publish_version(
    base: Output, *, number: int | None = None, source: Path | None
) -> Iterator[Version]:
    """Yields a `Version` to fill, which becomes `base/<number>`. No version is ever replaced.

    Args:
        number: By default one above the highest in `base`, so that TF Serving takes it.
    """
    folder = _local(base)
    if number is not None and not 0 <= number <= _MAX_VERSION:
        raise ExportError(f"A model version must be from 0 to {_MAX_VERSION}, not {number}.")

    def free_number() -> int:
        names = os.listdir(folder) if folder.is_dir() else ()
        taken = {int(name) for name in names if re.fullmatch("[0-9]+", name)}
        if number in taken:
            raise ExportError(
                f"Version {number} already exists in {str(folder)!r}, and a server may have "
                f"loaded it. Leave out --model-version to publish version {max(taken) + 1}."
            )
        free = max(taken, default=0) + 1 if number is None else number
        _spare_source(folder / str(free), source)
        return free

    with _workspace(folder / "version", free_number, shown=folder) as (new, _):
        version = Version(new / "version", folder, free_number())
        version.draft.mkdir()
        yield version
        _flush(new)
        with _parents_of(version.path):
            while True:
                version.number = free_number()
                try:
                    version.draft.rename(version.path)  # fails on a folder that holds anything
                    return
                except OSError:
                    if not os.path.lexists(version.path):
                        raise


def _local(output: Output) -> Path:
    name = os.fspath(output)
    if is_remote(name) or not name or "\0" in name:
        raise ExportError(f"{name!r} is not a local path. Export to one, then copy the result.")
    return Path(os.path.expanduser(name))


def _require_force(target: Path, force: bool) -> None:
    if not force:
        raise ExportError(f"{str(target)!r} already exists. {_FORCE}")


def _spare_source(target: Path, source: Path | None) -> None:
    if source is None or not source.exists():
        return
    for relation, inner, outer in (("is, or lies in,", target, source), ("holds", source, target)):
        # By identity, not by name: links and case-blind disks give one file many names.
        spellings = {Path(os.path.realpath(inner)), Path(os.path.realpath(inner.parent))}
        around = (place for path in spellings for place in (path, *path.parents) if place.exists())
        if outer.exists() and any(place.samefile(outer) for place in around):
            raise ExportError(
                f"{str(target)!r} {relation} the policy that is being exported, which is never "
                "written to. Choose a place outside it."
            )


@contextmanager
def _workspace(
    target: Path, check: Callable[[], object], shown: Path | None = None
) -> Iterator[tuple[Path, Path]]:
    """Folders for the drafts and for what they replace, removed however the block ends."""
    try:
        check()
        # Missing parents are made only at the end, so that a failure leaves none behind.
        nearest = next(folder for folder in target.absolute().parents if folder.exists())
        if not nearest.is_dir():
            raise ExportError(f"{str(nearest)!r} is not a folder. Choose another name.")
        scratch = Scratch(nearest)
        try:
            new, old = scratch.path / "new", scratch.path / "old"
            new.mkdir()
            old.mkdir()
            yield new, old
        finally:
            scratch.remove()
    except OSError as error:
        raise ExportError(
            f"{str(shown or target)!r} cannot be written: {error.strerror or error}."
        ) from error


@contextmanager
def _parents_of(target: Path) -> Iterator[None]:
    missing = [folder for folder in target.parents if not folder.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()
        raise


def _flush(folder: Path) -> None:
    """Makes a full disk show now, and keeps a power cut from publishing empty files."""
    for path in folder.rglob("*"):
        if path.is_file():
            # Windows flushes only what is open for writing; elsewhere, a read-only copy can't be.
            with path.open("r+b" if os.name == "nt" else "rb") as file:
                os.fsync(file.fileno())


def _swap(drafts: list[Path], targets: list[Path], old: Path | None) -> None:
    """Moves what is at `targets` into `old`, then the drafts into place; undone on any failure.

    Everything old leaves before anything new arrives, so even a kill never mixes the two.
    """
    moves = [(target, old / target.name) for target in targets if old and os.path.lexists(target)]
    moves += zip(drafts, targets, strict=True)
    begun = []
    try:
        for origin, destination in moves:
            begun.append((origin, destination))
            _move_to_free_name(origin, destination)
    except BaseException:
        for origin, destination in reversed(begun):
            if not os.path.lexists(destination):
                continue
            if not os.path.lexists(origin):
                destination.rename(origin)
            elif os.path.samestat(origin.lstat(), destination.lstat()):  # linked, not yet unlinked
                destination.unlink()
        raise


def _move_to_free_name(origin: Path, destination: Path) -> None:
    """A rename that does not replace a file which a racing export has just published."""
    try:
        os.link(origin, destination, follow_symlinks=False)
    except FileExistsError:
        raise ExportError(f"{str(destination)!r} already exists. {_FORCE}") from None
    except (OSError, NotImplementedError):  # a folder, or a disk without hard links
        origin.rename(destination)
    else:
        origin.unlink()
