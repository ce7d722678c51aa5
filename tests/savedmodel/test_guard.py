"""The models here name only paths in the test's own folder, and none of them is ever run."""

import re

import pytest
import tensorflow as tf

from policyport.errors import SourceError
from policyport.private import tensorflow as tf_private
from policyport.savedmodel.guard import refuse_unsafe, unsafe_ops
from policyport.savedmodel.unsafe_ops import effect_of
from tests.recordings import TESTDATA
from tests.savedmodel.folders import NEW, copy_policy, edit_model, scan_path

v1 = tf.compat.v1


def ops_found(folder):
    return {found.op for found in unsafe_ops(scan_path(folder))}


def save_module(folder, body, **attributes):
    module = tf.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    module.act = tf.function(body, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    tf.saved_model.save(module, str(folder / "model"), signatures=module.act)
    return folder / "model"


def vocabulary_table(path):
    initializer = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
    return tf.lookup.StaticHashTable(initializer, -1)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file.txt").write_text("a\nb\n")
    return str(tmp_path / "file.txt")


def test_no_ordinary_policy_is_refused():
    folders = [path.parent for path in TESTDATA.rglob("saved_model.pb")]
    assert folders
    assert {folder: found for folder in folders if (found := ops_found(folder))} == {}


def test_a_write_in_an_initializer(tmp_path):
    class Resource(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])

        def _initialize(self):
            tf.io.write_file(str(tmp_path / "written"), "on load")

    found = scan_path(save_module(tmp_path, lambda x: x, resource=Resource()))
    with pytest.raises(SourceError, match=r"(?s)'WriteFile' writes files, in function.*--trust"):
        refuse_unsafe(found)
    assert not (tmp_path / "written").exists()


def after(op, value):
    with tf.control_dependencies([op]):
        return tf.identity(value)


def first(dataset):
    return dataset.take(1).get_single_element()


BODIES = [
    ({"ReadFile"}, lambda x, path: tf.io.read_file(path)),
    ({"ReadFile"}, lambda x, path: tf.cond(x == "", lambda: tf.io.read_file(x), lambda: x)),
    ({"ReadFile"}, lambda x, path: first(tf.data.Dataset.from_tensors(x).map(tf.io.read_file))),
    ({"PyFuncStateless"}, lambda x, path: v1.py_func(str, [x], tf.string, stateful=False)),
    ({"EagerPyFunc"}, lambda x, path: tf.py_function(str, [x], tf.string)),
    ({"TextLineDataset"}, lambda x, path: first(tf.data.TextLineDataset(path))),
    ({"PrintV2"}, lambda x, path: after(tf.print(x, output_stream=f"file://{path}"), x)),
    ({"CacheDatasetV2"}, lambda x, path: first(tf.data.Dataset.from_tensors(x).cache(path))),
    (set(), lambda x, path: first(tf.data.Dataset.from_tensors(x).cache())),
    (set(), lambda x, path: after(tf.print(x), x)),
]


@pytest.mark.parametrize(("ops", "body"), BODIES)
def test_ops_in_a_method(tmp_path, path, ops, body):
    found = ops_found(save_module(tmp_path, lambda x: body(x, path)))
    assert {op.removesuffix("V2") for op in found} == {op.removesuffix("V2") for op in ops}


def test_a_model_may_read_its_own_assets(tmp_path, path):
    table, asset = vocabulary_table(path), tf.saved_model.Asset(path)
    inner = tf.function(lambda: tf.io.read_file(asset), autograph=False)
    model = save_module(tmp_path, lambda x: (table.lookup(x), inner()), table=table, asset=asset)
    assert {"ReadFile", "InitializeTableFromTextFileV2"} <= set(scan_path(model).calls.ops())
    assert ops_found(model) == set()


@pytest.mark.parametrize(
    ("op", "use"),
    [
        ("ReadFile", lambda asset, x, read: read(asset + "/../../../file.txt")),
        ("ReadFile", lambda asset, x, read: read(asset) + read(x)),
        ("WriteFile", lambda asset, x, read: after(tf.io.write_file(asset, x), x)),
    ],
)
def test_an_asset_excuses_nothing_else(tmp_path, path, op, use):
    asset = tf.saved_model.Asset(path)
    signature = [tf.TensorSpec([], tf.string)]
    read = tf.function(lambda x: tf.io.read_file(x), input_signature=signature, autograph=False)
    model = save_module(tmp_path, lambda x: use(asset.asset_path, x, read), asset=asset)
    assert ops_found(model) == {op}


def function_named(meta_graph, part):
    return next(f for f in meta_graph.graph_def.library.function if part in f.signature.name)


def add_op(part, op, *inputs):
    def edit(meta_graph):
        function_named(meta_graph, part).node_def.add(name="added", op=op, input=inputs)

    return edit


def call_the_saver(meta_graph):
    call = function_named(meta_graph, "signature_wrapper").node_def.add(op="PartitionedCall")
    call.attr["f"].func.name = function_named(meta_graph, "traced_save").signature.name


def restore_by_saving(meta_graph):
    meta_graph.saver_def.restore_op_name = meta_graph.saver_def.save_tensor_name


def add_function(op, name, called_by=None, interface=None):
    def edit(meta_graph):
        function = meta_graph.graph_def.library.function.add()
        function.signature.name = name
        function.node_def.add(name="added", op=op)
        if called_by:
            add_op(called_by, name)(meta_graph)
        for each in (function, function_named(meta_graph, "action_fn")) if interface else ():
            each.attr["api_implements"].s = interface

    return edit


@pytest.mark.parametrize(
    ("edit", "ops"),
    [
        (add_op("traced_save", "WriteFile", "file_prefix"), {"WriteFile"}),
        (add_op("traced_restore", "WriteFile", "file_prefix"), {"WriteFile"}),
        (add_op("traced_restore", "SaveV2", "file_prefix"), {"SaveV2"}),
        (add_op("traced_restore", "RestoreV2", "RestoreV2/tensor_names:output:0"), {"RestoreV2"}),
        (call_the_saver, {"SaveV2", "MergeV2Checkpoints"}),
        (restore_by_saving, {"SaveV2", "MergeV2Checkpoints"}),
        (add_function("SaveV2", "__inference__traced_save_1", "signature_wrapper"), {"SaveV2"}),
        (add_function("WriteFile", "twin", interface=b"act"), {"WriteFile"}),
        (add_function("WriteFile", "never_called"), set()),
    ],
)
def test_only_a_real_saver_is_exempt(tmp_path, edit, ops):
    edit_model(policy := copy_policy(tmp_path / "p", NEW), edit)
    assert ops_found(policy) == ops


@pytest.mark.parametrize(
    ("build", "ops"),
    [
        (lambda x, path: vocabulary_table(path).lookup(x), set()),
        (lambda x, path: (tf.io.write_file(path, x), x + x)[1], set()),
        (lambda x, path: after(tf.io.write_file(path, x), x), {"WriteFile"}),
        (
            lambda x, path: v1.add_to_collection("table_initializer", tf.io.write_file(path, "")),
            {"WriteFile"},
        ),
        (
            lambda x, path: v1.Variable(tf.io.read_file(path), collections=["local_variables"]) + x,
            {"ReadFile"},
        ),
    ],
    ids=["asset", "unused", "signature", "initializer", "local variable"],
)
def test_tf1_graphs(tmp_path, path, build, ops):
    with tf.Graph().as_default(), v1.Session() as session:
        session.run(v1.get_variable("w", initializer=1.0).initializer)
        x = v1.placeholder(tf.string, [])
        y = build(x, path)
        outputs = {"y": x if y is None else y}
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, outputs)
    assert ops_found(tmp_path / "model") == ops


def test_the_table_has_every_op_that_takes_a_path_or_an_address():
    suspicious = r"(^|_)(file|filenames?|path|dir|directory|logdir|address|urls)$|^(file_|prefix$)"
    takes_one = {
        op
        for op in dir(tf.raw_ops)
        if (definition := tf_private.op_definition(op))
        for argument in (*definition.input_arg, *definition.attr)
        if re.search(suspicious, argument.name)
    }
    assert "WriteFile" in takes_one
    assert {op for op in takes_one if not effect_of(op)} == set()
