"""Writes the recording format that ../README.md describes."""

import contextlib
import json
import platform
from collections import OrderedDict
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow.core.protobuf import saved_model_pb2
from tf_agents import version as tf_agents_version

SAMPLES = 4000
STATISTICS = {"mode": "mode", "mean": "mean", "stddev": "stddev", "probs": "probs_parameter"}


class Recorder:
    """Collects one .npz file's arrays, and the facts that are needed to read them."""

    def __init__(self):
        self.arrays = {}
        self.facts = {"distribution_classes": {}}

    def put(self, key, nest):
        field = key.split("/")[-1]
        for name, leaf in self._named_leaves(field, nest):
            self.arrays[key if name is None else f"{key}/{name}"] = _array(leaf)

    def put_flat(self, key, nest):
        for index, leaf in enumerate(tf.nest.flatten(nest)):
            self.arrays[f"{key}/{index}"] = _array(leaf)

    def put_time_step(self, prefix, time_step):
        for field, value in time_step._asdict().items():
            self.put(f"{prefix}/{field}", value)

    def put_distributions(self, prefix, distributions):
        for name, distribution in self._named_leaves("action", distributions):
            name = "_" if name is None else name
            self.facts["distribution_classes"][name] = class_path(distribution)
            self._put_distribution(f"{prefix}/dist/{name}", distribution)

    def save(self, path):
        np.savez_compressed(path, **self.arrays)

    def _put_distribution(self, prefix, distribution):
        unsupported = (NotImplementedError, AttributeError, TypeError, tf.errors.OpError)
        for key, method in STATISTICS.items():
            with contextlib.suppress(*unsupported):
                self.arrays[f"{prefix}/{key}"] = getattr(distribution, method)().numpy()
        probe = distribution.sample().numpy()
        self.arrays[f"{prefix}/probe"] = probe
        # A new tensor, so that a bijector cannot answer from its cache.
        self.arrays[f"{prefix}/log_prob"] = distribution.log_prob(tf.constant(probe)).numpy()

    def _named_leaves(self, field, nest):
        """Names leaves by key where that is unambiguous, else by index with a layout."""
        if not tf.nest.is_nested(nest):
            return [(None, nest)]
        if _is_plain_dict(nest):
            return sorted(nest.items())
        leaves = tf.nest.flatten(nest)
        indices = tf.nest.pack_sequence_as(nest, list(range(len(leaves))))
        self.facts.setdefault("layouts", {})[field] = _layout(indices)
        return [(str(index), leaf) for index, leaf in enumerate(leaves)]


def _is_plain_dict(nest):
    unordered = isinstance(nest, dict) and not isinstance(nest, OrderedDict)
    return unordered and all(
        str(key).isidentifier() and not tf.nest.is_nested(value) for key, value in nest.items()
    )


def _layout(nest):
    if not tf.nest.is_nested(nest):
        return nest
    if hasattr(nest, "_fields"):
        kind, items = "namedtuple", nest._asdict().items()
    elif isinstance(nest, dict):
        kind, items = "OrderedDict" if isinstance(nest, OrderedDict) else "dict", nest.items()
    else:
        kind, items = "list" if isinstance(nest, list) else "tuple", enumerate(nest)
    return {kind: [[key, _layout(value)] for key, value in items]}


def _array(tensor):
    array = np.asarray(tensor)
    if array.dtype != object:
        return array
    # Object arrays would be pickled. Fixed-width bytes are not, but lose trailing zeros.
    packed = array.astype(bytes)
    if packed.tolist() != array.tolist():
        raise ValueError("a string ends in a zero byte")
    return packed


def class_path(value):
    return f"{type(value).__module__}.{type(value).__name__}"


def distribution_status(model, function):
    """'absent', 'serialised' (the function returns a composite tensor) or 'stub' (it does not)."""
    proto = saved_model_pb2.SavedModel.FromString(Path(model, "saved_model.pb").read_bytes())
    graph = proto.meta_graphs[0].object_graph_def
    for child in graph.nodes[0].children:
        if child.local_name == function:
            names = graph.nodes[child.node_id].function.concrete_functions
            outputs = [str(graph.concrete_functions[name].output_signature) for name in names]
            return "serialised" if any("type_spec_value" in text for text in outputs) else "stub"
    return "absent"


def write_facts(name, recorder, **facts):
    facts = {
        "checkpoint": False,
        "fixed_batch_size": False,
        "distribution_is_random": False,
        "distribution_status": "absent",
        **recorder.facts,
        **facts,
        "case": name,
    }
    facts["distribution_serialised"] = facts["distribution_status"] == "serialised"
    facts["versions"] = {
        "python": platform.python_version(),
        "numpy": np.__version__,
        "tensorflow": tf.__version__,
        "tensorflow_probability": tfp.__version__,
        "tf_agents": tf_agents_version.__version__,
    }
    Path("case.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")
