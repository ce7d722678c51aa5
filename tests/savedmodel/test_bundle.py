import random

import numpy as np
import pytest
import tensorflow as tf
from farmhash import Fingerprint64

from policyport.savedmodel.bundle import Bundle
from policyport.savedmodel.table import masked_crc32c
from tests.recordings import TESTDATA


def assert_reads_as_tensorflow(prefix):
    bundle, reader = Bundle(prefix), tf.train.load_checkpoint(str(prefix))
    dtypes, shapes = reader.get_variable_to_dtype_map(), reader.get_variable_to_shape_map()
    assert {key: (entry.dtype, list(entry.shape)) for key, entry in bundle.entries.items()} == {
        key: (dtypes[key].name, shapes[key]) for key in dtypes
    }
    for key in dtypes:
        expected = np.asarray(reader.get_tensor(key), dtypes[key].as_numpy_dtype)
        np.testing.assert_array_equal(bundle.read(key), expected, strict=True)


def test_reads_what_every_release_wrote():
    indexes = list(TESTDATA.rglob("*.index"))
    assert indexes
    for index in indexes:
        assert_reads_as_tensorflow(index.with_suffix(""))


def test_reads_every_dtype(tmp_path):
    dtypes = ["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float64", "complex64"]
    tensors = {dtype: tf.cast([[0, 1, 2], [3, 4, 5]], dtype) for dtype in dtypes}
    tensors |= {"text": tf.constant([[b"", b"a\0" * 200]]), "empty": tf.zeros([0, 3])}
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "c"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    assert_reads_as_tensorflow(tmp_path / "c")


def test_reads_slices_across_shards_and_an_index_of_several_blocks(tmp_path):
    whole = np.arange(40_000, dtype=np.float32).reshape(20_000, 2)
    parts = {"0,70:-": whole[:70], "70,9000:0,2": whole[70:9070], "9070,10930:-": whole[9070:]}
    for number, (span, part) in enumerate(parts.items()):
        names = [f"{number}/{i}/{'x' * 2000}" for i in range(100)]
        tf.raw_ops.SaveV2(
            prefix=str(tmp_path / str(number)),
            tensor_names=["whole", *names],
            shape_and_slices=[f"20000 2 {span}", *[""] * len(names)],
            tensors=[part, *range(len(names))],
        )
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=[str(tmp_path / name) for name in "012"],
        destination_prefix=str(tmp_path / "c"),
    )
    assert_reads_as_tensorflow(tmp_path / "c")
    np.testing.assert_array_equal(Bundle(tmp_path / "c").read("whole"), whole)


@pytest.mark.parametrize(
    ("data", "crc"),  # the check value, and those of RFC 3720, B.4
    [(b"", 0), (b"123456789", 0xE3069283), (bytes(32), 0x8A9136AA), (bytes(range(32)), 0x46DD794E)],
)
def test_crc32c(data, crc):
    assert masked_crc32c(data) == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def test_fingerprint_is_tensorflows():
    samples = [random.Random(size).randbytes(size) for size in (*range(65, 260), 10_000)]
    expected = tf.fingerprint(samples).numpy().view("<u8").ravel().tolist()
    assert [Fingerprint64(sample) for sample in samples] == expected
