import copy

import numpy as np
import pytest
import tensorflow as tf

from policyport.errors import UnsupportedError
from policyport.savedmodel.object_graph import saved_structures, walk
from policyport.tf.repairs.applying import repair
from policyport.tf.upgrading import write_upgraded
from tests.loading.acting import assert_acts_as, copy_of, first_time_step, load
from tests.recordings import Recording, assert_close
from tests.savedmodel.folders import edit_model, scan_path

v1 = tf.compat.v1
DQN = "tf2.3.0/dqn_greedy"
VECTOR = [tf.TensorSpec([2])]


def nodes_of(meta_graph, op):
    functions = meta_graph.graph_def.library.function
    return [node for function in functions for node in function.node_def if node.op == op]


def test_what_is_repaired_needs_no_second_repair():
    repaired = {}
    for recording in Recording.all():
        once = repair(scan_path(recording.path).model)
        assert repair(once.model).repairs == ()
        repaired[recording.name] = once.repairs
    assert repaired[DQN] == repaired["tf2.15.1/dqn_with_metadata"] == ()


def test_colliding_keys():
    recording = Recording.named("tf2.3.0/keys_colliding")
    model = load(recording.path)
    assert model.repairs == ("rename keyword arguments",)
    assert_acts_as(model.root, recording)


@pytest.mark.parametrize(
    "keys", [("pos/x", "pos0"), ("class", "x"), ("m²", "x")], ids=["reordered", "keyword", "digit"]
)
def test_each_signature_key_gets_its_own_tensor(keys, tmp_path):
    recording, folder = copy_of("tf2.3.0/keys_colliding", tmp_path)
    old_keys = sorted(scan_path(folder).meta_graph.signature_def["action"].inputs)
    new_keys = [*(f"0{index}" for index in range(len(old_keys) - 2)), *keys]

    def rename(meta_graph):
        objects = meta_graph.object_graph_def
        for bare in (node.bare_concrete_function for node in objects.nodes):
            if list(bare.argument_keywords) == old_keys:
                bare.argument_keywords[:] = new_keys
                trace = objects.concrete_functions[bare.concrete_function_name]
                fields = trace.canonicalized_input_signature.tuple_value.values[1].dict_value.fields
                for old, new in zip(old_keys, new_keys, strict=True):
                    fields[new].CopyFrom(fields[old])
                    del fields[old]

    edit_model(folder, rename)
    step = first_time_step(recording)
    values = [step.discount, *tf.nest.flatten(step.observation), step.reward, step.step_type]
    outputs = load(folder).root.signatures["action"](**dict(zip(new_keys, values, strict=True)))
    assert_close(outputs["action"], recording.nest("t0/action"), "action")


def test_a_fixed_batch_size_with_state():
    recording = Recording.named("tf2.0.0/batch4_lstm")
    model = load(recording.path)
    assert model.repairs == ("accept bound keywords",)
    assert_acts_as(model.root, recording)


def test_named_tuples_with_names_that_python_refuses(tmp_path):
    def spoil(meta_graph):
        for structure in saved_structures(meta_graph).values():
            for named in (value.named_tuple_value for value in walk(structure)):
                if named.name == "TimeStep":
                    named.name, named.values[1].key = "Step[int]", "_1"

    recording, folder = copy_of(DQN, tmp_path)
    edit_model(folder, spoil)
    assert_acts_as(load(folder).root, recording)


def test_a_train_step_that_its_function_hid():
    path = Recording.named("tf2.1.0/dqn_decayed_epsilon").path
    reader = tf.train.load_checkpoint(str(path / "variables/variables"))
    saved = reader.get_tensor("train_step/.ATTRIBUTES/VARIABLE_VALUE")
    root = load(path).root
    assert root.train_step.numpy() == root.get_train_step().numpy() == saved > 0


@pytest.mark.parametrize("device", ["/device:GPU:1", "/job:worker/task:2/device:TPU:0"])
def test_ops_pinned_to_another_device(device, tmp_path):
    def pin(meta_graph):
        for node in nodes_of(meta_graph, "MatMul"):
            node.device = device

    recording, folder = copy_of(DQN, tmp_path)
    edit_model(folder, pin)
    root = load(folder).root
    assert_acts_as(root, recording)
    library = root.signatures["action"].graph.as_graph_def().library
    assert {node.device for function in library.function for node in function.node_def} == {""}


def save_trained_once(folder, reads_slot):
    module = tf.Module()
    module.weight = tf.Variable([1.0, 2.0])
    module.trainer = v1.train.AdamOptimizer(0.5)
    module.trainer.apply_gradients([(tf.ones(2), module.weight)])
    factor = module.trainer.get_slot(module.weight, "m") if reads_slot else module.weight
    module.scale = tf.function(lambda x: x * factor, VECTOR)
    tf.saved_model.save(module, str(folder))
    return factor.numpy()


@pytest.mark.parametrize(
    ("reads_slot", "cure"),
    [(False, "detach optimizers"), (True, "revive optimizers through keras")],
)
def test_an_optimizer_with_slots(reads_slot, cure, tmp_path):
    expected = save_trained_once(tmp_path / "policy", reads_slot)
    model = load(tmp_path / "policy")
    assert model.repairs == (cure,)
    write_upgraded(model, tmp_path / "upgraded")
    upgraded = load(tmp_path / "upgraded", tmp_path / "policy")
    bare = tf.saved_model.load(str(tmp_path / "upgraded"))
    for root in (model.root, copy.deepcopy(model).root, upgraded.root, bare):
        np.testing.assert_array_equal(root.scale(tf.ones(2)), expected)


def test_a_mutable_table_is_filled_updated_and_copied(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable([1.0])
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, -1)
    module.find = tf.function(module.table.lookup, [tf.TensorSpec([], tf.string)])
    for name, value in [("first", 1), ("second", 2)]:
        module.table.insert("a", value)
        tf.saved_model.save(module, str(tmp_path / name))

    def forget_how_to_restore(meta_graph):  # as TF 2.2 saved it
        for node in meta_graph.object_graph_def.nodes:
            node.ClearField("saveable_objects")

    edit_model(tmp_path / "first", forget_how_to_restore)
    model = load(tmp_path / "first")
    assert model.root.find("a") == 1
    model.update(tmp_path / "second")
    assert model.root.find("a") == copy.deepcopy(model).root.find("a") == 2


def rename_ops(folder, old, new):
    def rename(meta_graph):
        for node in (*nodes_of(meta_graph, old), *meta_graph.graph_def.node):
            node.op = new if node.op == old else node.op

    edit_model(folder, rename)


@pytest.mark.parametrize(
    ("op", "remedy"),
    [("Addons>Gelu", "import tensorflow_addons"), ("MyRelu", "tf.load_op_library")],
)
def test_a_missing_op_that_acting_needs(op, remedy, tmp_path):
    _, folder = copy_of(DQN, tmp_path)
    rename_ops(folder, "Relu", op)
    with pytest.raises(UnsupportedError, match=f"'{op}': .*{remedy}"):
        load(folder)


def test_a_missing_op_stops_only_its_own_function(tmp_path):
    module = tf.Module()
    module.step = tf.function(lambda x: x + 1, VECTOR)
    module.replay = tf.function(lambda x: tf.sin(x), VECTOR)
    tf.saved_model.save(module, str(tmp_path))
    rename_ops(tmp_path, "Sin", "TFText>Split")
    root = load(tmp_path).root
    np.testing.assert_array_equal(root.step(tf.ones(2)), [2, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="import tensorflow_text"):
        root.replay(tf.ones(2))


@pytest.fixture
def tf1_model(tmp_path):
    """A graph with reference variables, and what its session made of [1, 2] and then counted."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2])
        weight = v1.Variable([3.0, 4.0], use_resource=False, name="weight")
        calls = v1.Variable(0, use_resource=False, name="calls")
        y = x * weight
        v1.add_to_collection("train_op", tf.sin(y).op)
        train = v1.train.AdamOptimizer(0.5).minimize(tf.reduce_sum(y), var_list=[weight])
        v1.scatter_add(weight, [0], [1.0])
        branches = tf.raw_ops.RefSwitch(data=calls, pred=x[0] > 0)
        counted, _ = tf.raw_ops.Merge(inputs=[branches[0], v1.assign_add(branches[1], 1)])
        with tf.control_dependencies([counted]):
            count = calls.read_value()
        session.run(v1.global_variables_initializer())
        session.run(train, {x: [1, 1]})
        v1.saved_model.simple_save(session, str(tmp_path / "tf1"), {"x": x}, {"y": y, "n": count})
        return tmp_path / "tf1", session.run({"y": y, "n": count}, {x: [1, 2]})


def test_reference_variables_become_live_variables(tf1_model):
    folder, expected = tf1_model
    model = load(folder)
    call = model.root.signatures["serving_default"]
    assert_close(call(x=tf.constant([1.0, 2.0])), expected, "outputs")
    assert call(x=-tf.ones(2))["n"] == model.weights.variables["calls"].numpy() == 1
    model.weights.variables["weight"].assign([5.0, 6.0])
    copied = copy.deepcopy(model).root.signatures["serving_default"]
    for function in (call, copied):
        assert_close(function(x=tf.ones(2)), {"y": np.float32([5, 6]), "n": 2}, "outputs")


def test_a_session_opens_an_upgraded_tf1_model(tf1_model, tmp_path):
    folder, expected = tf1_model
    rename_ops(folder, "Sin", "HorovodAllreduce")
    model = load(folder)
    write_upgraded(model, tmp_path / "upgraded")
    assert load(tmp_path / "upgraded").fingerprint() == model.fingerprint()
    with tf.Graph().as_default(), v1.Session() as session:
        graph = v1.saved_model.load(session, ["serve"], str(tmp_path / "upgraded"))
        signature = graph.signature_def["serving_default"]
        fetches = {key: output.name for key, output in signature.outputs.items()}
        assert_close(session.run(fetches, {signature.inputs["x"].name: [1, 2]}), expected, "y")
