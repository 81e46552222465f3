# SPDX-License-Identifier: MIT
"""Closing the library's handles. The library alone decides when memory can go."""

from __future__ import annotations

import contextlib
import weakref
from typing import Generic, TypeVar

from ._errors import Error
from ._native import Handle

_Self = TypeVar("_Self", bound="Resource")


class Members(Generic[_Self]):
    """Objects that are not kept alive. A WeakSet's callbacks could swallow Ctrl-C."""

    def __init__(self) -> None:
        self._members: dict[int, weakref.ref[_Self]] = {}
        self._sweep_at = 64

    def add(self, member: _Self) -> None:
        self._members[id(member)] = weakref.ref(member)
        if len(self._members) > self._sweep_at:
            for key, each in list(self._members.items()):
                if each() is None and self._members.get(key) is each:
                    self._members.pop(key, None)
            self._sweep_at = 2 * len(self._members) + 64

    def alive(self) -> list[_Self]:
        return [member for each in list(self._members.values()) if (member := each()) is not None]


class Resource:
    """Is closed by `with`, by close(), with what it was made from, or when it is collected."""

    def __init__(self, handle: Handle, *parents: Resource) -> None:
        self._handle = handle
        self._parents = parents
        self._children: Members[Resource] = Members()
        for parent in parents:
            parent._children.add(self)

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def _captures(self) -> bool:
        return False

    def _finish(self) -> None:
        """Let work that is under way come to its end, before a close in good order."""
        with contextlib.ExitStack() as steps:
            for child in self._children.alive():
                steps.callback(child._finish)

    def _release(self) -> None:
        with contextlib.ExitStack() as steps:
            steps.callback(self._handle.close)
            for child in self._children.alive():
                steps.callback(child._release)

    def close(self) -> None:
        """Stop all DMA that depends on this, after any playback has sent what it was given.

        Memory stays while a frame or a device can use it.
        """
        try:
            self._finish()
        finally:
            self._release()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *details: object) -> None:
        if not details or details[1] is None:
            self.close()
            return
        try:
            self._release()
        except Error:
            # Ctrl-C and sys.exit() must go on. Code that handles an error may reuse the array.
            if isinstance(details[1], Exception):
                raise

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        """In a thread, since a playback may take long to finish."""
        import asyncio

        await asyncio.to_thread(self.__exit__, *details)

    def __reduce__(self) -> str:
        raise TypeError(
            f"a peerdma.{type(self).__name__} belongs to this process, and cannot be pickled or "
            "copied; open the device in the process that uses it"
        )
