"""Rewrites the text of numba's LLVM IR, which llvmlite cannot edit in any other form."""

import re

from numba.core import serialize

_FUNCTION = re.compile(
    r"^define internal i32 @(?P<name>[\w.]+)\(ptr [^,]*%retptr, ptr [^,]*%excinfo(?P<rest>.*)\)"
    r".*\{\n(?P<code>(?:.*\n)*?)\}$",
    re.MULTILINE,
)
_WITHOUT_RESULT = """
define internal i32 @{name}.body(ptr %retptr, ptr %excinfo{rest}) alwaysinline {{
{code}}}
define internal i32 @{name}.by_value({parameters}) {{
  %place = alloca ptr
  %status = call i32 @{name}.body(ptr %place, ptr poison{rest})
  ret i32 %status
}}
define internal i32 @{name}(ptr %retptr, ptr %excinfo{rest}) alwaysinline {{
  %status = call i32 @{name}.by_value({parameters})
  ret i32 %status
}}"""
_WITH_RESULT = """
define internal i32 @{name}.body(ptr %retptr, ptr %excinfo{rest}) alwaysinline {{
{code}}}
define internal {{ i32, {kind} }} @{name}.by_value({parameters}) {{
  %place = alloca {kind}
  %status = call i32 @{name}.body(ptr %place, ptr poison{rest})
  %value = load {kind}, ptr %place
  %half = insertvalue {{ i32, {kind} }} poison, i32 %status, 0
  %pair = insertvalue {{ i32, {kind} }} %half, {kind} %value, 1
  ret {{ i32, {kind} }} %pair
}}
define internal i32 @{name}(ptr %retptr, ptr %excinfo{rest}) alwaysinline {{
  %pair = call {{ i32, {kind} }} @{name}.by_value({parameters})
  %status = extractvalue {{ i32, {kind} }} %pair, 0
  %value = extractvalue {{ i32, {kind} }} %pair, 1
  store {kind} %value, ptr %retptr
  ret i32 %status
}}"""
_IS_NONE = re.compile(r"(= icmp eq i32 (\S+), 0\n +\S+ = )icmp eq i32 \2, -2(?=\n.* \2, -1\n)")
"""numba's test, after each call, for the status with which an optional result is None."""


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


def _by_value(found: re.Match[str]) -> str:
    parts = found.groupdict() | {"parameters": found["rest"].removeprefix(",")}
    stores = re.findall(r"store (.*) (\S+), ptr %retptr,", found["code"])
    if all(store == ("ptr", "null") for store in stores):
        return _WITHOUT_RESULT.format(**parts)
    kind, *others = {kind for kind, _ in stores}
    # A constant struct has spaces in it, so its type is not found.
    is_unknown = others or any(value[-1] in "]}" for _, value in stores)
    return found[0] if is_unknown else _WITH_RESULT.format(kind=kind, **parts)


def with_results_by_value(text: str) -> str:
    """IR whose functions return their status and their result together.

    numba passes a result through memory, for which a caller needs a stack frame. Each function
    gets two wrappers, and LLVM inlines all but the one that returns a pair. It then drops each
    half that is constant or unused.
    """
    if "ret i32 -2\n" not in text:
        text = _IS_NONE.sub(r"\1or i1 false, false", text)
    return _FUNCTION.sub(_by_value, text)


def marked_for_size(text: str) -> str:
    """IR with the exports marked, and in which LLVM inlines only what makes the code smaller."""
    text = re.sub(r"(?m)^(attributes .*?)\b(alwaysinline|noinline)\b", r"\1nounwind", text)
    text = re.sub(
        r"(?m)^(define .*\))( #\d+)?", r"\1\2 minsize optsize null_pointer_is_valid", text
    )
    text = re.sub(r"(define double @export_(\w+)\(.*) {", r'\1 "wasm-export-name"="\2" {', text)
    # An offset becomes part of a load or store instruction only if adding it cannot wrap around.
    return re.sub(r"= getelementptr (?!inbounds)", "= getelementptr inbounds ", text)
