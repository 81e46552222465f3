# SPDX-License-Identifier: MIT
"""Waiting: in slices, so that Ctrl-C is seen, and never in silence for what cannot come."""

from __future__ import annotations

import errno
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from ._errors import Error, Timeout, warn

_T = TypeVar("_T")

# A signal can go to another thread, or come just before the wait.
_SLICE_SECONDS = 0.1
_PATIENCE_SECONDS = 2
# For what has no descriptor.
_POLL_SECONDS = 0.001


def _is_alone() -> bool:
    """Whether nothing but this thread can change things. JAX drops arrays on threads of its own."""
    return threading.active_count() == 1 and "jax" not in sys.modules


class Wait:
    """One wait.

    `obstacle` says why it cannot end unless the program acts, and `hint` what holds it up if that
    may pass by itself. Each gives None if there is nothing to say.
    """

    def __init__(
        self,
        timeout: float | None,
        missing: str,
        advice: str,
        obstacle: Callable[[], str | None] = lambda: None,
        hint: Callable[[], str | None] = lambda: None,
    ) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be None, or 0 or more, not {timeout}")
        self._timeout = math.inf if timeout is None else timeout
        self._missing, self._advice, self._obstacle, self._hint = missing, advice, obstacle, hint
        self._began = self._clear_at = time.monotonic()
        self._has_warned = False

    def _slice(self) -> float:
        return max(0, min(self._began + self._timeout - time.monotonic(), _SLICE_SECONDS))

    def _check(self, may_raise: bool) -> None:
        now, obstacle = time.monotonic(), self._obstacle()
        reason = obstacle or self._hint()
        if now >= self._began + self._timeout:
            message = f"{self._missing} within {self._timeout} s; {reason or self._advice}"
            raise Timeout(errno.ETIMEDOUT, message)
        if reason is None:
            self._clear_at = now
        elif now - self._clear_at >= _PATIENCE_SECONDS and not self._has_warned:
            if obstacle and may_raise and math.isinf(self._timeout) and _is_alone():
                raise Error(errno.EDEADLK, f"this would wait for ever: {obstacle}")
            self._has_warned = True
            warn(f"peerdma is still waiting: {reason}")

    def until(self, attempt: Callable[[int], _T | None]) -> _T:
        """`attempt` waits for so many milliseconds, and gives None if nothing came."""
        while (result := attempt(math.ceil(self._slice() * 1000))) is None:
            self._check(may_raise=True)
        return result

    async def until_ready(
        self, attempt: Callable[[int], _T | None], fileno: Callable[[], int] | None
    ) -> _T:
        """Other tasks run first, and not afterwards, so that a cancellation loses nothing."""
        import asyncio

        await asyncio.sleep(0)
        while (result := attempt(0)) is None:
            self._check(may_raise=False)
            await (_readable(fileno(), self._slice()) if fileno else asyncio.sleep(_POLL_SECONDS))
        return result


async def _readable(descriptor: int, seconds: float) -> None:
    """A duplicate is watched, since a close may take the original, and other tasks may want it."""
    import asyncio

    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    timer, own = loop.call_later(seconds, ready.set), os.dup(descriptor)
    try:
        loop.add_reader(own, ready.set)
        await ready.wait()
    finally:
        timer.cancel()
        loop.remove_reader(own)
        os.close(own)
