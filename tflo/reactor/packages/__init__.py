"""Packages: archives of reactor code that a running server loads, upgrades and unloads."""

from tflo.reactor.errors import PackageError
from tflo.reactor.packages.archives import pack
from tflo.reactor.packages.watcher import Watcher, watch

__all__ = ["PackageError", "Watcher", "pack", "watch"]
