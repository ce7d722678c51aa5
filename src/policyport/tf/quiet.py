"""Keeps TensorFlow's remarks about an old file off the user's terminal."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NOISY_LOGGERS = ("tensorflow", "absl")
_log = logging.getLogger("policyport")


@contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Demotes what TensorFlow logs on this thread to DEBUG records of the `policyport` logger."""
    thread = threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            _log.debug("TensorFlow: %s", record.getMessage())
        return record.thread != thread

    loggers = [logging.getLogger(name) for name in _NOISY_LOGGERS]
    for logger in loggers:
        logger.addFilter(keep)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(keep)
