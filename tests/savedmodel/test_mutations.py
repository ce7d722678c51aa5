"""Whatever happens to a policy's files, looking at it gives an answer or a `PolicyError`."""

import shutil
from collections import Counter
from pathlib import Path

from policyport.errors import PolicyError
from policyport.savedmodel.bundle import Bundle
from policyport.savedmodel.checkpoints import choose_weights
from policyport.savedmodel.diagnose import check_files
from policyport.savedmodel.guard import unsafe_ops
from policyport.savedmodel.protos import BundleEntryProto, SavedModel
from policyport.savedmodel.table import masked_crc32c, read_table
from tests.mutation import cases, mutate, mutate_message
from tests.savedmodel.folders import INDEX, NEW, OLD, SHARD, copy_policy, pack, scan_path


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def write_table(table):
    """An index whose checksums are right, so that damage in it gets past them."""

    def block(rows):
        data = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in rows.items())
        data += bytes(4) + b"\1\0\0\0" + b"\0"
        return data + masked_crc32c(data).to_bytes(4, "little")

    rows = block(table)
    index = block({b"~": varint(0) + varint(len(rows) - 5)})
    footer = b"\0\0" + varint(len(rows)) + varint(len(index) - 5)
    return rows + index + footer.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def a_field_of_the_model(data, rng):
    model = SavedModel.FromString(data)
    graph = model.meta_graphs[0]
    for part in rng.choices([graph, graph.graph_def, graph.object_graph_def], k=8):
        mutate_message(part, rng)
    return model.SerializeToString()


def an_entry_of_the_index(data, rng):
    table = read_table(data)
    key = rng.choice(sorted(table))
    if key and rng.random() < 0.6:
        mutate_message(entry := BundleEntryProto.FromString(table[key]), rng)
        table[key] = entry.SerializeToString()
    else:
        table[rng.choice([key, mutate(key, rng)])] = mutate(table[key], rng)
    return write_table(table)


def look_at(path, checkpoint):
    found = scan_path(path)
    unsafe_ops(found)
    found.calls.ops()
    check_files(found)
    return choose_weights(found, checkpoint).read()


def test_the_rewritten_index_is_sound(tmp_path):
    index = copy_policy(tmp_path / "p") / INDEX
    index.write_bytes(write_table(read_table(index.read_bytes())))
    assert Bundle(index.with_suffix("")).entries == scan_path(OLD / "policy").bundle.entries


def test_mutated_files(tmp_path):
    targets = []  # what to open, with which checkpoint, after damaging which file in which way
    for case in (OLD, NEW):
        folder = shutil.copytree(case, tmp_path / case.parent.name)
        policy, checkpoint = folder / "policy", folder / "checkpoint"
        targets += [(policy, None, policy / "saved_model.pb", a_field_of_the_model)] * 3
        targets += [(policy, None, file, mutate) for file in sorted(policy.glob("*.pb"))]
        for owner, choice in ((policy, None), (checkpoint, checkpoint)):
            targets += [(policy, choice, owner / file, mutate) for file in (INDEX, SHARD)]
            targets += [(policy, choice, owner / INDEX, an_entry_of_the_index)]
    for archive_format in ("zip", "tar", "gztar", "xztar"):
        archive = Path(pack(copy_policy(tmp_path / "packed"), archive_format))
        targets.append((archive, None, archive, mutate))

    outcomes = Counter()
    for seed, rng in cases(500):
        path, checkpoint, file, damage = rng.choice(targets)
        original = file.read_bytes()
        file.write_bytes(damage(original, rng))
        try:
            look_at(path, checkpoint)
            outcomes["read"] += 1
        except PolicyError:
            outcomes["refused"] += 1
        except Exception as error:
            raise AssertionError(f"Seed {seed} damaged {file}") from error
        file.write_bytes(original)
    print(dict(outcomes))
    assert min(outcomes["read"], outcomes["refused"]) > outcomes.total() / 10
