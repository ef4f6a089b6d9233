"""Finds a function's syntax tree, and spells it as text that no Python or formatter changes."""

import ast
import functools
import linecache
import math
import types
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED = {"annotation", "ctx", "kind", "returns", "simple", "type_comment", "type_params"}
_LONGEST_STATEMENT = 200


def definition_of(function: types.FunctionType) -> Definition | None:
    """The function's node in its source, if that can be found. Callers must not change it."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    tree = _parse("".join(lines)) or _statement(lines, code)
    found = [node for node in _definitions(tree).get(code.co_firstlineno, []) if _fits(node, code)]
    if len(found) <= 1:
        return found[0] if found else None
    # Outer lambdas are listed first, and their bodies also cover the inner ones' instructions.
    best = max(reversed(found), key=lambda node: _covered(node, code))
    return best if _covered(best, code) else None


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def _statement(lines: list[str], code: types.CodeType) -> ast.Module | None:
    """The statement that starts on the code's first line, in a file that is not all Python."""
    first = code.co_firstlineno - 1
    if not 0 <= first < len(lines):
        return None
    last = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    head = "\n" * (first - 1) + "if 1:\n" if lines[first][:1].isspace() else "\n" * first
    ends = range(max(last, first + 1), min(last + _LONGEST_STATEMENT, len(lines)) + 1)
    return next(filter(None, (_parse(head + "".join(lines[first:end])) for end in ends)), None)


@functools.lru_cache(maxsize=16)
def _definitions(tree: ast.Module | None) -> dict[int, list[Definition]]:
    """The functions in a tree, by the line on which their code starts."""
    by_line: dict[int, list[Definition]] = {}
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, Definition):
            start = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            by_line.setdefault(start, []).append(node)
    return by_line


def _fits(node: Definition, code: types.CodeType) -> bool:
    names = [a.arg for a in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
    given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    # A private name is mangled in the code, so only its end is compared.
    return (
        getattr(node, "name", "<lambda>") == code.co_name
        and len(names) == len(given)
        and all(map(str.endswith, given, names))
    )


def _covered(node: Definition, code: types.CodeType) -> int:
    """How many of the code's instructions come from the node's body."""
    first, last = body_of(node)[0], body_of(node)[-1]
    start, end = (first.lineno, first.col_offset), (last.end_lineno, last.end_col_offset)
    return sum(
        start <= (line, column) < (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if None not in (line, end_line, column, end_column)
    )


def body_of(node: Definition) -> list[Any]:
    """A function's statements, or a lambda's expression as one."""
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body


def only_written(node: Definition) -> set[ast.AST]:
    """The expressions that a function writes to, such as `log` and `log.info` in `log.info(x)`.

    They are assignment targets, and callees and context managers whose result is not used.
    """
    found: set[ast.AST] = set()
    for part in ast.walk(node):  # It gives a parent before its children.
        match part:
            case ast.Expr(value=ast.Call() as target) | ast.AugAssign(target=target):
                found.add(target)
            case ast.withitem(context_expr=target, optional_vars=None):
                found.add(target)
            case ast.Assign(targets=targets) | ast.Delete(targets=targets):
                found.update(targets)
            case ast.Attribute(value=target) | ast.Subscript(value=target) | ast.Call(func=target):
                if part in found:
                    found.add(target)
    return found


def lookup_keys(node: Definition) -> dict[ast.AST, ast.AST]:
    """Maps each `a` in `a[key]`, `a.get(key)`, `a(key)` or `key in a` to its key."""
    keys: dict[ast.AST, ast.AST] = {}
    for part in ast.walk(node):
        match part:
            case (
                ast.Subscript(value=table, slice=key)
                | ast.Call(func=ast.Attribute(value=table, attr="get") | table, args=[key, *_])
                | ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[table])
            ):
                keys[table] = key
    return keys


def lookup_depths(node: Definition) -> dict[ast.AST, float]:
    """Maps each table to how many of its levels are only looked up in: 2 for `a` in `a[i][j]`.

    Nothing within `a` is seen by `key in a` or `len(a)`, so there the depth is infinite.
    """
    depths: dict[ast.AST, float] = {}
    for part in ast.walk(node):  # It gives an expression before its parts.
        match part:
            case ast.Subscript(value=table) | ast.Call(func=ast.Attribute(value=table, attr="get")):
                depths[table] = depths.get(part, 0) + 1
            case (
                ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[table])
                | ast.Call(func=ast.Name(id="len"), args=[table])
            ):
                depths[table] = math.inf
    return depths


def reaches_any_global(node: ast.AST) -> bool:
    """Whether a node calls `globals`, or `eval` or `exec` without a namespace of its own."""
    match node:
        case ast.Call(func=ast.Name(id="globals" | "eval" | "exec"), args=[] | [_], keywords=[]):
            return True
    return False


def literal(value: object) -> str:
    """A constant as text. `repr` depends on the Unicode version, and refuses long ints."""
    return hex(value) if type(value) is int and abs(value) > 2**64 else ascii(value)


def spell(node: Any, replace: Callable[[ast.AST], str | None]) -> str:
    """A tree as text, less docstrings and annotations. `replace` may give the text of any node."""
    if isinstance(node, list):
        parts = [spell(item, replace) for item in node if not _does_nothing(item)]
        return f"[{','.join(parts)}]"
    if not isinstance(node, ast.AST):
        return literal(node)
    if (text := replace(node)) is not None:
        return text
    if isinstance(node, ast.Constant):
        return literal(node.value)
    if isinstance(node, ast.AnnAssign) and node.value:
        node = ast.Assign([node.target], node.value)
    elif isinstance(node, ast.JoinedStr):
        node = ast.JoinedStr(_merged(node.values))
    # Empty fields are left out, since new versions of Python add some.
    fields = [
        f"{name}={text}"
        for name in sorted(set(node._fields) - _IGNORED)
        if (text := spell(field := getattr(node, name, None), replace)) != "[]"
        and field is not None
    ]
    return f"{type(node).__name__}({','.join(fields)})"


def _does_nothing(node: object) -> bool:
    match node:
        case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
            return True
    return False


def _merged(parts: list[ast.expr]) -> list[ast.expr]:
    """An f-string's parts, whose plain text each version of the parser splits differently."""
    merged: list[ast.expr] = []
    for part in parts:
        match merged[-1:], part:
            case _, ast.Constant(value=""):
                pass
            case [ast.Constant(value=str(before))], ast.Constant(value=str(text)):
                merged[-1] = ast.Constant(before + text)
            case _:
                merged.append(part)
    return merged
