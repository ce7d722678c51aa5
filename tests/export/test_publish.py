import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from policyport.errors import ExportError
from policyport.publishing import publish_files, publish_folder, publish_version


def contents(folder):
    """Everything below `folder`, hidden leftovers included."""
    return {
        path.relative_to(folder).as_posix(): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }


def is_ours(folder):
    return (folder / "model").exists()


def nothing():
    pass


def export_file(output, text, *, force=False, source=None, then=nothing):
    with publish_files([output], force=force, source=source) as (draft,):
        draft.write_text(text)
        then()


def export_files(output, text, *, force=False, source=None, then=nothing):
    outputs = [output.with_suffix(".c"), output, output.with_suffix(".h")]
    with publish_files(outputs, force=force, source=source) as drafts:
        for draft in drafts:
            draft.write_text(text)
        then()


def export_folder(output, text, *, force=False, source=None, then=nothing):
    with publish_folder(output, force=force, source=source, is_ours=is_ours) as draft:
        (draft / "model").write_text(text)
        then()


def export_version(output, text, *, force=False, source=None, then=nothing, number=None):
    with publish_version(output, number=number, source=source) as version:
        (version.draft / "model").write_text(text)
        then()
    return version


REPLACING = [export_file, export_files, export_folder]
ALL = [*REPLACING, export_version]


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize(
    ("export", "expected"),
    [
        (export_file, {"out": "new"}),
        (export_files, {"out": "new", "out.c": "new", "out.h": "new"}),
        (export_folder, {"out": None, "out/model": "new"}),
        (export_version, {"out": None, "out/1": None, "out/1/model": "new"}),
    ],
)
def test_publishes_with_the_usual_permissions(tmp_path, export, expected):
    umask = os.umask(0o027)
    try:
        export(tmp_path / "a/b/out", "new")
    finally:
        os.umask(umask)
    assert contents(tmp_path / "a/b") == expected
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]
    for path in tmp_path.rglob("*"):
        assert path.stat().st_mode & 0o777 == (0o750 if path.is_dir() else 0o640)


@pytest.mark.parametrize("export", REPLACING)
def test_replaces_only_by_force_and_says_so_before_the_work(tmp_path, export):
    export(tmp_path / "out", "old")
    before = contents(tmp_path)
    with pytest.raises(ExportError, match=r"already exists. Pass --force"):
        export(tmp_path / "out", "new", then=raising(AssertionError))
    assert contents(tmp_path) == before
    export(tmp_path / "out", "new", force=True)
    assert contents(tmp_path) == {name: text and "new" for name, text in before.items()}


@pytest.mark.parametrize("export", REPLACING)
def test_an_output_that_appears_meanwhile_is_kept(tmp_path, export):
    with pytest.raises(ExportError, match="already exists"):
        export(tmp_path / "out", "late", then=lambda: export(tmp_path / "out", "first"))
    assert set(contents(tmp_path).values()) - {None} == {"first"}


def test_one_existing_file_stops_the_whole_set(tmp_path):
    (tmp_path / "out.h").write_text("mine")
    with pytest.raises(ExportError, match=r"out.h' already exists"):
        export_files(tmp_path / "out", "new")
    assert contents(tmp_path) == {"out.h": "mine"}


@pytest.mark.parametrize("export", ALL)
@pytest.mark.parametrize("output", ["run/policy", "run/policy/a/b", "link/x", "run/../link/model"])
def test_never_writes_to_the_source(tmp_path, export, output):
    export_folder(tmp_path / "run/policy", "source")
    (tmp_path / "link").symlink_to(tmp_path / "run/policy")
    before = contents(tmp_path)
    with pytest.raises(ExportError, match="the policy that is being exported"):
        export(tmp_path / output, "new", force=True, source=tmp_path / "run/policy")
    assert contents(tmp_path) == before


def test_never_replaces_the_source_file_or_a_folder_around_it(tmp_path):
    export_folder(tmp_path / "out", "source")
    source = tmp_path / "out/model"
    with pytest.raises(ExportError, match="holds the policy that is being exported"):
        export_folder(tmp_path / "out", "new", force=True, source=source)
    with pytest.raises(ExportError, match="is, or lies in, the policy"):
        export_file(source, "new", force=True, source=source)
    assert source.read_text() == "source"


def test_may_write_beside_the_source(tmp_path):
    source = export_version(tmp_path, "old").path
    export_file(tmp_path / "out", "new", source=source)
    assert export_version(tmp_path, "new", source=source).path == tmp_path / "2"


@pytest.mark.parametrize(
    ("export", "output", "message"),
    [
        (export_folder, "theirs", "files that policyport did not write"),
        (export_folder, "theirs/notes", "is not a folder"),
        (export_file, "theirs", "is not a file"),
        (export_file, "theirs/notes/out", "notes' is not a folder"),
        (export_version, "theirs/notes", "notes' is not a folder"),
    ],
)
def test_force_does_not_reach_other_peoples_files(tmp_path, export, output, message):
    export_file(tmp_path / "theirs/notes", "notes")
    with pytest.raises(ExportError, match=message):
        export(tmp_path / output, "new", force=True)
    assert contents(tmp_path) == {"theirs": None, "theirs/notes": "notes"}


def test_fills_an_empty_folder(tmp_path):
    (tmp_path / "out").mkdir()
    export_folder(tmp_path / "out", "new")
    assert contents(tmp_path) == {"out": None, "out/model": "new"}


def test_refuses_a_remote_output():
    with pytest.raises(ExportError, match="not a local path"):
        export_file("ram://out/p.tflite", "new")


@pytest.mark.parametrize("export", ALL)
@pytest.mark.parametrize("output", ["out", "fresh/parents/out"])
def test_ctrl_c_or_a_full_disk_changes_nothing(tmp_path, monkeypatch, export, output):
    export(tmp_path / "out", "old")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path / output, "new", force=True, then=raising(KeyboardInterrupt))
    monkeypatch.setattr(os, "fsync", raising(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(ExportError, match="cannot be written: No space left on device"):
        export(tmp_path / output, "new", force=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("export", "moves"), [(export_files, 6), (export_folder, 2)])
def test_ctrl_c_during_any_move_restores_the_old_output(tmp_path, monkeypatch, export, moves):
    export(tmp_path / "out", "old")
    before, link = contents(tmp_path), os.link
    for last in range(moves):
        remaining = iter(range(last, -1, -1))

        def interrupted(origin, destination, remaining=remaining, **options):
            if next(remaining):
                return link(origin, destination, **options)
            if Path(origin).is_file():
                link(origin, destination, **options)
            raise KeyboardInterrupt

        monkeypatch.setattr(os, "link", interrupted)
        with pytest.raises(KeyboardInterrupt):
            export(tmp_path / "out", "new", force=True)
        assert contents(tmp_path) == before


def test_a_kill_leaves_the_old_output_and_the_next_run_clears_up(tmp_path):
    export_file(tmp_path / "out", "old")
    program = """if True:
        import os, sys
        from policyport.publishing import publish_files
        with publish_files([sys.argv[1]], force=True, source=None) as (draft,):
            draft.write_text("half")
            os.kill(os.getpid(), 9)
    """
    subprocess.run([sys.executable, "-c", program, tmp_path / "out"])
    assert (tmp_path / "out").read_text() == "old"
    assert "half" in contents(tmp_path).values()
    export_file(tmp_path / "out", "new", force=True)
    assert contents(tmp_path) == {"out": "new"}


def test_versions_count_on_from_the_highest_and_are_never_replaced(tmp_path):
    assert export_version(tmp_path, "nine", number=9).path == tmp_path / "9"
    assert export_version(tmp_path, "ten").number == 10
    (tmp_path / "0007").mkdir()
    for taken in (7, 9):
        with pytest.raises(ExportError, match=f"Version {taken} already exists.*version 11"):
            export_version(tmp_path, "again", number=taken)
    with pytest.raises(ExportError, match="must be from 0"):
        export_version(tmp_path, "negative", number=-1)
    assert (tmp_path / "9/model").read_text() == "nine"


def test_racing_exports_each_get_a_version_that_a_server_sees_only_whole(tmp_path):
    def nothing_is_visible():
        assert not [path for path in tmp_path.iterdir() if path.name.isdigit()]

    barrier = Barrier(8, action=nothing_is_visible)
    with ThreadPoolExecutor(8) as pool:
        versions = list(
            pool.map(lambda t: export_version(tmp_path, t, then=barrier.wait), "abcdefgh")
        )
    assert sorted(version.number for version in versions) == list(range(1, 9))
    assert "".join((version.path / "model").read_text() for version in versions) == "abcdefgh"
    assert len(list(tmp_path.iterdir())) == 8
