"""The two hashes in TensorFlow's files, so that checking them needs no TensorFlow."""

import struct

import google_crc32c

_MASK_DELTA = 0xA282EAD8
_ALL_32 = 2**32 - 1
_ALL_64 = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def masked_crc32c(data: bytes) -> int:
    """The CRC-32C of `data`, masked as checkpoints store it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL_32


def fingerprint64(data: bytes) -> int:
    """FarmHash's `Fingerprint64`, for more than 64 bytes, which every checkpoint index has."""
    y = (81 * _K1 + 113) & _ALL_64
    z = _mix(_mix_shift(y * _K2 + 113), _K2)
    x = 81 * _K2 + int.from_bytes(data[:8], "little")
    v = w = (0, 0)
    for start in range(0, len(data), 64):
        factor, weight = _K1, 1
        if start + 64 >= len(data):
            start, factor, weight = len(data) - 64, _K1 + ((z & 255) << 1), 9
            tail = w[0] + (len(data) - 1) % 64
            v, w = (v[0] + tail, v[1]), (v[0] + 2 * tail, w[1])
        block = struct.unpack_from("<8Q", data, start)
        x = _mix(_rotate(x + y + v[0] + block[1], 37), factor) ^ _mix(w[1], weight)
        y = _mix(_rotate(y + v[1] + block[6], 42), factor) + v[0] * weight + block[5]
        z = _mix(_rotate(z + w[0], 33), factor)
        v = _weak_hash(block[:4], v[1] * factor, x + w[0])
        w = _weak_hash(block[4:], z + w[1], y + block[2])
        x, z = z, x
    low = _hash_pair(v[0], w[0], factor) + _mix_shift(y) * _K0 + z
    return _hash_pair(low, _hash_pair(v[1], w[1], factor) + x, factor)


def _mix(value: int, factor: int) -> int:
    return value * factor & _ALL_64


def _mix_shift(value: int) -> int:
    value &= _ALL_64
    return value ^ value >> 47


def _rotate(value: int, bits: int) -> int:
    value &= _ALL_64
    return (value >> bits | value << 64 - bits) & _ALL_64


def _weak_hash(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    first = a + words[0]
    total = first + words[1] + words[2]
    second = _rotate(b + first + words[3], 21) + _rotate(total, 44) + first
    return (total + words[3]) & _ALL_64, second & _ALL_64


def _hash_pair(u: int, v: int, factor: int) -> int:
    return _mix(_mix_shift((v ^ _mix_shift((u ^ v) * factor)) * factor), factor)
