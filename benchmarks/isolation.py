"""Runs a suite in a fresh process, so that neither its imports nor a crash reach the others."""

import importlib
import multiprocessing
import os
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

from benchmarks import workspace
from benchmarks.processes import FOR_TF_AGENTS
from benchmarks.results import Failure, Row, Table


def run_suite(name: str, quick: bool) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_rows, args=(name, quick, sender))
    process.start()
    sender.close()
    with suppress(EOFError):
        while True:
            yield receiver.recv()
    process.join()
    if process.exitcode:
        failure = Failure(f"it stopped with status {process.exitcode}")
        yield Row(Table("Unfinished suites", "s"), name, failure)


def _send_rows(name: str, quick: bool, sender: Connection) -> None:
    with workspace.LOG.open("a") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    os.environ.update(FOR_TF_AGENTS)
    for row in importlib.import_module(f"benchmarks.suites.{name}").run(quick):
        sender.send(row)
