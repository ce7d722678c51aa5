"""Policies with many nodes, long sequences or nested loops: `python -m benchmarks.large_graphs`.

    save NAME FOLDER    writes one
    plain FOLDER        calls it through `tf.saved_model.load`
    predict FOLDER      calls it through policyport
    serve FOLDER        exports it for TF Serving, which lifts its state and verifies it

Each but the first prints the seconds that it took once TensorFlow was imported.
"""

import sys
import tempfile
from time import perf_counter

import numpy as np
import tensorflow as tf

import policyport

_RNG = np.random.default_rng(0)


def _weight(*shape: int) -> tf.Variable:
    return tf.Variable(_RNG.normal(0, shape[0] ** -0.5, shape).astype("f"))


def chain(module: tf.Module, nodes: int) -> tuple:
    """Four nodes a layer, each layer with a use of noise that a variable carries."""
    module.noise, module.mixer = tf.Variable(tf.zeros(8)), _weight(8, 8)

    def step(x):
        noise = module.noise.assign(0.9 * module.noise + tf.random.normal([8]) / 100)
        mixer = module.mixer.read_value()
        for _ in range(nodes // 4):
            x = x + tf.tanh(x @ mixer) * noise
        return x

    return step, (8,)


def transformer(module: tf.Module, tokens: int) -> tuple:
    module.layers = [[_weight(128, 128) for _ in range(4)] for _ in range(8)]

    def heads(x):
        return tf.transpose(tf.reshape(x, [-1, tokens, 8, 16]), [0, 2, 1, 3])

    def step(x):
        for query, key, value, out in module.layers:
            weights = tf.nn.softmax(tf.matmul(heads(x @ query), heads(x @ key), transpose_b=True))
            mixed = tf.transpose(weights @ heads(x @ value), [0, 2, 1, 3])
            x = x + tf.nn.relu(tf.reshape(mixed, tf.shape(x)) @ out) / 4
        return tf.reduce_mean(x, 1)

    return step, (tokens, 128)


def loops(module: tf.Module, trips: int) -> tuple:
    def repeat(body, x):
        return tf.while_loop(lambda i, _: i < trips, lambda i, y: (i + 1, body(y)), (0, x))[1]

    return lambda x: repeat(lambda y: repeat(lambda z: tf.sin(z) + 0.1, y), x), (8,)


def _save(name: str, folder: str) -> None:
    kind, size = name.split("_")
    module = tf.Module()
    step, shape = globals()[kind](module, int(size))
    module.__call__ = tf.function(step, [tf.TensorSpec((None, *shape))], autograph=False)
    tf.saved_model.save(module, folder)


def _plain(folder: str) -> None:
    model = tf.saved_model.load(folder)
    [[spec], _] = model.__call__.concrete_functions[0].structured_input_signature
    model.__call__(np.ones((1, *spec.shape[1:]), "f"))


def _predict(folder: str) -> None:
    policy = policyport.load_policy(folder)
    policy.predict(np.ones(policy.time_step_spec.observation.shape, "f"))


def _serve(folder: str) -> None:
    with tempfile.TemporaryDirectory() as base:
        policyport.export_serving(folder, base)


if __name__ == "__main__":
    start = perf_counter()
    globals()[f"_{sys.argv[1]}"](*sys.argv[2:])
    print(perf_counter() - start)
