import inspect
import subprocess
import sys

import pytest
from tensorflow_probability import bijectors as tfb
from tensorflow_probability import distributions as tfd
from tensorflow_probability import experimental

from policyport.savedmodel.type_specs import releases
from policyport.savedmodel.type_specs.resolution import SpecDescription, describe
from policyport.tf.type_specs import retired, stand_ins
from tests.specs.sweep import Sweep


def described(stack, class_name):
    found = map(describe, Sweep.of(stack).scan.type_specs)
    return next(each for each in found if each.class_name.endswith(class_name))


def test_describes_a_legacy_spec():
    assert described("tf2.2.0", "Poisson") == SpecDescription(
        saved_name="_DistributionTypeSpec",
        class_name="tensorflow_probability.python.distributions.poisson.Poisson",
        generation="TFP 0.10-0.20 as_composite",
        resolution="today's TFP class, converting interpolate_nondiscrete",
        bare_load_error=(
            "The type '_DistributionTypeSpec' is not supported by this version of TensorFlow."
        ),
    )


@pytest.mark.parametrize(
    ("stack", "class_name", "generation", "resolution"),
    [
        ("tf2.4.1", ".AffineScalar", "as_composite", "replacement"),
        ("tf2.4.1", "tanh_bijector_stable.Tanh", "as_composite", "stand-in"),
        ("tf2.4.1", "bijectors.tanh.Tanh", "as_composite", "today's TFP"),
        ("tf2.4.1", "_GeneratedCTTypeSpec", "0.12 auto-composite", "raw parameters"),
        ("tf2.8.4", "independent.Independent", "0.13+ auto-composite", "today's TFP"),
        ("tf2.8.4", "tfp.util.TransformedVariable", "deferred tensor", "today's TFP"),
        ("tf2.8.4", "__main__.Homemade", "0.13+ auto-composite", "your program's"),
        ("tf2.8.4", "homemade.Pair", "extension type", "your program's"),
        ("tf2.8.4", "homemade.BoxSpec", "unknown", "your program's"),
        ("tf2.13.1", ".TransformedDistribution", "0.13+ auto-composite", "today's TFP"),
        ("tf2.13.1", "tf.linalg.LinearOperatorDiag", "linear operator", "TensorFlow's"),
    ],
)
def test_generation_and_supplier(stack, class_name, generation, resolution):
    description = described(stack, class_name)
    assert description.generation.endswith(generation)
    assert description.resolution.startswith(resolution)


def test_describing_imports_no_tensorflow():
    code = "import sys, policyport.savedmodel.type_specs.resolution\n"
    code += "sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def todays_class(name):
    namespaces = (tfd, tfb, experimental.distributions)
    return next((getattr(space, name) for space in namespaces if hasattr(space, name)), None)


def test_tables_agree_with_todays_tfp():
    assert not any(map(todays_class, releases.REMOVED_CLASSES))
    for name, dropped in releases.DROPPED_ARGUMENTS.items():
        accepted = inspect.signature(todays_class(name).__init__).parameters
        assert set(dropped).isdisjoint(accepted), name


def test_every_class_in_the_tables_is_supplied():
    assert all(hasattr(retired, name) for name in releases.REMOVED_CLASSES.values())
    assert all(hasattr(stand_ins, name) for name in releases.AGENTS_CLASSES)
