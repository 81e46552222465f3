# SPDX-License-Identifier: MIT
"""The end of a playback: what was sent goes out, or its loss is reported."""

from __future__ import annotations

import contextlib
import errno
import sys
import time

from . import _native
from ._errors import Error, Timeout, warn
from ._stats import read_stats

# A close gives up on a sink that has taken nothing for so long.
SILENCE_SECONDS = 10
_SLICE_MILLISECONDS = 100


class Outbox:
    """A playback's books. It does not refer to its stream, so it can act when that is collected."""

    def __init__(self, handle: _native.Handle, ring: _native.Ring) -> None:
        self._handle, self._ring = handle, ring
        self._excused = 0
        self.is_running = False

    def _unsent(self) -> int:
        # A forked child has no books, and has sent nothing.
        with contextlib.suppress(Error):
            stats = read_stats(self._handle)
            return stats.deferred + stats.queued + stats.lost - self._excused
        return 0

    def excuse(self) -> None:
        """The program knows of what has not gone out so far."""
        self._excused += self._unsent()

    def _drain(self) -> None:
        seen, since = read_stats(self._handle), time.monotonic()
        while _native.stream_drain(self._handle, _SLICE_MILLISECONDS) is None:
            stats = read_stats(self._handle)
            if stats != seen:
                seen, since = stats, time.monotonic()
            elif time.monotonic() - since > SILENCE_SECONDS:
                raise Timeout(
                    errno.ETIMEDOUT,
                    f"nothing has gone out for {SILENCE_SECONDS} s; check the sink, or call "
                    "drain() or cancel() before the close",
                )

    def finish(self) -> None:
        """Take no more frames, and wait for as long as data moves."""
        self._ring.close()
        while self._ring.sending:
            time.sleep(0.001)
        if self._handle.closed or not self.is_running or self._unsent() <= 0:
            return
        try:
            self._drain()
        except Error as error:
            message = f"{self._unsent()} of the playback's frames did not go out: {error.strerror}"
            self.excuse()
            raise type(error)(error.errno, message) from None

    def report(self) -> None:
        """For a playback that has stopped for good."""
        unsent = self._unsent()
        self.excuse()
        if unsent > 0:
            warn(f"the playback ended with {unsent} of its frames not sent; drain() or cancel() it")

    def abandon(self, at_exit: bool = False) -> None:
        """For a stream that nobody closed. As in `with`, an exception cuts it short."""
        try:
            if not (at_exit and hasattr(sys, "last_value")):
                self.finish()
        except Error as error:
            warn(str(error.strerror))
        if not self._handle.closed:
            self.report()
