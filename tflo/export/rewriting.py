"""Rewrites the text of numba's LLVM IR, which llvmlite cannot edit in any other form."""

import re

from numba.core import serialize


def _error_text(found: re.Match[str]) -> str:
    """Replace numba's pickle of an exception, which this process has made, by its text."""
    pickled = re.sub(
        r"\\(\\|..)", lambda code: code[1] if code[1] == "\\" else chr(int(code[1], 16)), found[2]
    )
    kind, arguments, _ = serialize.loads(pickled.encode("latin-1"))
    text = f"{kind.__name__}: {' '.join(map(str, arguments))}\0".encode()
    return f'{found[1]} [{len(text)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in text) + '"'


def with_plain_errors(text: str) -> str:
    """IR whose exceptions are text, and go in one variable instead of from callee to caller."""
    text = re.sub(
        r'(?m)^(@\S*\.const\.pickledata\S* = \w+ constant) \[\d+ x i8\] c"(.*)"',
        lambda found: found[0] if ".sha1" in found[1] else _error_text(found),
        text,
    )
    text = re.sub(r"ptr @\S*\.const\.pickledata\S*\.sha1[^,]*", "ptr null", text)
    text = re.sub(r"store (ptr @\S+), ptr %excinfo,.*", r"store \1, ptr @exception", text)
    text = re.sub(r"store ptr \S+, ptr %excinfo[.\d]*,.*", "", text)
    text = re.sub(r"load ptr, ptr %excinfo[.\d]*,.*", "load ptr, ptr @exception", text)
    return text + "@exception = internal global ptr null\n"


def marked_for_size(text: str) -> str:
    """IR with the exports marked, and in which LLVM inlines only what makes the code smaller."""
    text = re.sub(r"(?m)^(attributes .*?)\b(alwaysinline|noinline)\b", r"\1nounwind", text)
    text = re.sub(
        r"(?m)^(define .*\))( #\d+)?", r"\1\2 minsize optsize null_pointer_is_valid", text
    )
    text = re.sub(r"(define double @export_(\w+)\(.*) {", r'\1 "wasm-export-name"="\2" {', text)
    # An offset becomes part of a load or store instruction only if adding it cannot wrap around.
    return re.sub(r"= getelementptr (?!inbounds)", "= getelementptr inbounds ", text)
