"""One way to look into local folders, archives and remote storage."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from policyport.errors import InputError, SourceError
from policyport.formats import BY_SUFFIX
from policyport.savedmodel.damage import sample
from policyport.savedmodel.remote import RemotePath, is_remote
from policyport.savedmodel.scratch import Scratch

MAX_FOLDERS_SEARCHED = 20_000

_MAX_LISTED = 12


@dataclass(frozen=True)
class NamedPath:
    """A file or folder, and the name by which the user can ask for it again."""

    path: Path | RemotePath
    shown: str
    archive: Path | None = None
    """The user's local archive that `path` was unpacked from."""
    scratch: Scratch | None = None
    """Keeps a temporary `path` alive."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "NamedPath":
        above, name = os.path.split(self.shown)
        shown = (above or os.curdir) if name == self.name else os.path.join(self.shown, os.pardir)
        return replace(self, path=self.path.parent, shown=shown)

    def __truediv__(self, name: str) -> "NamedPath":
        shown = name if self.shown == os.curdir else f"{self.shown.rstrip('/')}/{name}"
        return replace(self, path=self.path / name, shown=shown)

    def children(self) -> list["NamedPath"]:
        """What a folder holds, without what archivers and file managers leave in it."""
        names = sorted(child.name for child in self.path.iterdir())
        return [self / name for name in names if not name.startswith((".", "__MACOSX"))]

    def downloaded(self, wanted: Callable[[str], bool] | None = None) -> "NamedPath":
        """This place on the local disk. Of a remote folder, only the `wanted` names are fetched."""
        if isinstance(self.path, Path):
            return self
        scratch = Scratch()
        if wanted is None:
            self.path.download(scratch.path)
        else:
            (scratch.path / self.name).mkdir()
            for child in self.path.iterdir():
                if wanted(child.name):
                    child.download(scratch.path / self.name)
        return NamedPath(scratch.path / self.name, self.shown, scratch=scratch)

    @property
    def local_path(self) -> Path:
        """`path`, once `downloaded`."""
        assert isinstance(self.path, Path)
        return self.path


def reach(path: str | os.PathLike[str]) -> NamedPath:
    """The place that `path` names, which need not exist.

    An archive counts as a folder, so `run.zip/policies/greedy_policy` leads into one.
    """
    shown = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(shown, str) or not shown or "\0" in shown:
        raise InputError(f"Expected a path, got {path!r}.")
    if is_remote(shown):
        place = NamedPath(RemotePath(shown.rstrip("/")), shown.rstrip("/"))
    else:
        local = Path(os.path.expanduser(shown)).absolute()
        place = NamedPath(_without_parent_steps(local), str(Path(shown)))
    outer, inner = place, deque[str]()
    while not outer.path.exists() and outer.path.parent != outer.path:
        inner.appendleft(outer.name)
        outer = outer.parent
    if not outer.path.is_file() or not (opened := _unpacked(outer)):
        return place
    for name in inner:
        opened /= name
    return opened


def _without_parent_steps(path: Path) -> Path:
    """Only the disk knows where ".." leads after a link. Links after the last one stay links."""
    above = next((folder for folder in (path, *path.parents) if folder.name == os.pardir), None)
    return path if above is None else above.resolve() / path.relative_to(above)


def search(root: NamedPath, is_match: Callable[[NamedPath, set[str]], bool]) -> list[NamedPath]:
    """The outermost folders at or below `root` that match, given the names that they hold."""
    matches, seen, queue = [], set(), deque([root])
    while queue:
        folder = queue.popleft()
        if (real := folder.path.resolve()) in seen:
            continue
        seen.add(real)
        if len(seen) > MAX_FOLDERS_SEARCHED:
            raise SourceError(
                f"{root.shown!r} holds more than {MAX_FOLDERS_SEARCHED:,} folders, too many to "
                "search. Pass a folder further down."
            )
        with suppress(*([] if folder is root else [PermissionError])):
            children = folder.children()
            if is_match(folder, {child.name for child in children}):
                matches.append(folder)
            else:
                queue.extend(child for child in children if child.path.is_dir())
    return matches


def numbered(places: Sequence[NamedPath], pattern: str) -> list[tuple[int, NamedPath]]:
    """The places whose name fits `pattern`, in the order of the number in its first group."""
    matches = ((re.fullmatch(pattern, place.name, re.ASCII), place) for place in places)
    return sorted(((int(m[1]), place) for m, place in matches if m), key=lambda pair: pair[0])


def the_only(candidates: Sequence[NamedPath], root: NamedPath, plural: str) -> NamedPath:
    """The one candidate; if there are several, asks the user to choose."""
    if len(candidates) == 1:
        return candidates[0]
    raise SourceError(
        f"{root.shown!r} holds {len(candidates)} {plural}. Pass one of them:\n"
        + listing([repr(candidate.shown) for candidate in candidates])
    )


def listing(lines: Sequence[str]) -> str:
    """Indented lines, cut to what fits on a screen."""
    rest = [f"and {len(lines) - _MAX_LISTED:,} more"] if len(lines) > _MAX_LISTED else []
    return "\n".join(f"  {line}" for line in [*lines[:_MAX_LISTED], *rest])


@contextmanager
def readable(shown: object) -> Iterator[None]:
    """Reports the system's refusals as a `SourceError`."""
    try:
        yield
    except OSError as error:
        name = str(error.filename or shown)
        raise SourceError(f"{name!r} cannot be read: {error.strerror or error}.") from error


def _unpacked(file: NamedPath) -> NamedPath | None:
    """The contents of `file` as a folder, or None if it is not an archive."""
    if file.name.endswith((*BY_SUFFIX, ".pb", ".pbtxt", ".index")):
        return None
    from policyport.savedmodel import archive  # its imports are slow, and seldom needed

    local = file.downloaded()
    if not archive.is_archive(sample(local.local_path)):
        return None
    scratch = Scratch()
    # Under the archive's name, which may be that of one of a Learner's policies.
    folder = scratch.path / (file.name.partition(".")[0] or "archive")
    try:
        archive.unpack(local.local_path, folder, file.shown)
    except BaseException:
        scratch.remove()  # now, since the traceback keeps it alive and it may have filled the disk
        raise
    return NamedPath(
        folder, file.shown, file.path if isinstance(file.path, Path) else None, scratch
    )
