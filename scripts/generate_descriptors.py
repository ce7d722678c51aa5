"""Writes the protos and op definitions through which policyport reads files without TensorFlow.

Run it with the newest TensorFlow, whenever that adds a field or an op that policyport needs:

    python scripts/generate_descriptors.py
"""

from pathlib import Path

import tensorflow as tf
from google.protobuf import descriptor, descriptor_pb2
from tensorflow.core.framework import op_def_pb2, variable_pb2
from tensorflow.core.protobuf import fingerprint_pb2, saved_model_pb2, tensor_bundle_pb2

from policyport.private.tensorflow import op_definition

ROOTS = (saved_model_pb2, tensor_bundle_pb2, fingerprint_pb2, variable_pb2)
PACKAGE = Path(__file__).parents[1] / "src/policyport"


def with_imports(file: descriptor.FileDescriptor) -> list[descriptor.FileDescriptor]:
    """`file` after everything that it imports, which is the order that a pool needs."""
    return [*(found for direct in file.dependencies for found in with_imports(direct)), file]


def main() -> None:
    files = {file.name: file for root in ROOTS for file in with_imports(root.DESCRIPTOR)}
    descriptors = descriptor_pb2.FileDescriptorSet()
    for file in files.values():
        file.CopyToProto(descriptors.file.add())
    (PACKAGE / "savedmodel/descriptors.binpb").write_bytes(
        descriptors.SerializeToString(deterministic=True)
    )
    ops = op_def_pb2.OpList(op=filter(None, map(op_definition, sorted(dir(tf.raw_ops)))))
    (PACKAGE / "graph/op_definitions.binpb").write_bytes(ops.SerializeToString(deterministic=True))
    print(f"Wrote {len(files)} proto files and {len(ops.op)} ops under {PACKAGE}")


if __name__ == "__main__":
    main()
