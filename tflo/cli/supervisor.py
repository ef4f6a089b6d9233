"""Keeps a number of worker processes running, and lets each one stop cleanly."""

import asyncio
import logging
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from tflo.cli.errors import CommandError
from tflo.cli.loading import start_logging
from tflo.errors import TfloError

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_THREAD_SECONDS = 1.0
log = logging.getLogger("tflo")


def _child(work: Callable[[], None], report: Callable[[str], None], lifeline: Connection) -> None:
    def stop_with_supervisor() -> None:
        multiprocessing.connection.wait([lifeline])
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_with_supervisor, daemon=True).start()
    start_logging()
    try:
        work()
    except (CommandError, TfloError, ModuleNotFoundError) as error:
        report(str(error))


def supervise(work: Callable[[], None], count: int) -> None:
    """Replace each worker that dies, until a signal comes or a worker finds that it cannot start.

    A worker stops when its lifeline closes: a pipe whose other end only this process holds. That
    also works if this process is killed, and on Windows, where `terminate` gives no time to finish.
    """
    context = multiprocessing.get_context("spawn")
    errors, report = context.Pipe(duplex=False)
    lifeline, own_end = context.Pipe(duplex=False)
    signals: list[int] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, _: signals.append(number))
    workers: list[BaseProcess] = []
    try:
        while not signals:
            for worker in [worker for worker in workers if worker.exitcode is not None]:
                log.warning("A worker ended with status %s, and is replaced.", worker.exitcode)
                workers.remove(worker)
            while len(workers) < count:
                workers.append(context.Process(target=_child, args=(work, report.send, lifeline)))
                workers[-1].start()
            if errors.poll(0.5):
                raise CommandError(errors.recv())
    finally:
        own_end.close()
        for worker in workers:
            worker.join()


def stop_event() -> asyncio.Event:
    """An event of the running loop, which SIGTERM or Ctrl-C sets."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop.set)

    for number in _STOP_SIGNALS:
        try:
            loop.add_signal_handler(number, stop.set)
        except NotImplementedError:  # The event loops of Windows lack it.
            signal.signal(number, on_signal)
    return stop


def exit_if_calls_remain() -> None:
    """End the process now if a call has outlived its grace, since Python would wait for it."""
    deadline = time.monotonic() + _THREAD_SECONDS
    for thread in threading.enumerate():
        if thread.name.startswith("tflo-"):
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                log.warning("A call did not finish in time. Its message will be delivered again.")
                sys.stdout.flush()
                os._exit(0)
