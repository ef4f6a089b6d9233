"""Keeps a number of worker processes running, and lets each one end cleanly."""

import asyncio
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from tflo.cli.errors import CommandError
from tflo.cli.loading import start_logging
from tflo.errors import TfloError

_THREAD_SECONDS = 1.0
log = logging.getLogger("tflo")


def _child(work: Callable[[], None], report: Callable[[str], None]) -> None:
    start_logging()
    try:
        work()
    except (CommandError, TfloError, ModuleNotFoundError) as error:
        report(str(error))


def supervise(work: Callable[[], None], count: int) -> None:
    """Replace each worker that dies, until a signal comes or one finds that it cannot start."""
    context = multiprocessing.get_context("spawn")
    errors, report = context.Pipe(duplex=False)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    workers: list[BaseProcess] = []
    try:
        while not signals:
            for worker in [worker for worker in workers if worker.exitcode is not None]:
                log.warning("A worker ended with status %s, and is replaced.", worker.exitcode)
                workers.remove(worker)
            while len(workers) < count:
                workers.append(context.Process(target=_child, args=(work, report.send)))
                workers[-1].start()
            if errors.poll(0.5):
                raise CommandError(errors.recv())
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def on_parent_exit(callback: Callable[[], None]) -> None:
    """In a supervised worker, call back on the event loop if the supervisor is killed."""
    if parent := multiprocessing.parent_process():
        loop = asyncio.get_running_loop()

        def once() -> None:
            loop.remove_reader(parent.sentinel)
            callback()

        loop.add_reader(parent.sentinel, once)


def leave_threads() -> None:
    """End the process now if a call has outlived its grace, since Python would wait for it."""
    deadline = time.monotonic() + _THREAD_SECONDS
    for thread in threading.enumerate():
        if thread.name.startswith("tflo-"):
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                log.warning("A call did not finish in time. Its message will be delivered again.")
                sys.stdout.flush()
                os._exit(0)
