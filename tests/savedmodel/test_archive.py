import gzip
import io
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from policyport.errors import SourceError
from policyport.savedmodel.archive import MAX_EXPANDED_SIZE, MAX_MEMBERS
from policyport.savedmodel.locate import locate
from tests.savedmodel.folders import OLD, copy_policy, pack, rewrite


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Unpacks deep inside the test's folder, so that an escape would land inside it too."""
    folder = tmp_path / "deep/er/temporary"
    folder.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            if isinstance(content, bytes):
                archive.addfile(tar_info(name, size=len(content)), io.BytesIO(content))
            else:
                archive.addfile(tar_info(name, **content))
    return path


def tar_info(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info


@pytest.mark.parametrize("write", [write_zip, write_tar])
@pytest.mark.parametrize("name", ["../../out", "a/../../../out", "..\\..\\out", "{}/out", "C:/out"])
def test_a_member_cannot_leave_the_folder(tmp_path, write, name):
    archive = write(tmp_path / "archive", {"saved_model.pb": b"x", name.format(tmp_path): b"x"})
    with pytest.raises(SourceError, match="would land outside its folder"):
        locate(archive)
    assert not list(tmp_path.rglob("out"))


def test_links_lead_nowhere_outside(tmp_path):
    (tmp_path / "secret").write_text("secret")
    members = {
        "model": b"model",
        "saved_model.pb": {"type": tarfile.LNKTYPE, "linkname": "model"},
        "hard": {"type": tarfile.LNKTYPE, "linkname": str(tmp_path / "secret")},
        "soft": {"type": tarfile.SYMTYPE, "linkname": str(tmp_path)},
        "soft/out": b"x",
        "pipe": {"type": tarfile.FIFOTYPE},
    }
    location = locate(write_tar(tmp_path / "p.tar", members))
    assert (location.path / "saved_model.pb").read_bytes() == b"model"
    assert {path.name for path in location.path.iterdir()} == {"model", "saved_model.pb", "soft"}
    assert not (tmp_path / "out").exists()


def test_opens_a_zip_from_windows(tmp_path):
    members = {"p\\": b"", "p\\saved_model.pb": b"x", "p\\variables\\variables.index": b"y"}
    location = locate(write_zip(tmp_path / "p.zip", members))
    assert (location.path / "variables/variables.index").read_bytes() == b"y"


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "xztar"])
def test_a_truncated_archive_leaves_nothing(tmp_path, temporary, archive_format):
    archive = Path(pack(copy_policy(tmp_path / "policy"), archive_format))
    rewrite(archive, lambda data: data[: len(data) // 2])
    with pytest.raises(SourceError, match="truncated or damaged archive"):
        locate(archive)
    assert not list(temporary.iterdir())


def test_refuses_a_zip_that_cannot_be_unpacked_within_bounds(tmp_path):
    archive = write_zip(tmp_path / "p.zip", {"saved_model.pb": b"x"}, zipfile.ZIP_BZIP2)
    with pytest.raises(SourceError, match=r"other than Deflate.*unpack it yourself"):
        locate(archive)


def zip_listing(path, count, size=0):
    """A zip whose listing names one empty member `count` times, and claims it has `size` bytes."""
    data = write_zip(path, {"a": b""}).read_bytes()
    start, end = data.index(b"PK\1\2"), data.index(b"PK\5\6")
    listing = (data[start : start + 24] + struct.pack("<I", size) + data[start + 28 : end]) * count
    footer = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, len(listing), start, 0)
    path.write_bytes(data[:start] + listing + footer)


def tar_header(path, **fields):
    path.write_bytes(gzip.compress(tar_info("a", **fields).tobuf(tarfile.GNU_FORMAT) + bytes(4096)))


def deep_model(path):
    from policyport.savedmodel.protos import SavedModel

    model = SavedModel.FromString((OLD / "policy/saved_model.pb").read_bytes())
    value = model.meta_graphs[0].object_graph_def.concrete_functions["f"].output_signature
    for _ in range(200):
        value = value.list_value.values.add()
    write_zip(path, {"saved_model.pb": model.SerializeToString()})


def deep_text_model(path):
    start = "meta_graphs { object_graph_def { concrete_functions { value { output_signature {"
    write_zip(path, {"saved_model.pbtxt": start + "list_value { values {" * 100_000})


def huge_model(path):
    path.mkdir()
    with (path / "saved_model.pb").open("wb") as file:
        file.truncate(2**31)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: zip_listing(path, 5, 2**32 - 2), "more than the limit of 16 GiB"),
        (lambda path: zip_listing(path, MAX_MEMBERS + 1), "more than the limit of 100,000 members"),
        (lambda path: zip_listing(path, 6 * MAX_MEMBERS), "listing too long"),
        (lambda path: tar_header(path, size=MAX_EXPANDED_SIZE + 1), "limit of 16 GiB"),
        (lambda path: tar_header(path, size=2**32, type=tarfile.XHDTYPE), "listing too long"),
        (deep_model, "deeper than the limit of 100"),
        (deep_text_model, "deeper than the limit of 100"),
        (huge_model, "over the limit of 2 GiB"),
    ],
)
def test_limits_refuse_under_a_memory_cap(tmp_path, write, message):
    write(tmp_path / "bomb")
    program = """if True:
        import resource, sys
        from policyport.errors import SourceError
        from policyport.savedmodel.locate import locate
        from policyport.savedmodel.scan import scan
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 256 * 2**20,) * 2)
        try:
            scan(locate(sys.argv[1]))
        except SourceError as error:
            print(error)
    """
    command = [sys.executable, "-c", program, tmp_path / "bomb"]
    assert message in subprocess.run(command, check=True, capture_output=True, text=True).stdout
