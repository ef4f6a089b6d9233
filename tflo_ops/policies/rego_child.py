"""The program that runs Rego policies.

It reads two lines of JSON, `[source, query]` and the input, and writes `[failure, answer]`.
"""

import functools
import json
import os
import re
import signal
import sys
import threading
from typing import Any, BinaryIO

_STACK = 256 * 2**20
"""regopy's regular expressions recurse for each character of the text."""


@functools.lru_cache(maxsize=256)
def _built(policy: bytes) -> tuple[Any, Any]:
    import regopy

    source, query = json.loads(policy)
    interpreter = regopy.Interpreter()
    interpreter.log_level = regopy.LogLevel.NONE
    interpreter.strict_built_in_errors = True
    interpreter.add_module("policy.rego", source)
    bundle = interpreter.build(query)
    if not bundle.ok():
        raise ValueError(_messages(bundle.node()) or "it does not compile")
    return interpreter, bundle


def _messages(node: Any) -> str:
    from regopy import rego_shared

    if node.kind == rego_shared.NodeKind.ErrorMessage:
        return str(rego_shared.rego_node_value(node._impl))  # `Node.value` refuses this kind.
    if node.kind not in (rego_shared.NodeKind.ErrorSeq, rego_shared.NodeKind.Error):
        return ""
    return "; ".join(filter(None, (_messages(node.at(n)) for n in range(len(node)))))


def _answer(policy: bytes, document: bytes) -> object:
    interpreter, bundle = _built(policy)
    if not document:
        return None
    interpreter.set_input_term(document.decode())
    output = interpreter.query_bundle(bundle)
    if not output.ok():
        raise ValueError(_messages(output.node()) or "regopy gave no reason")
    values = [value for result in output.results for value in result.expressions]
    # `x := data.p.allow` is true as a query even where x is false.
    values += [result.bindings for result in output.results if result.bindings]
    return next((value for value in values if value is not True), bool(values))


def _reason(error: Exception) -> str:
    """The messages in a tree of errors, which regopy may have mistaken for JSON."""
    text = getattr(error, "doc", str(error))
    found = re.finditer(r"\(errormsg (\d+):", text)
    return "; ".join(dict.fromkeys(text[m.end() :][: int(m[1])] for m in found)) or text[:200]


def _serve(replies: BinaryIO) -> None:
    requests = sys.stdin.buffer
    while policy := requests.readline():
        reply: tuple[str | None, object]
        try:
            reply = None, _answer(policy, requests.readline().strip())
        except Exception as error:
            reply = f"{_reason(error)}.", None
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A policy may print.
    threading.stack_size(_STACK)
    threading.Thread(target=_serve, args=[pipe]).start()
