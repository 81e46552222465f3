# SPDX-License-Identifier: MIT
"""The end of a playback: what was sent goes out, or its loss is reported."""

from __future__ import annotations

import errno
import time

from . import _native
from ._errors import Error, Timeout, warn

# A close gives up on a sink that has taken nothing for so long.
_SILENCE_SECONDS = 10
_SLICE_MILLISECONDS = 100


class Outbox:
    """A playback's books. It does not refer to its stream, so it can act when that is collected."""

    def __init__(self, handle: _native.Handle, ring: _native.Ring) -> None:
        self._handle, self._ring = handle, ring
        self._looped = self._excused = 0
        self.is_running = False

    def count_loop(self, frames: int) -> None:
        self._looped += frames

    def _progress(self) -> tuple[int, ...]:
        return _native.stream_stats(self._handle)[0]

    def _unsent(self) -> int:
        return self._ring.sent + self._looped - self._progress()[0] - self._excused

    def excuse(self) -> None:
        """The program knows of what has not gone out so far."""
        self._excused += self._unsent()

    def finish(self) -> None:
        """Wait for as long as data moves."""
        if self._handle.closed or not self.is_running or self._unsent() <= 0:
            return
        seen, since = self._progress(), time.monotonic()
        try:
            while _native.stream_drain(self._handle, _SLICE_MILLISECONDS) is None:
                if self._progress() != seen:
                    seen, since = self._progress(), time.monotonic()
                elif time.monotonic() - since > _SILENCE_SECONDS:
                    raise Timeout(
                        errno.ETIMEDOUT,
                        f"nothing has gone out for {_SILENCE_SECONDS} s; check the sink, or call "
                        "drain() or cancel() before the close",
                    )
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

    def abandon(self) -> None:
        """For a stream that nobody closed."""
        try:
            if not self._handle.closed:
                self.finish()
                self.report()
        except Error as error:
            # A forked child has only a copy of the books.
            if error.errno != errno.EPERM:
                warn(str(error.strerror))
