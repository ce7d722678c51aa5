"""Calls a loaded object directly, and holds it to what the old release computed."""

import shutil

import tensorflow as tf

from policyport.savedmodel.locate import locate
from policyport.tf.model import load_model
from tests.recordings import Recording, assert_close


def load(path, checkpoint=None, **options):
    return load_model(locate(path), checkpoint, **options)


def copy_of(name, tmp_path):
    """The recording of a test case, and a copy of its policy that a test may edit."""
    recording = Recording.named(name)
    return recording, shutil.copytree(recording.path, tmp_path / "policy")


def first_time_step(recording):
    return tf.nest.map_structure(tf.constant, recording.time_steps[0])


def first_action(root, recording):
    """Feeds `action` by flat position, so that renamed fields make no difference."""
    trace = root.action.concrete_functions[0]
    rows = recording.facts["batch_size"]
    fixed = recording.facts["fixed_batch_size"]
    state = root.get_initial_state() if fixed else root.get_initial_state(tf.constant(rows))
    flat = iter(tf.nest.flatten((first_time_step(recording), state)))
    arguments, keywords = tf.nest.map_structure(
        lambda spec: spec and next(flat), trace.structured_input_signature
    )
    return root.action(*arguments, **keywords).action


def assert_acts_as(root, recording):
    assert_close(first_action(root, recording), recording.nest("t0/action"), "action")


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
