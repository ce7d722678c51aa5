"""Strings, lookup tables and assets."""

import tempfile
from pathlib import Path

import tensorflow as tf

from ..policy_case import policy_case
from ..q_function import greedy_over
from ..spaces import VOCABULARY, Bounded

WORD = tf.TensorSpec((), tf.string, name="observation")
INDICES = 8


class OneHotLookup(tf.keras.layers.Layer):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def call(self, keys):
        return tf.one_hot(tf.reshape(self.table.lookup(keys), [-1]), INDICES)


def looked_up(spec, table):
    return greedy_over(spec, OneHotLookup(table), gain=3.0)


def numbered(keys):
    return tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys), dtype=tf.int64))


@policy_case
def string_hash():
    def encode(word):
        return tf.one_hot(tf.strings.to_hash_bucket_fast(word, INDICES), INDICES)

    return greedy_over(WORD, encode, gain=3.0)


@policy_case
def table_integer_keys():
    table = tf.lookup.StaticHashTable(numbered(tf.constant([105, 101, 103, 100], tf.int64)), 4)
    return looked_up(Bounded((), tf.int64, 100, 105, name="observation"), table)


@policy_case
def table_string_keys():
    return looked_up(WORD, tf.lookup.StaticHashTable(numbered(VOCABULARY), len(VOCABULARY)))


@policy_case
def table_oov_buckets():
    return looked_up(WORD, tf.lookup.StaticVocabularyTable(numbered(VOCABULARY), 3))


@policy_case
def table_vocabulary_file():
    # The file must outlive this function: the saver copies it into assets/.
    path = Path(tempfile.gettempdir(), "vocabulary.txt")
    path.write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
    column = tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(
        str(path), tf.string, column.WHOLE_LINE, tf.int64, column.LINE_NUMBER
    )
    return looked_up(WORD, tf.lookup.StaticHashTable(lines, len(VOCABULARY)))


@policy_case
def table_mutable():
    """Its contents are in the checkpoint, not in the graph."""
    table = tf.lookup.experimental.DenseHashTable(
        tf.int64, tf.int64, default_value=4, empty_key=-1, deleted_key=-2, initial_num_buckets=16
    )
    table.insert(tf.constant([105, 101, 103, 100], tf.int64), tf.range(4, dtype=tf.int64))
    return looked_up(Bounded((), tf.int64, 100, 105, name="observation"), table)


@policy_case
def string_lookup_layer():
    lookup = tf.keras.layers.experimental.preprocessing.StringLookup(vocabulary=VOCABULARY)
    stack = [tf.keras.layers.Embedding(INDICES, 4), tf.keras.layers.Flatten()]
    return greedy_over(tf.TensorSpec([2], tf.string, name="observation"), lookup, stack, gain=3.0)


@policy_case
def feature_columns():
    columns = tf.feature_column
    colour = columns.categorical_column_with_vocabulary_list("colour", VOCABULARY)
    size = columns.bucketized_column(columns.numeric_column("size"), [-0.5, 0.5])
    features = tf.keras.layers.DenseFeatures([columns.indicator_column(colour), size])
    specs = {"colour": tf.TensorSpec([1], tf.string), "size": tf.TensorSpec([1], tf.float32)}
    return greedy_over(specs, features, gain=3.0)
