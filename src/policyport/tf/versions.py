"""Which releases of TensorFlow and TensorFlow Probability work, and with each other."""

from importlib import import_module

from packaging.version import InvalidVersion, Version

from policyport.errors import UnsupportedError

OLDEST_TENSORFLOW = Version("2.15")

TENSORFLOW_FOR_TFP = {
    Version("0.23"): Version("2.15"),
    Version("0.24"): Version("2.16"),
    Version("0.25"): Version("2.18"),
}
"""The first TensorFlow that each TFP is made for. It serves until the next one takes over."""


def check_tensorflow(installed: str) -> None:
    """Refuses a TensorFlow that policyport does not run on."""
    if _series(installed) < OLDEST_TENSORFLOW:
        raise UnsupportedError(
            f"TensorFlow {installed} is installed, and policyport needs {OLDEST_TENSORFLOW} or "
            f"later.\nRun: pip install --upgrade 'tensorflow>={OLDEST_TENSORFLOW}'"
        )


def require_tfp() -> None:
    """Call before building a distribution: imports TFP, or says which release would import."""
    import tensorflow as tf

    try:
        with tf.init_scope():
            import_module("tensorflow_probability.python.distributions")
    except Exception as error:  # a TFP for another TensorFlow fails in many ways
        raise UnsupportedError(
            f"Distributions need TensorFlow Probability, which does not import: {error}\n"
            f"For TensorFlow {tf.__version__}, run: {tfp_install_command(tf.__version__)}"
        ) from error


def tfp_install_command(tensorflow: str) -> str:
    """Installs the TFP that is made for this TensorFlow."""
    series = _series(tensorflow)
    tfp = max(tfp for tfp, first in TENSORFLOW_FOR_TFP.items() if first <= series)
    return f"pip install 'tensorflow-probability=={tfp}.*' 'tf-keras=={series}.*'"


def newer_file_remedy(saved_with: str, installed: str) -> str | None:
    """What to install if the file comes from a later TensorFlow than the installed one."""
    try:
        needed = _series(saved_with)
    except InvalidVersion:
        return None
    if needed <= _series(installed):
        return None
    return (
        f"It was saved by TensorFlow {needed}, and {installed} is installed.\n"
        f"Run: pip install --upgrade 'tensorflow>={needed}'"
    )


def _series(version: str) -> Version:
    """2.16.0rc1 and 2.16.2 are both 2.16."""
    parsed = Version(version)
    return Version(f"{parsed.major}.{parsed.minor}")
