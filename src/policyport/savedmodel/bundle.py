"""Reads a TensorFlow checkpoint (a "tensor bundle") without TensorFlow."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from policyport.errors import SourceError
from policyport.savedmodel import protos
from policyport.savedmodel.damage import RESTORE, explain_damage, sample
from policyport.savedmodel.table import masked_crc32c, read_table, read_varint

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


@dataclass(frozen=True)
class Entry:
    """What the index says of one tensor."""

    dtype: str
    """As `tf.DType.name` spells it."""
    shape: tuple[int, ...]


class Bundle:
    """The files `<prefix>.index` and `<prefix>.data-*`.

    Opening reads the index and the object graph into memory and checks the size of each shard.
    Whatever is wrong raises a `SourceError` that names the file.

    Attributes:
        entries: Every tensor, by its checkpoint key.
        object_graph: The objects that own the tensors. None in TF 1's name-based checkpoints.
        index: The bytes of the index file.
        size: The bytes in all tensors.
    """

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        index_path = Path(f"{prefix}.index")
        with _reading(index_path):
            self.index = index_path.read_bytes()
            table = read_table(self.index)
            self._header = protos.BundleHeaderProto.FromString(table.pop(b"", b""))
            if self._header.endianness != protos.BundleHeaderProto.LITTLE:
                raise ValueError("is big-endian, and opens only on such a machine")
            self._records = {
                key: protos.BundleEntryProto.FromString(row) for key, row in table.items()
            }
            self.entries = {
                key.decode(): Entry(protos.dtype_name(record.dtype), _shape(record))
                for key, record in self._records.items()
                if not key.startswith(b"\0")  # a slice of a partitioned tensor
            }
        self.size = sum(record.size for record in self._records.values())
        self._check_shards()
        self.object_graph: protos.TrackableObjectGraph | None = None
        if OBJECT_GRAPH_KEY in self.entries:
            with _reading(index_path):
                serialized = self.read(OBJECT_GRAPH_KEY).item()
                self.object_graph = protos.TrackableObjectGraph.FromString(serialized)

    def read(self, key: str) -> np.ndarray:
        """One tensor, its checksum verified. Strings come as an object array of bytes."""
        record = self._records[key.encode()]
        with _reading(self._shard(record.shard_id)):
            if not record.slices:
                return self._read_record(key, record)
            parts = [self._records[_slice_key(key, part)] for part in record.slices]
            values = [self._read_record(key, part) for part in parts]
            if sum(value.size for value in values) != math.prod(_shape(record)):
                raise ValueError(f"holds only part of {key!r}")
            whole = np.empty(_shape(record), values[0].dtype)
            for part, value in zip(record.slices, values, strict=True):
                spans = zip(part.extent, value.shape, strict=True)
                whole[tuple(slice(span.start, span.start + size) for span, size in spans)] = value
            return whole

    def verify(self) -> None:
        """Checks every tensor against its checksum."""
        for key, entry in self.entries.items():
            if entry.dtype != "variant":  # such as an iterator, which only TensorFlow can decode
                self.read(key)

    def _shard(self, number: int) -> Path:
        return Path(f"{self.prefix}.data-{number:05d}-of-{self._header.num_shards:05d}")

    def _check_shards(self) -> None:
        sizes: dict[int, int] = {}
        for record in self._records.values():
            if not record.slices:
                sizes[record.shard_id] = max(
                    sizes.get(record.shard_id, 0), record.offset + record.size
                )
        problems = []
        for number, size in sorted(sizes.items()):
            try:
                with _reading(shard := self._shard(number)):
                    if (missing := size - shard.stat().st_size) > 0:
                        damage = explain_damage(sample(shard), missing=missing)
                        raise SourceError(f"{shard.name!r} {damage}")
            except SourceError as error:
                problems.append(str(error))
        if problems:
            raise SourceError("\n".join(problems))

    def _read_record(self, key: str, record: protos.BundleEntryProto) -> np.ndarray:
        with self._shard(record.shard_id).open("rb") as shard:
            shard.seek(record.offset)
            data = shard.read(record.size)
        dtype, shape = protos.dtype_name(record.dtype), _shape(record)
        if dtype == "string":
            stream = BytesIO(data)
            lengths = [read_varint(stream) for _ in range(math.prod(shape))]
            # The checksum takes the lengths as 32-bit words, though they are stored as varints.
            data = struct.pack(f"<{len(lengths)}I", *lengths) + data[stream.tell() :]
        if masked_crc32c(data) != record.crc32c:
            raise ValueError(f"fails its checksum at {key!r}: it is damaged, or from another save")
        if dtype == "string":
            stream.read(4)  # a checksum of the lengths alone
            return np.array([stream.read(length) for length in lengths], object).reshape(shape)
        return np.frombuffer(data, _numpy_dtype(dtype)).reshape(shape).copy()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turns a failure to read or decode `path` into the accident behind it."""
    try:
        try:
            yield
        except (ValueError, DecodeError, KeyError, TypeError, struct.error) as error:
            cause = str(error) if type(error) is ValueError else "is damaged"
            damage = explain_damage(sample(path), otherwise=cause)
            raise SourceError(f"{path.name!r} {damage}") from error
    except FileNotFoundError as error:
        raise SourceError(f"{path.name!r} is missing. {RESTORE}") from error
    except OSError as error:
        raise SourceError(f"{path.name!r} cannot be read: {error.strerror}.") from error


def _shape(record: protos.BundleEntryProto) -> tuple[int, ...]:
    return tuple(dim.size for dim in record.shape.dim)


def _numpy_dtype(name: str) -> np.dtype:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # teaches NumPy bfloat16 and its kin
    return np.dtype(name.removeprefix("q"))  # a quantised integer is stored as the plain one


def _slice_key(key: str, part: Any) -> bytes:
    """Where one slice of a partitioned tensor is filed: TensorFlow's `EncodeTensorNameSlice`."""
    encoded = b"\0" + key.encode() + b"\0\1" + bytes([1, len(part.extent)])
    for span in part.extent:
        for number in (span.start, span.length if span.HasField("length") else -1):
            size = max(number, ~number).bit_length() // 7 + 1
            header = (2**size - 1) << 7 * size
            encoded += (number % 256**size ^ header).to_bytes(size, "big")
    return encoded
