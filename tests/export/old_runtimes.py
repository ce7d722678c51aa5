"""Writes down the actions of each export in the current folder, on this Python's own runtimes."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from tflite_micro.python.tflite_micro import runtime


def on_micro(path, observations):
    interpreter = runtime.Interpreter.from_file(str(path))
    for observation in observations:
        interpreter.set_input(observation[None], 0)
        interpreter.invoke()
        yield interpreter.get_output(0).item()


def on_tflite(path, observations):
    step = tf.lite.Interpreter(str(path)).get_signature_runner()
    return step(observation=observations)["action"].tolist()


def on_a_session(path, observations):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        step = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def[
            "serving_default"
        ]
        feeds = {step.inputs["observation"].name: observations}
        return session.run(step.outputs["action"].name, feeds).tolist()


if __name__ == "__main__":
    seen = np.load("seen.npy")
    actions = {
        path.stem: list((on_micro if path.stem.startswith("micro") else on_tflite)(path, seen))
        for path in Path().glob("*.tflite")
    }
    actions["serving"] = on_a_session("serving/1", seen)
    Path("actions.json").write_text(json.dumps(actions))
