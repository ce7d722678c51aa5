import subprocess
import sys

from policyport.savedmodel.scratch import Scratch


def run(program, folder):
    header = "import os, pathlib, sys; from policyport.savedmodel.scratch import Scratch\n"
    header += "scratch = Scratch(pathlib.Path(sys.argv[1]))\n"
    return subprocess.run([sys.executable, "-c", header + program, folder]).returncode


def test_clears_what_a_killed_process_left_and_nothing_else(tmp_path):
    (tmp_path / ".mine").mkdir()
    in_use = Scratch(tmp_path)
    run("os.kill(os.getpid(), 9)", tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    fresh = Scratch(tmp_path)
    assert set(tmp_path.iterdir()) == {tmp_path / ".mine", in_use.path, fresh.path}


def test_outlasts_a_forked_child_but_not_its_owner(tmp_path):
    assert run("os.fork() or sys.exit(); os.wait(); assert scratch.path.exists()", tmp_path) == 0
    assert not list(tmp_path.iterdir())
