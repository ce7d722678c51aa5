import pytest

from policyport.errors import UnsupportedError
from policyport.tf import versions


@pytest.mark.parametrize("installed", ["2.14.1", "2.9.0", "1.15.5"])
def test_an_old_tensorflow_is_refused(installed):
    with pytest.raises(UnsupportedError, match=rf"(?s){installed}.*tensorflow>=2\.15"):
        versions.check_tensorflow(installed)


@pytest.mark.parametrize(
    ("tensorflow", "tfp"),
    [("2.15.0rc1", "0.23"), ("2.17.1", "0.24"), ("2.18.0", "0.25"), ("2.30.0-dev20280101", "0.25")],
)
def test_each_supported_tensorflow_has_a_tfp(tensorflow, tfp):
    versions.check_tensorflow(tensorflow)
    assert f"tensorflow-probability=={tfp}.*" in versions.tfp_install_command(tensorflow)


@pytest.mark.parametrize("saved_with", ["2.9.0", "2.15.7", "2.2.0-dev20200301", "", "unknown"])
def test_an_older_or_unknown_file_is_not_blamed_on_versions(saved_with):
    assert versions.newer_file_remedy(saved_with, "2.15.1") is None
