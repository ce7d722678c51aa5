import pytest
import tensorflow as tf

from policyport.loading.scope import spare_gpu_memory


@pytest.fixture
def growth(monkeypatch):
    """Two pretended GPUs, and their memory-growth settings."""
    settings = {"first": None, "second": None}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _kind: list(settings))
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", settings.get)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", settings.__setitem__)
    return settings


def test_gpus_take_memory_as_needed(growth):
    spare_gpu_memory()
    assert growth == {"first": True, "second": True}


def test_the_programs_own_choice_stands(growth):
    growth.update(first=False, second=False)
    spare_gpu_memory()
    assert growth == {"first": False, "second": False}
