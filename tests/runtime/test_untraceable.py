"""A step that is not pure dataflow still acts, as it was saved."""

import numpy as np
import pytest
import tensorflow as tf

from policyport import PolicyError, PolicyStep, TimeStep, convert, load_policy
from policyport.graph.outline import step_dependence
from policyport.savedmodel.locate import locate
from policyport.savedmodel.savers import recognise
from policyport.savedmodel.scan import scan
from tests.recordings import Recording


def saved(tmp_path, reads_reward):
    """Counts visits by a scatter into a variable, and takes the count as its action."""
    root = tf.Module()
    root.visits = tf.Variable([0.0, 0.0])

    @tf.function(autograph=False)
    def action(time_step, policy_state):
        root.visits.scatter_nd_add(time_step.observation[:, None], tf.ones_like(time_step.reward))
        count = tf.gather(root.visits, time_step.observation)
        return PolicyStep(count + time_step.reward if reads_reward else count, policy_state)

    specs = (tf.TensorSpec([None], dtype) for dtype in ("int32", "float32", "float32", "int32"))
    action.get_concrete_function(TimeStep(*specs), ())
    root.action = action
    tf.saved_model.save(root, str(tmp_path / "policy"))
    return tmp_path / "policy"


def test_it_acts_but_cannot_be_exported(tmp_path):
    policy = load_policy(saved(tmp_path, reads_reward=False))

    assert [policy.predict(place)[0] for place in (0, 0, 1)] == [1, 2, 1]
    with pytest.raises(PolicyError, match=r"(?s)ResourceScatterNdAdd.*upgrade"):
        convert(policy, tmp_path / "policy.tflite")


def test_predict_still_says_when_the_reward_matters(tmp_path):
    policy = load_policy(saved(tmp_path, reads_reward=True))

    with pytest.raises(PolicyError, match="depends on the reward"):
        policy.predict(0)
    assert policy.action(TimeStep(1, 0.5, 1.0, 0)).action == np.float32(1.5)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("tf2.3.0/dqn_greedy", {"observation"}),
        ("tf2.1.0/drqn", {"observation", "step_type", "state_0", "state_1"}),
        ("tf2.3.0/rllib_feed_forward", {"observation"}),
    ],
)
def test_the_protos_show_which_inputs_are_read(name, read):
    scanned = scan(locate(Recording.named(name).path))
    assert step_dependence(scanned, recognise(scanned)).inputs == read
