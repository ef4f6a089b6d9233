"""Tells the user's own code from library code, and gives library code a stable name."""

import functools
import sys
import sysconfig
from pathlib import PurePath
from typing import Any

import numpy as np

from tflo.serialization.stored_names import stored_module

OURS = ("tflo", "tflo_ops", "tflo_cep")


def wrapped_by(value: object) -> object:
    """The function inside a numba dispatcher, a cache or the like."""
    found = (getattr(value, name, None) for name in ("py_func", "__wrapped__", "pyfunc"))
    return next((inner for inner in found if callable(inner)), None)


def unwrapped(value: Any) -> object:
    """The function that a partial or a wrapper calls."""
    while isinstance(value, functools.partial):
        value = value.func
    return value if is_importable(value) else wrapped_by(value) or value


def package_of(module: str | None) -> str:
    """A module's top-level package."""
    return (module or "").partition(".")[0]


def is_library(module: str | None) -> bool:
    """Whether a module is tflo's, the standard library's or installed."""
    package = package_of(module)
    if package in OURS:
        return True
    if package == "__main__" or package not in sys.modules:
        return False
    path = getattr(sys.modules.get(module or "") or sys.modules[package], "__file__", None)
    if path is None:
        return package in sys.stdlib_module_names
    return _is_installed(path)


@functools.cache
def _is_installed(path: str) -> bool:
    file = PurePath(path)
    standard = (sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED"))
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts) or any(
        file.is_relative_to(folder) for folder in standard if folder
    )


def is_importable(value: Any) -> bool:
    """Whether a value's qualified name leads to it."""
    found = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in str(getattr(value, "__qualname__", "")).split("."):
        found = getattr(found, part, None)
    return found is not None and getattr(found, "__func__", found) is value


def public_name(module: str) -> str:
    """A module's name, less the private parts that move between versions."""
    return stored_module(module).removeprefix("_").partition("._")[0]


def name_of(value: Any) -> str:
    """The name that stands for a library's function or class in a fingerprint."""
    if isinstance(value, np.ufunc):
        return f"ufunc.{value.__name__}"
    module = getattr(getattr(value, "__objclass__", value), "__module__", None)
    return f"{public_name(module or 'builtins')}.{value.__qualname__}"
