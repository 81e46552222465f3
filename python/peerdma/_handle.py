# SPDX-License-Identifier: MIT
"""Closing the library's handles. The library alone decides when memory can go."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import TypeVar

from ._errors import Error
from ._native import check

_Self = TypeVar("_Self", bound="Resource")


class Resource:
    """Is closed by `with`, by close(), with what it was made from, or when it is collected."""

    def __init__(self, handle: int, release: Callable[[int], int], *parents: Resource) -> None:
        self._handle, self._release = handle, release
        self._parents = parents
        self._children: weakref.WeakSet[Resource] = weakref.WeakSet()
        for parent in parents:
            parent._children.add(self)
        self._finalizer = weakref.finalize(self, release, handle)
        # Other exit handlers may still use a tensor.
        self._finalizer.atexit = False

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def _open(self) -> int:
        if self.closed:
            raise ValueError("this peerdma object is closed")
        return self._handle

    def _close_handle(self) -> None:
        """A second release says whether a device can still reach the memory."""
        self._finalizer.detach()
        check(self._release(self._handle))

    def close(self) -> None:
        """Stop all DMA that depends on this. Memory stays while a frame or a device can use it."""
        with contextlib.ExitStack() as steps:
            steps.callback(self._close_handle)
            for child in list(self._children):
                steps.callback(child.close)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *details: object) -> None:
        try:
            self.close()
        except Error:
            # Ctrl-C and sys.exit() must go on. Code that handles an error may reuse the array.
            if not details or isinstance(details[1], (Exception, type(None))):
                raise
