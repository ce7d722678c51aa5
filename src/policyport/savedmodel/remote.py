"""Paths that only `tf.io.gfile` can read, such as `gs://bucket/policy`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policyport.errors import SourceError


def is_remote(path: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", path) is not None


@dataclass(frozen=True, order=True)
class RemotePath:
    """The part of `pathlib.Path` that finding a policy needs."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        scheme, _, rest = self.url.partition("://")
        return RemotePath(f"{scheme}://{rest.rpartition('/')[0] or rest}")

    def resolve(self) -> "RemotePath":
        return self

    def exists(self) -> bool:
        return self._call("exists")

    def is_dir(self) -> bool:
        return self._call("isdir")

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def iterdir(self) -> Iterator["RemotePath"]:
        # Object stores end a folder's name with a slash, and allow names that a disk does not.
        for name in {name.rstrip("/") for name in self._call("listdir")}:
            if name not in ("", "..") and Path(name).name == name:
                yield self / name

    def download(self, folder: Path) -> Path:
        """Copies this file or tree into `folder`, under its own name."""
        target = folder / self.name
        if self.is_dir():
            target.mkdir()
            for child in self.iterdir():
                child.download(target)
        else:
            self._call("copy", str(target))
        return target

    def _call(self, function: str, *arguments: str) -> Any:
        import tensorflow as tf

        try:
            return getattr(tf.io.gfile, function)(self.url, *arguments)
        except tf.errors.OpError as error:
            raise SourceError(
                f"TensorFlow cannot read {self.url!r}: {error.message}\n"
                "Check the address and your access to it, or copy it to a local folder."
            ) from error
