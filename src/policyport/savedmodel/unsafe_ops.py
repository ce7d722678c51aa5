"""The ops that reach outside a model. A test compares this table with TensorFlow's registry."""

import re
from collections.abc import Iterable
from functools import cache

from policyport.savedmodel.calls import node_name
from policyport.savedmodel.protos import NodeDef

# Patterns for an op's name without its version (`V2`) and its `Experimental` prefix.
_EFFECTS = {
    "runs Python": "PyFunc|PyFuncStateless|EagerPyFunc",
    "runs a graph that cannot be checked": "DatasetFromGraph|DeserializeIterator|MlirPassthroughOp",
    "writes files": (
        "WriteFile|Save|SaveSlices|MergeV2Checkpoints|SaveDataset|DatasetToTFRecord|CacheDataset|"
        "SnapshotDataset|CreateSummaryFileWriter|CreateSummaryDbWriter|Print|DumpTensor|"
        "CalibrationStatisticsSaver|FileSystemSetConfiguration"
    ),
    "reads files": (
        "ReadFile|MatchingFiles|Restore|RestoreSlice|DTensorRestore|ImmutableConst|"
        "InitializeTableFromTextFile|GenerateVocabRemapping|LoadAndRemapMatrix|RecordInput|"
        "Skipgram|FixedUnigramCandidateSampler|DecodeProto|EncodeProto|ReaderRead|ReaderReadUpTo|"
        "(TextLine|TFRecord|FixedLengthRecord|CSV|LMDB|Sql|Load|MatchingFiles)Dataset|"
        "Snapshot(Nested)?DatasetReader|SnapshotChunkDataset|ListSnapshotChunksDataset"
    ),
    "uses the network": (
        "Rpc.*|TryRpc|RemoteCall|DataServiceDataset|RegisterDataset|DistributedSave|"
        "Debug(Identity|NanCount|NumericSummary)|Reverb.*|IO>.*"
    ),
}

SAVE_OPS = {"Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"}

PATH_INPUTS = {
    "Restore": {0},
    "RestoreSlice": {0},
    "RestoreV2": {0},
    "ReadFile": {0},
    "InitializeTableFromTextFile": {1},
    "InitializeTableFromTextFileV2": {1},
    "GenerateVocabRemapping": {0, 1},
}
"""Ops that only read, and the inputs that name their files."""

# Ops that stay inside the process when this attribute is absent or fits the pattern.
_HARMLESS_SETTINGS = {
    "Print": ("output_stream", rb"stdout|stderr|log\(\w+\)"),
    "DecodeProto": ("descriptor_source", rb"local://|bytes://.*"),
    "EncodeProto": ("descriptor_source", rb"local://|bytes://.*"),
    "FixedUnigramCandidateSampler": ("vocab_file", rb""),
    "DebugIdentity": ("debug_urls", rb""),
    "DebugNanCount": ("debug_urls", rb""),
    "DebugNumericSummary": ("debug_urls", rb""),
}


@cache
def effect_of(op: str) -> str | None:
    """What the op can do outside the model, if anything."""
    family = _family(op)
    return next((effect for effect, ops in _EFFECTS.items() if re.fullmatch(ops, family)), None)


def is_disarmed(node: NodeDef, neighbours: Iterable[NodeDef]) -> bool:
    """Whether the node is set up not to use its reach, as a `tf.print` to the terminal is."""
    family = _family(node.op)
    if family == "CacheDataset":  # in memory, when its file name is empty
        names = [node_name(name) for name in node.input[1:2]]
        return any(_is_empty_string(other) for other in neighbours if other.name in names)
    if family not in _HARMLESS_SETTINGS:
        return False
    name, pattern = _HARMLESS_SETTINGS[family]
    if (value := node.attr.get(name)) is None:
        return True
    # A placeholder is neither: the caller of the function fills it in.
    settings = {"s": [value.s], "list": value.list.s}.get(value.WhichOneof("value"))
    return settings is not None and all(re.fullmatch(pattern, s, re.DOTALL) for s in settings)


def _family(op: str) -> str:
    return re.sub(r"^Experimental|V\d+$", "", op)


def _is_empty_string(node: NodeDef) -> bool:
    value = node.attr.get("value")
    return (
        node.op == "Const"
        and value is not None
        and value.HasField("tensor")
        and not (value.tensor.tensor_content or any(value.tensor.string_val))
    )
