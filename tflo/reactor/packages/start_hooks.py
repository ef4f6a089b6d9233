"""Calls a package's `on_start`, and keeps track of the subscriptions that it makes."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tflo.reactor.errors import PackageError
from tflo.reactor.runtime.runtime import Runtime
from tflo.service.signals import pass_on_cancellation

MOST_SECONDS = 60.0
"""An `on_start` that never returned would hold up every later change to the packages."""
_Subscriptions = dict[tuple[str, str], Any]


def _subscriptions(runtime: Runtime) -> _Subscriptions:
    return {
        (reactor, name): subscription
        for reactor, handle in runtime.reactors.items()
        for name, subscription in handle.running.subscriptions.items()
    }


class StartHooks:
    """The `on_start` functions of one version of a package.

    A subscription outlives an upgrade of its reactor, so one that the next version does not make
    again must be ended, or the old code would go on being called.
    """

    def __init__(self, functions: Sequence[Callable[[Runtime], Any]]) -> None:
        self._functions = functions
        self._made: dict[tuple[str, str], Callable[[Any], Any]] = {}
        """By reactor and name, the function of each subscription that they have made."""

    async def run(self, runtime: Runtime) -> None:
        """Call the functions, sync or async. Whatever they raise becomes a `PackageError`."""
        before, limit = _subscriptions(runtime), asyncio.timeout(MOST_SECONDS)
        try:
            async with limit:
                for function in self._functions:
                    if inspect.isawaitable(started := function(runtime)):
                        await started
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            pass_on_cancellation(error)
            what = f"raised {type(error).__name__}: {error}"
            what = f"did not return within {MOST_SECONDS:g} s." if limit.expired() else what
            raise PackageError(f"Its on_start {what}") from error
        finally:
            after = _subscriptions(runtime).items()
            self._made = {at: one.function for at, one in after if before.get(at) is not one}

    def unsubscribe(self, runtime: Runtime, but_for: "StartHooks | None" = None) -> None:
        """End the subscriptions that were made, unless another version makes them too."""
        for (reactor, name), subscription in _subscriptions(runtime).items():
            is_own = self._made.get((reactor, name)) is subscription.function
            if is_own and not (but_for and (reactor, name) in but_for._made):
                runtime.reactor(reactor).running.retire(name)

    def resubscribe(self, runtime: Runtime) -> None:
        """Make the subscriptions again, each from its saved position."""
        for (reactor, name), function in self._made.items():
            if reactor in runtime.reactors:
                runtime.reactor(reactor).subscribe(name, function)
