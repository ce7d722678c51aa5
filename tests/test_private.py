"""Exercises each use of TensorFlow's private API, so that a release that moves one fails here."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from policyport.private import tensorflow as tf_private
from policyport.private.autograph import without_autograph
from policyport.private.litert import native_calls
from policyport.private.tfp import patch_tfp

coder = tf.__internal__.saved_model


class Box(tf_private.ComponentValue):
    pass


class BoxSpec(tf_private.ComponentSpec):
    value_type = Box
    component_specs = property(lambda self: [tf.TensorSpec([])])

    def join(self, components):
        return Box(self, components)


def test_everything_is_exercised():
    source = Path(__file__).read_text()
    defined = [
        name
        for name, member in vars(tf_private).items()
        if inspect.getmodule(member) is tf_private and not name.startswith("_")
    ]
    assert [name for name in defined if not re.search(rf"tf_private\.{name}\b", source)] == []


def test_eager_mode():
    with tf.Graph().as_default(), tf_private.eager_mode():
        assert tf.executing_eagerly()


def test_op_registry():
    assert tf_private.op_definition("RandomUniform").is_stateful
    assert tf_private.op_definition("NoSuchOp") is None
    assert tf_private.has_op("MatMul")
    assert not tf_private.has_op("NoSuchOp")


def test_session_callable():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.square(tf.compat.v1.placeholder(tf.float32, [2], "x"), "y")
        call = tf_private.session_callable(session, ["x:0"], ["y:0"])
        np.testing.assert_array_equal(call([np.float32([2, 3])], None), [[4, 9]])


def test_call_flat():
    offset = tf.Variable(10.0)
    function = tf.function(lambda d: d["a"] - d["b"] + offset, autograph=False)
    concrete = function.get_concrete_function({"b": tf.TensorSpec([]), "a": tf.TensorSpec([])})
    assert tf_private.call_flat(concrete, [tf.constant(3.0), tf.constant(1.0)]) == 12


def test_shared_array():
    tensor = tf.range(100.0)
    assert np.shares_memory(tf_private.shared_array(tensor), tf_private.shared_array(tensor))


def test_static_value_through_calls():
    inner = tf.function(lambda x: (x + 1, tf.constant([4, 5])), autograph=False)
    outer = tf.function(lambda x: inner(x)[::-1], autograph=False)
    with tf.Graph().as_default():
        constant, computed = outer(tf.compat.v1.placeholder(tf.int32, []))
        assert tf_private.static_value_through_calls(constant).tolist() == [4, 5]
        assert tf_private.static_value_through_calls(computed) is None


def test_register_codec():
    class Token:
        pass

    class Codec:
        def can_encode(self, value):
            return isinstance(value, Token)

        def do_encode(self, value, encode):
            return encode("a token")

        def can_decode(self, value):
            return value.string_value == "a token"

        def do_decode(self, value, decode):
            return Token

    tf_private.register_codec(Codec())
    assert coder.decode_proto(coder.encode_structure([Token(), "text"])) == [Token, "text"]


def test_decode_with():
    ragged, sparse = tf.RaggedTensorSpec([2, None]), tf.SparseTensorSpec([3])
    decoded = tf_private.decode_with(
        coder.encode_structure({"a": [ragged], "b": sparse}),
        takes=lambda spec: spec.type_spec_class == spec.RAGGED_TENSOR_SPEC,
        decode=lambda spec: spec.type_spec_class_name,
    )
    assert decoded == {"a": ["RaggedTensorSpec"], "b": sparse}


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_registry_of_names():
    name = "tf.linalg.LinearOperatorDiagSpec"
    spec = tf.type_spec_from_value(tf.linalg.LinearOperatorDiag([1.0]))
    state = coder.decode_proto(coder.encode_structure(spec).type_spec_value.type_state)

    assert tf_private.is_registered(name)
    assert tf_private.registered_value_class(name) is tf.linalg.LinearOperatorDiag
    assert tf_private.registered_value_class("tf.SparseTensorSpec") is tf.SparseTensor
    assert tf_private.deserialize_registered(name, state) == spec
    assert not tf_private.is_registered("no.SuchSpec")
    assert tf_private.registered_value_class("no.SuchSpec") is None


def test_component_spec_and_value():
    double = tf.function(lambda box: Box(box.spec, [2 * box.components[0]]), autograph=False)

    result = double(Box(BoxSpec("key"), [tf.constant(2.0)]))

    assert tf.nest.flatten(result, expand_composites=True) == [4]
    assert tf.type_spec_from_value(result) == BoxSpec("key") != BoxSpec("other")


@pytest.mark.parametrize(("float_ops", "dtype"), [([], np.int8), (["FULLY_CONNECTED"], np.float32)])
def test_calibrate_and_quantize_calibrated(float_ops, dtype):
    layer = tf.function(lambda x: x @ np.eye(4, 3, dtype="f"), autograph=False)
    function = layer.get_concrete_function(tf.TensorSpec((1, 4)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], layer)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[np.ones((1, 4), "f")]]

    tf_private.quantize_dense_layers_per_tensor(converter)
    content = tf_private.quantize_calibrated(tf_private.calibrate(converter), float_ops)

    interpreter = Interpreter(model_content=content)
    [weights] = [t for t in interpreter.get_tensor_details() if list(t["shape"]) == [3, 4]]
    assert weights["dtype"] == dtype
    assert len(weights["quantization_parameters"]["scales"]) == (dtype == np.int8)


def test_without_grappler():
    function = tf.function(lambda x: tf.math.log(1 + x), autograph=False)
    tiny = tf.constant(1e-10)
    with tf_private.without_grappler():
        assert function(tiny) == 0
    assert function(tiny) > 0  # Grappler has made it log1p.


def test_execute():
    arrays, attrs = [np.float32([[1, 5, 2]]), np.array(2, np.int32)], {"T": tf.float32}
    attrs |= {"sorted": True, "Tk": tf.int32, "index_type": tf.int64}
    values, indices = tf_private.execute("TopKV2", arrays, attrs, 2)
    assert (values.tolist(), indices.tolist(), indices.dtype) == ([[5, 2]], [[1, 2]], np.int64)


def test_native_calls():
    function = tf.function(lambda x: x * 2, autograph=False, input_signature=[tf.TensorSpec([2])])
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function()], function
    )
    interpreter = Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    set_tensor, invoke, get_tensor = native_calls(interpreter)
    set_tensor(interpreter.get_input_details()[0]["index"], np.float32([1, 2]), 0)
    invoke()
    assert get_tensor(interpreter.get_output_details()[0]["index"], 0).tolist() == [2, 4]


def test_without_autograph():
    @without_autograph
    def branches(x):
        return 1 if x > 0 else 2

    with pytest.raises(TypeError, match="not allowed"):  # AutoGraph would have made it a tf.cond.
        tf.function(branches).get_concrete_function(tf.TensorSpec([]))


def test_patch_tfp():
    patch_tfp()
    from tensorflow_probability import bijectors

    assert bijectors.SoftmaxCentered().forward([0.0]).numpy().tolist() == [0.5, 0.5]
