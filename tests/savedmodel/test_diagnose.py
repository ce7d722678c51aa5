import shutil

import pytest

from policyport.errors import SourceError
from policyport.savedmodel.diagnose import check_files, file_problems
from tests.recordings import TESTDATA
from tests.savedmodel.folders import (
    INDEX,
    LEARNER,
    LFS_POINTER,
    NEW,
    OLD,
    SHARD,
    copy_policy,
    edit_model,
    rewrite,
    scan_path,
)

ACCIDENTS = {
    "Git LFS pointer.*git lfs pull": lambda data: LFS_POINTER,
    "git-annex pointer": lambda data: b"/annex/objects/SHA256E-s1--0",
    "is empty": lambda data: b"",
    "is truncated": lambda data: data[: len(data) // 2],
    "is a web page": lambda data: b"<html><body>",
    "converted to CRLF.*gitattributes": lambda data: data.replace(b"\n", b"\r\n"),
    "re-encoded": lambda data: data.decode(errors="replace").encode(),
}


def swap_variables(policy, source):
    shutil.rmtree(policy / "variables")
    shutil.copytree(source / "variables", policy / "variables")


def test_no_sound_policy_has_a_problem():
    folders = [path.parent for path in TESTDATA.rglob("saved_model.pb")]
    assert folders
    assert {f: found for f in folders if (found := file_problems(scan_path(f)))} == {}


@pytest.mark.parametrize("file", ["saved_model.pb", INDEX, SHARD])
@pytest.mark.parametrize("message", ACCIDENTS)
def test_names_the_file_and_the_accident(tmp_path, file, message):
    # An index is so short that most have no line end to convert.
    indexes = sorted(TESTDATA.glob(f"*/*/policy/{INDEX}"))
    case = next(index.parents[2] for index in indexes if b"\n" in index.read_bytes())
    policy = copy_policy(tmp_path / "p", case)
    rewrite(policy / file, ACCIDENTS[message])
    with pytest.raises(SourceError, match=f"'{file.rpartition('/')[2]}'.* {message}"):
        check_files(scan_path(policy))


def test_line_ends_converted_to_lf(tmp_path):
    policy = copy_policy(tmp_path / "p", NEW)
    rewrite(policy / "saved_model.pb", lambda data: data.replace(b"\r\n", b"\n"))
    with pytest.raises(SourceError, match="line ends converted to LF"):
        scan_path(policy)


@pytest.mark.parametrize("file", [INDEX, SHARD])
def test_a_missing_file(tmp_path, file):
    (copy_policy(tmp_path / "p") / file).unlink()
    assert file_problems(scan_path(tmp_path / "p")) == [
        f"'{file.rpartition('/')[2]}' is missing. Copy it again from where it was saved."
    ]


def test_no_variables_folder(tmp_path):
    shutil.rmtree(copy_policy(tmp_path / "p") / "variables")
    found = scan_path(tmp_path / "p")
    assert found.tensorflow_version == "2.3.0"
    with pytest.raises(SourceError, match=r"no variables/ folder.*gitignore"):
        check_files(found)


@pytest.mark.parametrize(
    ("file", "message"),
    [(INDEX, "'variables.index' fails its checksum"), (SHARD, "checksum at 'model_variables/0")],
)
def test_one_flipped_bit(tmp_path, file, message):
    policy = copy_policy(tmp_path / "p")
    rewrite(policy / file, lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:])
    with pytest.raises(SourceError, match=message):
        check_files(scan_path(policy))


def test_weights_of_other_shapes(tmp_path):
    swap_variables(policy := copy_policy(tmp_path / "p"), LEARNER / "policies/policy")
    (problem,) = file_problems(scan_path(policy))
    assert "belong to another policy" in problem
    assert "'model_variables/0': expected float32 (6, 24), found float32 (6, 8)" in problem
    assert "'model_variables/5': missing" in problem


def test_another_policys_weights_of_equal_shapes(tmp_path):
    swap_variables(policy := copy_policy(tmp_path / "p", NEW), OLD / "policy")
    with pytest.raises(SourceError, match=r"not those that were saved.*delete fingerprint.pb"):
        check_files(scan_path(policy))
    (policy / "fingerprint.pb").unlink()
    assert file_problems(scan_path(policy)) == []


def test_a_checkpoint_copied_over_the_variables_is_no_accident(tmp_path):
    swap_variables(policy := copy_policy(tmp_path / "p", NEW), NEW / "checkpoint")
    assert file_problems(scan_path(policy)) == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../saved_model.pb", "outside the policy's folder"),
        ("..\\saved_model.pb", "outside the policy's folder"),
        ("{}/p/saved_model.pb", "outside the policy's folder"),
        ("absent.txt", "'absent.txt' is missing from assets/"),
        ("pointer.txt", "'pointer.txt' is a Git LFS pointer"),
    ],
)
def test_assets(tmp_path, name, message):
    policy = copy_policy(tmp_path / "p")
    (policy / "assets").mkdir(exist_ok=True)
    (policy / "assets/pointer.txt").write_bytes(LFS_POINTER)
    edit_model(policy, lambda graph: graph.asset_file_def.add(filename=name.format(tmp_path)))
    with pytest.raises(SourceError, match=message):
        check_files(scan_path(policy))
