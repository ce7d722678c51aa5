"""The modules of testdata/distributions, and what the old releases computed from them."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

from policyport.savedmodel.locate import locate
from policyport.savedmodel.protos import StructuredValue
from policyport.savedmodel.scan import scan
from policyport.tf.type_specs.registration import register
from tests.recordings import TESTDATA, TOLERANCE

KEPT = TESTDATA / "distributions"
# Point this at the output of `generate_distributions.py --all` to check every case.
ROOT = Path(os.environ.get("POLICYPORT_DISTRIBUTIONS", KEPT))


def stacked(value):
    """A joint distribution's parts are recorded as one array."""
    return np.stack(tf.nest.flatten(value)) if tf.nest.is_nested(value) else value.numpy()


@dataclass(frozen=True)
class Sweep:
    """What one stack saved: a module with a function for each case."""

    folder: Path

    @staticmethod
    def of(stack):
        return _sweep(KEPT / stack)

    @staticmethod
    def all(root=KEPT):
        return [_sweep(path) for path in sorted(root.iterdir())]

    @cached_property
    def scan(self):
        return scan(locate(self.folder / "model"))

    @cached_property
    def arrays(self):
        with np.load(self.folder / "expected.npz") as archive:
            return dict(archive)

    @cached_property
    def module(self):
        with tf.init_scope():
            return self.load()

    @property
    def x(self):
        return tf.constant(self.arrays["x"])

    @property
    def cases(self):
        return sorted({key.partition("/")[0] for key in self.arrays} - {"x"})

    def load(self):
        register(self.scan)
        return tf.saved_model.load(str(self.folder / "model"))

    def output_signature(self, case):
        objects = self.scan.meta_graph.object_graph_def
        [node] = [child.node_id for child in objects.nodes[0].children if child.local_name == case]
        name = objects.nodes[node].function.concrete_functions[0]
        signature = StructuredValue()
        signature.CopyFrom(objects.concrete_functions[name].output_signature)
        return signature

    def flat_outputs(self, case, x):
        """The function's tensors in the order that the old release emitted them."""
        function = getattr(self.module, case).concrete_functions[0]
        if not function.outputs:
            return []
        return tf.raw_ops.StatefulPartitionedCall(
            args=[x, *function.captured_inputs],
            Tout=[output.dtype for output in function.outputs],
            f=function,
        )

    def recorded(self, case):
        prefix = f"{case}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def statistics(self, case, distribution):
        """Those of `distribution` that were recorded for `case`."""
        recorded = self.recorded(case)
        probe = recorded.pop("probe", None)
        found = {name: getattr(distribution, name)() for name in recorded if name != "log_prob"}
        if "log_prob" in recorded:
            if tf.nest.is_nested(distribution.dtype):
                probe = tf.nest.pack_sequence_as(distribution.dtype, list(probe))
            found["log_prob"] = distribution.log_prob(tf.nest.map_structure(tf.constant, probe))
        return found

    def assert_recorded(self, case, statistics):
        assert statistics
        recorded = self.recorded(case)
        for name, value in statistics.items():
            value = stacked(value)
            assert value.shape == recorded[name].shape, name
            # Today's TFP gives an integer Deterministic's entropy, zero, as a float.
            assert value.dtype == recorded[name].dtype or name == "entropy", name
            np.testing.assert_allclose(value, recorded[name], err_msg=name, **TOLERANCE)


_sweep = cache(Sweep)  # each module is loaded once
