"""Policies in Rego. regopy runs them in a child process, since some input crashes it."""

import atexit
import base64
import contextlib
import json
import math
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from tflo.adapters.documents import Dialect
from tflo.adapters.record_errors import VerdictError
from tflo.extras import require

require("regopy", "rego")

_STEP = r'\.[A-Za-z_]\w*|\["[^"\\]*"\]'
_INPUTS = re.compile(rf"\binput\b({_STEP})?")
_PATH = rf"\binput(?:{_STEP})*({_STEP})"
_NULL_TESTS = re.compile(rf"{_PATH}\s*[!=]?=\s*null\b|(?:\bnull\s*[!=]?=|\bis_null\()\s*{_PATH}")


def _number(value: float) -> float:
    """Convert a whole float to an int, since pandas turns ints into floats beside a null."""
    if type(value) is int:
        return value
    if value.is_integer() and abs(value) <= 2**53:
        return int(value)
    # JSON has no infinity, and regopy cannot read the very ends of a float's range.
    return math.copysign(min(max(abs(value), 1e-307), 1e308), value)


_DIALECT = Dialect(_number, str, lambda value: base64.b64encode(value).decode(), int, int)


def _name(step: str) -> str:
    return step[1:] if step[0] == "." else step[2:-2]


class RegoProgram:
    """A parsed module and query. `reads` lists their fields, or is None if they read any field."""

    def __init__(self, source: str, query: str) -> None:
        text = f"{source}\n{query}"
        steps = _INPUTS.findall(text)
        self.reads = tuple(sorted(set(map(_name, steps)))) if all(steps) else None
        # regopy holds that null > 0. So a null is left out, and undefined, unless it is asked for.
        tested = [_name(before or after) for before, after in _NULL_TESTS.findall(text)]
        mentions = re.findall(r"\b(?:is_)?null\b", re.sub(r"(?m)^\s*#.*", "", text))
        self._nullable = set(tested) if len(tested) >= len(mentions) else None
        self._policy = json.dumps([source, query]).encode()
        _child.ask(self._policy, b"")

    def decide(self, record: Any) -> object:
        """Evaluate the query for a record."""
        document = self._without_nulls(_DIALECT.document(record, self.reads))
        try:
            # regopy compares text as it is spelled, so nothing is escaped that need not be.
            line = json.dumps(document, ensure_ascii=False).encode()
        except (TypeError, ValueError) as reason:
            raise VerdictError(f"the record is not JSON: {reason}.") from None
        return _child.ask(self._policy, line)

    def _without_nulls(self, value: Any) -> Any:
        if type(value) is list:
            return list(map(self._without_nulls, value))
        if type(value) is not dict or self._nullable is None:
            return value
        return {
            name: self._without_nulls(part)
            for name, part in value.items()
            if part is not None or name in self._nullable
        }


class _RegoProcess:
    """The one process that runs every policy. It keeps no state, so a new one can take over."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Drop the process and the lock. After a fork, they belong to the parent."""
        self._lock = threading.Lock()
        self._process: Any = None

    def ask(self, policy: bytes, document: bytes) -> object:
        """Evaluate a policy for a document or, if the document is empty, only check the policy."""
        with self._lock:
            try:
                reply = self._exchange(b"%b\n%b\n" % (policy, document))
            except BaseException:
                self.stop()  # Its answer would be taken for the next record's.
                raise
        failure, answer = json.loads(reply)
        if failure:
            raise VerdictError(failure)
        return answer

    def _exchange(self, request: bytes) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("rego_child.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(request)
            self._process.stdin.flush()
        reply: bytes = self._process.stdout.readline()
        if not reply.endswith(b"\n"):
            raise VerdictError(f"it crashed regopy, whose exit status was {self._process.wait()}.")
        return reply

    def stop(self) -> None:
        """End the process, if there is one."""
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


_child = _RegoProcess()
atexit.register(_child.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_child.forget)
