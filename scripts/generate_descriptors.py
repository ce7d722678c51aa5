"""Writes the descriptor set through which policyport reads TensorFlow's files without TensorFlow.

Run it with the newest TensorFlow, whenever that adds a field that policyport needs:

    python scripts/generate_descriptors.py
"""

from pathlib import Path

from google.protobuf import descriptor, descriptor_pb2
from tensorflow.core.framework import variable_pb2
from tensorflow.core.protobuf import fingerprint_pb2, saved_model_pb2, tensor_bundle_pb2

ROOTS = (saved_model_pb2, tensor_bundle_pb2, fingerprint_pb2, variable_pb2)
OUTPUT = Path(__file__).parents[1] / "src/policyport/source/descriptors.binpb"


def with_imports(file: descriptor.FileDescriptor) -> list[descriptor.FileDescriptor]:
    """`file` after everything that it imports, which is the order that a pool needs."""
    return [*(found for direct in file.dependencies for found in with_imports(direct)), file]


def main() -> None:
    files = {file.name: file for root in ROOTS for file in with_imports(root.DESCRIPTOR)}
    descriptors = descriptor_pb2.FileDescriptorSet()
    for file in files.values():
        file.CopyToProto(descriptors.file.add())
    OUTPUT.write_bytes(descriptors.SerializeToString(deterministic=True))
    print(f"Wrote {len(files)} files to {OUTPUT}")


if __name__ == "__main__":
    main()
