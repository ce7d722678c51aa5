"""What RLlib's `export_model` writes for a TF 1 policy: a signature with training's inputs."""

import re

import numpy as np

from policyport.savedmodel.calls import node_name
from policyport.savedmodel.functions import signatures
from policyport.savedmodel.savers.convention import Constant, Convention, build_convention
from policyport.savedmodel.scan import Scan
from policyport.schema import Nest, PolicyStep, TimeStep

_CONSTANTS = {
    "is_training": False,
    "seq_lens": 1,
    # Exploration schedules are over by then, as they are for a trained policy.
    "timestep": np.iinfo(np.int32).max,
}
_FIXED_KEYS = {"observations", "prev_action", "prev_reward", *_CONSTANTS}


def read(scan: Scan) -> Convention | None:
    signature = signatures(scan).get("serving_default")
    if signature is None or not {"observations", "is_training"} <= signature.inputs.keys():
        return None
    inputs = signature.argument_slots
    tensors = scan.meta_graph.signature_def["serving_default"]
    action_keys = sorted(
        (key for key in signature.outputs if re.fullmatch(r"actions(_\d+)?", key)), key=_number_in
    )
    # State goes under its tensor's name, in and out, and pairs up in the order it was made.
    made = {node.name: index for index, node in enumerate(scan.meta_graph.graph_def.node)}

    def when_made(tensor_name: str) -> tuple[int, int]:
        return made.get(node_name(tensor_name), 0), _number_in(tensor_name)

    state_in = sorted(inputs.keys() - _FIXED_KEYS, key=lambda k: when_made(tensors.inputs[k].name))
    state_out = sorted(
        (key for key in signature.outputs if re.search(r":\d+$|^state_out_\d+$", key)),
        key=lambda key: (_number_in(key), 0) if key.startswith("state_out_") else when_made(key),
    )
    if not action_keys or len(state_in) != len(state_out):
        return None

    read = scan.calls.ancestors(tensors.outputs[key].name for key in action_keys + state_out)
    previous = tensors.inputs["prev_action"].name if "prev_action" in inputs else ""
    remembers_action = any(node.name == node_name(previous) for node in read.nodes)
    if remembers_action:
        state_in, state_out = [*state_in, "prev_action"], [*state_out, action_keys[0]]
    constants = _CONSTANTS if remembers_action else _CONSTANTS | {"prev_action": 0}

    def split(outputs: Nest) -> PolicyStep:
        actions = tuple(outputs[key] for key in action_keys)
        state = [outputs[key] for key in state_out] or ()
        return PolicyStep(actions[0] if len(actions) == 1 else actions, state)

    return build_convention(
        "RLlib",
        signature,
        observation=inputs["observations"],
        time_step=TimeStep(None, inputs.get("prev_reward"), None, inputs["observations"]),
        state=[inputs[key] for key in state_in] or (),
        constants=tuple(Constant(v, inputs[key]) for key, v in constants.items() if key in inputs),
        split=split,
    )


def _number_in(key: str) -> int:
    return int(re.search(r"\d*$", key)[0] or 0)  # type: ignore[index]
