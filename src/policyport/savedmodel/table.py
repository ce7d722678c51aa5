"""Reads the sorted table in which a checkpoint keeps its index: LevelDB's format, uncompressed."""

from collections.abc import Iterator
from io import BytesIO

import google_crc32c

_FOOTER_SIZE = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
# Keys share prefixes, so without a limit a small file could spell out gigabytes.
_MAX_KEY_SIZE = 16_384


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key and value. Raises a ValueError that completes "The file ..."."""
    if not data.endswith(_MAGIC):
        raise ValueError("is truncated, or is not a checkpoint index")
    footer = BytesIO(data[-_FOOTER_SIZE:])
    _read_span(footer)  # of the meta blocks, which checkpoints do not have
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _read_block(data, _read_span(footer)):
        span = _read_span(BytesIO(handle))
        if span.start < end:
            raise ValueError("is damaged")
        end = span.stop
        table.update(_read_block(data, span))
    return table


def read_varint(stream: BytesIO) -> int:
    """The next base-128 integer."""
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("is damaged")


def _read_span(stream: BytesIO) -> slice:
    offset = read_varint(stream)
    return slice(offset, offset + read_varint(stream))


def _read_block(data: bytes, span: slice) -> Iterator[tuple[bytes, bytes]]:
    # A block is followed by a byte that names its compression, then the checksum of both.
    checksum = int.from_bytes(data[span.stop + 1 : span.stop + 5], "little")
    if masked_crc32c(data[span.start : span.stop + 1]) != checksum:
        raise ValueError("fails its checksum")
    block = data[span]
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)  # before the restart points
    stream, key = BytesIO(block), b""
    while stream.tell() < end:
        shared, unshared, size = (read_varint(stream) for _ in range(3))
        if shared + unshared > _MAX_KEY_SIZE or size > end:
            raise ValueError("is damaged")
        key = key[:shared] + stream.read(unshared)
        yield key, stream.read(size)


def masked_crc32c(data: bytes) -> int:
    """The CRC-32C of `data`, masked as checkpoints store it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
