"""What can be seen only in a process that has not run TensorFlow yet. See test_model.py."""

import os
import pickle
import signal
import sys
from pathlib import Path

from policyport.errors import PolicyError
from policyport.savedmodel.locate import locate
from policyport.tf.model import load_model
from tests.recordings import Recording, assert_close

TABLE = Recording.named("tf2.1.0/table_vocabulary_file")


def in_child(name, work):
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            print(f"{name}: ended with status {status}")
        return
    signal.alarm(60)  # so that a child that hangs does not outlive the test
    try:
        work()
        print(f"{name}: loaded")
    except PolicyError as error:
        print(f"{name}: {'use spawn' if 'spawn' in str(error) else error}")
    sys.exit()  # with the clean-ups of a normal exit


def main(damaged):
    try:
        load_model(locate(damaged))
    except PolicyError:
        print("refused", "with" if "tensorflow" in sys.modules else "without", "TensorFlow")

    import tensorflow as tf

    from tests.loading.acting import first_action

    in_child("early child", lambda: load_model(locate(TABLE.path)))

    tf.compat.v1.disable_eager_execution()
    model = load_model(locate(TABLE.path))
    model.update("saved")
    pickled = pickle.dumps(model)
    copied = pickle.loads(pickled)
    from policyport.tf.scope import eager_on_cpu

    with eager_on_cpu():
        assert_close(first_action(copied.root, TABLE), TABLE.nest("t0/action"), "action")
    print("acts with eager execution", "enabled" if tf.executing_eagerly() else "disabled")

    in_child("late child, loading", lambda: load_model(locate(TABLE.path)))
    in_child("late child, unpickling", lambda: pickle.loads(pickled))
    in_child("late child, updating", lambda: model.update("saved"))
    if any(Path(copied.scan.location.path, "assets").iterdir()):
        print("still has its assets")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main(sys.argv[1])
