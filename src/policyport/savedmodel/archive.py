"""Unpacks a zip or tar archive, which may be hostile, into a folder that it cannot leave."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from policyport.errors import SourceError
from policyport.savedmodel.damage import explain_damage, leaves_folder, sample

MAX_EXPANDED_SIZE = 16 * 2**30
MAX_MEMBERS = 100_000

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
# zipfile bounds the output of these methods only.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,
    OSError,
)


class _Refusal(Exception):
    """Completes "The archive ..."."""


@dataclass(frozen=True)
class _Member:
    name: str
    size: int = 0
    open: Callable[[], Any] | None = None
    """None for what is not unpacked: folders, symbolic links and devices."""


class _Metered:
    """A file that yields only so many bytes: zipfile and tarfile load a listing of any size."""

    def __init__(self, file: Any, allowance: float) -> None:
        self._file = file
        self.allowance = allowance

    def read(self, size: int = -1) -> bytes:
        self.allowance -= max(size, 0)
        if self.allowance < 0:
            raise _Refusal(f"has a listing too long for the limit of {MAX_MEMBERS:,} members")
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def is_archive(start: bytes) -> bool:
    """Whether a file that starts so is one."""
    return start.startswith((b"PK", *_DECOMPRESSORS)) or start[257:262] == b"ustar"


def unpack(archive: Path, folder: Path, shown: str) -> None:
    """Writes the archive's regular files into `folder`, once all have passed the limits."""
    start = sample(archive)
    opener = next((o for magic, o in _DECOMPRESSORS.items() if start.startswith(magic)), open)
    # The allowance is a member's share of the listing, with room for a long name.
    list_members, allowance = (_zip_members, 256) if start[:2] == b"PK" else (_tar_members, 2048)
    try:
        with opener(archive, "rb") as file:
            metered = _Metered(file, allowance * MAX_MEMBERS)
            members = _checked(list_members(metered))
            metered.allowance = float("inf")
            folder.mkdir()
            for member in members:
                if member.open:
                    target = folder.joinpath(*PureWindowsPath(member.name).parts)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with member.open() as source, target.open("wb") as output:
                        shutil.copyfileobj(source, output)
    except _Refusal as refusal:
        raise SourceError(
            f"{shown!r} {refusal}. If you trust it, unpack it yourself and pass the folder."
        ) from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.strerror:
            raise SourceError(f"{shown!r} cannot be unpacked: {error.strerror}.") from error
        damage = explain_damage(start, otherwise="is a truncated or damaged archive")
        raise SourceError(f"{shown!r} {damage}") from error


def _checked(members: Iterable[_Member]) -> list[_Member]:
    checked: list[_Member] = []
    size = 0
    for member in members:
        checked.append(member)
        size += max(member.size, 0)
        if leaves_folder(member.name):
            raise _Refusal(f"has a member, {member.name!r}, that would land outside its folder")
        if len(checked) > MAX_MEMBERS:
            raise _Refusal(f"has more than the limit of {MAX_MEMBERS:,} members")
        if size > MAX_EXPANDED_SIZE:
            raise _Refusal(f"expands to more than the limit of {MAX_EXPANDED_SIZE >> 30} GiB")
    return checked


def _zip_members(file: Any) -> Iterator[_Member]:
    archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        if info.flag_bits & 1:
            raise _Refusal("is encrypted")
        if info.compress_type not in _ZIP_METHODS:
            raise _Refusal("is compressed by a method other than Deflate")
        if info.filename.endswith(("/", "\\")):
            yield _Member(info.filename)
        else:
            yield _Member(info.filename, info.file_size, partial(archive.open, info))


def _tar_members(file: Any) -> Iterator[_Member]:
    archive = tarfile.TarFile(fileobj=file)
    files: dict[str, tarfile.TarInfo] = {}
    for info in archive:
        if info.isfile():
            files[info.name] = info
        if content := files.get(info.linkname if info.islnk() else info.name):
            yield _Member(info.name, content.size, partial(archive.extractfile, content))
        else:
            yield _Member(info.name)
