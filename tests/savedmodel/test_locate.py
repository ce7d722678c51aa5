import gc
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from policyport.errors import InputError, SourceError
from policyport.savedmodel import paths as places
from policyport.savedmodel.locate import locate
from tests.savedmodel.folders import LEARNER, LFS_POINTER, OLD, copy_policy, pack, upload

MODEL = (OLD / "policy/saved_model.pb").read_bytes()


def is_the_policy(location):
    return (location.path / "saved_model.pb").read_bytes() == MODEL


@pytest.mark.parametrize(
    "given",
    [
        "a/b",
        "a/b/",
        "a/b/saved_model.pb",
        "a/b/policy_specs.pbtxt",
        "a",
        ".",
        "a/b/variables/..",
        "~/a",
    ],
)
def test_finds_the_one_policy(tmp_path, monkeypatch, given):
    policy = copy_policy(tmp_path / "a/b")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    location = locate(given)
    assert location.path == location.source_path == policy
    assert locate(location.shown).path == policy


def test_ignores_strays(tmp_path):
    policy = copy_policy(tmp_path / "policy")
    for stray in ("policy/tmp", "__MACOSX/policy", ".ipynb_checkpoints/policy"):
        copy_policy(tmp_path / stray)
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    assert locate(tmp_path).path == policy


@pytest.mark.parametrize("given", [LEARNER, LEARNER / "policies"])
def test_lists_a_learners_policies(given):
    with pytest.raises(SourceError, match=r"holds 3 policies. Pass one of them") as error:
        locate(given)
    for name in ("policy", "greedy_policy", "collect_policy"):
        assert repr(str(LEARNER / "policies" / name)) in str(error.value)


def test_takes_the_highest_version_of_a_serving_base(tmp_path):
    for version in ("2", "9", "10"):
        copy_policy(tmp_path / "base" / version)
    assert locate(tmp_path).path == tmp_path / "base/10"
    assert locate(tmp_path / "base/2").path == tmp_path / "base/2"

    (tmp_path / "base/10/saved_model.pb").unlink()
    with pytest.raises(SourceError, match=r"base/10.* lost its saved_model.pb"):
        locate(tmp_path / "base")


def test_versions_of_two_bases_are_not_compared(tmp_path):
    copy_policy(tmp_path / "a/1")
    copy_policy(tmp_path / "b/2")
    with pytest.raises(SourceError, match="holds 2 policies"):
        locate(tmp_path)


@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_opens_archives(tmp_path, archive_format, wrapped):
    archive = pack(copy_policy(tmp_path / "policy"), archive_format, wrapped=wrapped)
    location = locate(archive)
    assert is_the_policy(location)
    assert location.source_path == Path(archive)

    unpacked = location.path
    del location
    gc.collect()
    assert not unpacked.exists()


def test_a_listed_candidate_leads_into_the_archive(tmp_path):
    archive = pack(shutil.copytree(LEARNER, tmp_path / "run"))
    with pytest.raises(SourceError, match="holds 3 policies") as error:
        locate(archive)
    (candidate,) = re.findall(r"'(.*greedy_policy)'", str(error.value))
    assert locate(candidate).path.name == "greedy_policy"
    with pytest.raises(SourceError, match=r"run.zip/nothing' does not exist"):
        locate(f"{archive}/nothing")


@pytest.mark.parametrize("name", ["run[1]", "a b é", "what?*", os.fsdecode(b"caf\xe9")])
def test_tensorflow_can_open_the_plain_path(tmp_path, name):
    import tensorflow as tf

    location = locate(copy_policy(tmp_path / name))
    prefix = str(location.plain_path / "variables/variables")
    key = "model_variables/5/.ATTRIBUTES/VARIABLE_VALUE"
    (bias,) = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=[key], shape_and_slices=[""], dtypes=[tf.float32]
    )
    assert bias.shape == (4,)
    del location
    gc.collect()
    assert (tmp_path / name / "saved_model.pb").exists()


def test_reads_remote_storage(tmp_path):
    copy_policy(tmp_path / "up/run[1]/policy")
    pack(copy_policy(tmp_path / "up/packed"))
    (tmp_path / "up/p.tflite").write_bytes(b"TFL3")
    url = upload(tmp_path / "up", "ram://test_locate")
    for given in ("", "/", "/run[1]/policy", "/run[1]/policy/saved_model.pb", "/packed.zip"):
        assert is_the_policy(locate(url + given))
    export = locate(f"{url}/p.tflite")
    assert export.path.read_bytes() == b"TFL3"
    with pytest.raises(SourceError, match="'ram://test_locate/nothing' does not exist"):
        locate(f"{url}/nothing")


@pytest.mark.parametrize("name", ["p.tflite", "p.onnx"])
def test_finds_an_export(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x08\x07")
    assert locate(tmp_path / name).path == locate(tmp_path).path == tmp_path / name


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.tflite", LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        ("p.onnx", b"", "is empty"),
        ("p.zip", LFS_POINTER, "Git LFS pointer"),
        ("p.zip", b"\n<!DOCTYPE html><html>", "web page.*raw file"),
        ("p.h5", b"\x89HDF\r\n\x1a\n", "Keras model.*model.export"),
        ("frozen.pb", MODEL, "lone graph"),
        ("notes.txt", b"notes", "holds no policy. Pass a folder with a saved_model.pb"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_explains_a_file_that_is_no_policy(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SourceError, match=message):
        locate(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "member", "message"),
    [("p.keras", "model.weights.h5", "Keras model"), ("ppo.zip", "policy.pth", "PyTorch")],
)
def test_explains_another_librarys_archive(tmp_path, name, member, message):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr(member, "weights")
    with pytest.raises(SourceError, match=message):
        locate(tmp_path / name)


@pytest.mark.parametrize(
    "path",
    [OLD / "checkpoint", OLD / "checkpoint/variables/variables", LEARNER / "train/checkpoints"],
)
def test_explains_a_checkpoint_with_no_model(path):
    with pytest.raises(SourceError, match=r"weights with no model.*--checkpoint"):
        locate(path)


def test_points_to_an_archive_in_the_folder(tmp_path):
    archive = pack(copy_policy(tmp_path / "policy"))
    with pytest.raises(SourceError, match=re.escape(f"Try {archive!r}")):
        locate(tmp_path)


def test_a_pipe_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SourceError, match="holds no policy"):
        locate(tmp_path / "pipe")


def test_a_search_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(places, "MAX_FOLDERS_SEARCHED", 3)
    (tmp_path / "a/b/c/d").mkdir(parents=True)
    with pytest.raises(SourceError, match="too many to search"):
        locate(tmp_path)


@pytest.mark.parametrize("path", ["", "a\0b", None, 3])
def test_refuses_what_is_no_path(path):
    with pytest.raises(InputError, match="Expected a path"):
        locate(path)


def test_names_stay_text(tmp_path):
    copy_policy(tmp_path / "\x1b[2Ja")
    copy_policy(tmp_path / "b")
    with pytest.raises(SourceError) as error:
        locate(tmp_path)
    assert "\\x1b[2Ja" in str(error.value)


def test_a_look_at_a_policy_imports_nothing_heavy():
    program = """if True:
        import sys
        from policyport.savedmodel.locate import locate
        location = locate(sys.argv[1])
        assert not {"google.protobuf", "tarfile"} & set(sys.modules)
        from policyport.savedmodel import checkpoints
        from policyport.savedmodel import diagnose
        from policyport.savedmodel import guard
        from policyport.savedmodel import scan
        found = scan.scan(location)
        diagnose.check_files(found)
        guard.refuse_unsafe(found)
        assert checkpoints.choose_weights(found).read()
        assert "tensorflow" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program, LEARNER / "policies/policy"], check=True)
