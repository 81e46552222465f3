# SPDX-License-Identifier: MIT
"""Recordings that are being written."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

from . import _native
from ._errors import Error, nanoseconds, unsigned, warn
from ._handle import Resource
from ._wait import Wait

_LOOK_SECONDS = 0.05


class RecorderStats(NamedTuple):
    """How far a recording is. `frames` are in the files, and open even after a kill."""

    frames: int
    bytes: int
    past: int
    pending: int
    missing: int
    missing_bytes: int
    ended: bool
    short_past: bool
    short_future: bool
    ffmpeg: str | None


class Recorder(Resource):
    """From Stream.record() or Stream.trigger(). It goes on even if the program does not keep it."""

    def __init__(self, handle: _native.Handle) -> None:
        super().__init__(handle)
        self._last: RecorderStats | None = None
        self._has_raised = self._is_stopped = False

    @property
    def stats(self) -> RecorderStats:
        """A closed recorder keeps its last figures."""
        if self._last is not None:
            return self._last
        numbers, command = _native.recorder_stats(self._handle)
        return RecorderStats(*numbers, os.fsdecode(command) if command else None)

    def stop(self) -> None:
        """Take no more frames. Those that it has are still written."""
        if not self.closed:
            _native.recorder_stop(self._handle)
        self._is_stopped = True

    def wait(self, timeout: float | None = None) -> RecorderStats:
        """Until it has ended, and is on the disk. Raises the error with which it has failed."""

        def hint() -> str | None:
            if self.stats.pending or self._is_stopped:
                return None
            return "the recording waits for frames; go on acquiring them, or stop() it"

        if not self.closed:
            wait = Wait(timeout, "the recording did not end", "check the disk", hint=hint)
            wait.until(self._attempt)
        return self.stats

    def _attempt(self, milliseconds: int) -> bool | None:
        try:
            return _native.recorder_wait(self._handle, milliseconds)
        except Error:
            self._has_raised = True
            raise

    def _finish(self) -> None:
        was_stopped = self._is_stopped
        self.stop()
        if not self._has_raised and self.wait().short_future and not was_stopped:
            warn("a recording was closed before it had all its frames or seconds")

    def _release(self) -> None:
        if self.closed:
            return
        try:
            self._finish()
        finally:
            with contextlib.suppress(Error):
                self._last = self.stats
            with contextlib.suppress(Error):
                self._handle.close()


class Recorders:
    """Those of one stream, until they have ended."""

    def __init__(self) -> None:
        self.open: list[Recorder] = []
        self._look_at = 0.0

    def add(
        self,
        stream: _native.Handle,
        name: str | os.PathLike[str],
        frames: int,
        seconds: float,
        overwrite: bool,
        is_trigger: bool,
    ) -> Recorder:
        end = unsigned("frames", frames), nanoseconds("seconds", seconds)
        path = os.fsencode(name)
        recorder = Recorder(_native.recorder_create(stream, path, overwrite, is_trigger, *end))
        self.open.append(recorder)
        if (stats := recorder.stats).short_past:
            warn(
                f"the ring held only {stats.past} frames of the history; give it more slots, which "
                "for a lossless reader are its publisher's"
            )
        return recorder

    def look(self) -> None:
        """Close those that have ended, so that a full disk is raised where frames are taken."""
        if time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + _LOOK_SECONDS
        for recorder in [each for each in self.open if each.closed or each.stats.ended]:
            with contextlib.suppress(ValueError):
                self.open.remove(recorder)
            recorder._release()

    def close(self) -> None:
        with contextlib.ExitStack() as steps:
            while self.open:
                steps.callback(self.open.pop()._release)
