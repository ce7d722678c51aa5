"""Copies of test policies, to damage and to pack."""

import shutil

from policyport.savedmodel.locate import locate
from policyport.savedmodel.protos import SavedModel
from policyport.savedmodel.scan import scan
from tests.recordings import TESTDATA

OLD = TESTDATA / "tf2.3.0/dqn_greedy"
NEW = TESTDATA / "tf2.15.1/dqn_greedy"
LEARNER = TESTDATA / "tf2.15.1/learner"
INDEX = "variables/variables.index"
SHARD = "variables/variables.data-00000-of-00001"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 73107\n" % (
    b"0" * 64
)


def copy_policy(to, case=OLD):
    return shutil.copytree(case / "policy", to)


def scan_path(path):
    return scan(locate(path))


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def edit_model(folder, change):
    """Lets `change` edit the meta graph in the folder's saved_model.pb."""
    model = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(model.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def pack(folder, archive_format="zip", *, wrapped=True):
    """An archive beside `folder`, which is then deleted."""
    root, base = (folder.parent, folder.name) if wrapped else (folder, ".")
    archive = shutil.make_archive(str(folder), archive_format, root, base)
    shutil.rmtree(folder)
    return archive


def upload(folder, url):
    import tensorflow as tf

    for path in folder.rglob("*"):
        if path.is_file():
            target = f"{url}/{path.relative_to(folder).as_posix()}"
            tf.io.gfile.makedirs(target.rpartition("/")[0])
            tf.io.gfile.copy(str(path), target)
    return url
