"""Seeded damage to bytes, for tests that bad input only ever raises a `PolicyError`."""

import os
import random


def cases(default):
    """Random generators, one to a case. POLICYPORT_MUTATIONS=10000 asks for more than `default`."""
    count = int(os.environ.get("POLICYPORT_MUTATIONS", default))
    return ((seed, random.Random(seed)) for seed in range(count))


def mutate(data, rng):
    """`data` after a few edits. Most keep its length, so that a parser gets past the framing."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4, 16])):
        at = rng.randrange(len(data) + 1)
        size = rng.choice([1, 1, 2, 4, 8, 64])
        other = rng.randrange(len(data) + 1)
        match rng.choices(range(7), weights=[8, 4, 4, 2, 1, 1, 1])[0]:
            case 0:
                data[at : at + 1] = bytes(b ^ 1 << rng.randrange(8) for b in data[at : at + 1])
            case 1:
                data[at : at + 1] = bytes([rng.choice([0, 1, 0x7F, 0x80, 0xFF])])
            case 2:
                data[at : at + size] = rng.randbytes(size)
            case 3:
                data[at : at + size] = data[other : other + size]
            case 4:
                del data[at : at + size]
            case 5:
                data[at:at] = rng.randbytes(size)
            case 6:
                del data[at:]
    return bytes(data)


def mutate_message(message, rng):
    """Changes one field somewhere in a protobuf message, which stays well formed."""
    while fields := message.ListFields():
        field, value = rng.choice(fields)
        if hasattr(value, "items"):
            container, key = value, rng.choice(sorted(value))
        elif hasattr(value, "append"):
            container, key = value, rng.randrange(len(value))
        else:
            container, key = None, None
        child = value if container is None else container[key]
        if rng.random() < 0.06:
            return (
                message.ClearField(field.name) if container is None else container.__delitem__(key)
            )
        if hasattr(child, "ListFields"):
            message = child
            continue
        replacement = _odd_value(child, rng)
        try:
            if container is None:
                return setattr(message, field.name, replacement)
            return container.__setitem__(key, replacement)
        except ValueError:  # out of the field's range
            return message.ClearField(field.name)
    return None


def _odd_value(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return rng.choice([0, -1, 1, value + 1, rng.randrange(64), 2**31 - 1, 2**62])
    if isinstance(value, bytes):
        return mutate(value, rng)
    return rng.choice(["", "../..", "\0", "\x1b[2J", "^", "a" * 300, value[:-1], value + ":7"])
