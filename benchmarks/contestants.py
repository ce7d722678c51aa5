"""Each way to take a step, NumPy in and out. `rows=None` is one observation without a batch axis.

A recurrent policy carries its state, except on LiteRT's own interfaces, which are spared that work.
"""

from typing import Any

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tf_agents.policies import policy_loader

from benchmarks.samples import sample
from benchmarks.timing import Call
from benchmarks.workspace import find
from policyport import Policy, load_policy


def opened(name: str, kind: str = "saved") -> Policy:
    return load_policy(find(name, kind))


def predict(policy: Policy, rows: int | None = None) -> Call:
    observation, state = _like(policy.time_step_spec.observation, rows), None

    def step() -> None:
        nonlocal state
        _, state = policy.predict(observation, state)

    return step


def action(policy: Any) -> Call:
    """For policyport's policies and for TF-Agents' alike."""
    time_step, state = _like(policy.time_step_spec, None), policy.get_initial_state(1)

    def step() -> None:
        nonlocal state
        state = policy.action(time_step, state).state

    return step


def loader(name: str) -> Any:
    return policy_loader.load(str(find(name)))


def restored(name: str, rows: int) -> Call:
    """`tf.saved_model.load(...).action`."""
    model = tf.saved_model.load(str(find(name)))
    (specs, *_), _ = model.action.concrete_functions[0].structured_input_signature
    time_step = tf.nest.map_structure(lambda spec: _like(spec, rows, skipped=1), specs)
    state = model.get_initial_state(rows)

    def step() -> None:
        nonlocal state
        chosen, state, _ = model.action(time_step, state)
        chosen.numpy()

    return step


def signature_runner(name: str, rows: int) -> Call:
    """LiteRT's own, on the stock converter's file."""
    runner = Interpreter(str(find(name, "stock"))).get_signature_runner("action")
    inputs = {
        key: sample((rows, *tensor["shape"][1:]), tensor["dtype"])
        for key, tensor in runner.get_input_details().items()
    }
    return lambda: runner(**inputs)


def bare_interpreter(name: str) -> Call:
    """policyport's file with no check at all: the floor under `predict`."""
    interpreter = Interpreter(str(find(name, "litert")))
    interpreter.allocate_tensors()
    inputs = [(t["index"], sample(t["shape"], t["dtype"])) for t in interpreter.get_input_details()]
    outputs = [tensor["index"] for tensor in interpreter.get_output_details()]

    def step() -> None:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    return step


def _like(specs: Any, rows: int | None, skipped: int = 0) -> Any:
    batch = () if rows is None else (rows,)
    return tf.nest.map_structure(
        lambda spec: sample((*batch, *spec.shape[skipped:]), tf.as_dtype(spec.dtype).name), specs
    )
