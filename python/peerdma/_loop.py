# SPDX-License-Identifier: MIT
"""A loop in which the GPU runs the same work for every frame."""

from __future__ import annotations

import collections
import contextlib
import errno
import gc
import threading
import time
from typing import TYPE_CHECKING, Any, Literal

from . import _native, _torch, _work
from ._errors import Error, StreamEnded, Unsupported, unsigned, warn
from ._frame import Frame
from ._handle import Resource
from ._layout import Layout
from ._pair import Pair
from ._playback import SILENCE_SECONDS
from ._wait import Wait

if TYPE_CHECKING:
    from ._stream import Stream

Mode = Literal["graph", "ahead", "on-arrival"]
_MODES: dict[int, Mode] = {1: "graph", 2: "ahead", 3: "on-arrival"}
_LONGEST_SPIN_SECONDS = 1


def _check_streams(stream: Stream, playback: Stream | None) -> None:
    if stream._outbox or (playback is not None and not getattr(playback, "_outbox", None)):
        raise ValueError("a loop runs on a capture, and playback= takes a stream from playback()")
    if not all(buffer._gpu_pointer for buffer in stream._slots.buffers):
        raise Unsupported(errno.EOPNOTSUPP, "no GPU sees this stream; capture with memory='gpu'")
    for each in (stream, playback or stream):
        if each._ring.held:
            gc.collect()
        if each._ring.held:
            raise Error(
                errno.EBUSY,
                f"the program holds {each._ring.held} of the stream's frames; give them back with "
                "del or release(), a for loop's variable too",
            )
    if stream.slots > _native.LOOP_MAX_SLOTS:
        raise ValueError(f"a loop takes up to {_native.LOOP_MAX_SLOTS} slots, not {stream.slots}")


def _check_result(result: Layout | None, frame: Layout) -> None:
    if result is None:
        raise ValueError("the work gives no result to play; return one, or give output=")
    if result.element != frame.element or result.size != frame.size or not frame.is_dense:
        raise ValueError(
            f"the result is {result.element.dtype} {result.shape}, and the playback's frames are "
            f"{frame.element.dtype} {frame.shape}; make them match, with no pitch"
        )


class Loop(Resource):
    """From Stream.loop(). A result is a Frame in host memory, with its source's sequence."""

    def __init__(
        self,
        stream: Stream,
        work: Any,
        input: Any,
        output: Any,
        playback: Stream | None,
        flags: int,
        depth: int,
        spin: float,
        warm_up: bool,
        pair: Pair | None,
    ) -> None:
        _check_streams(stream, playback)
        if not spin >= 0:
            raise ValueError(f"spin must be 0 or more seconds, not {spin}")
        if not callable(work):
            graphs = _work.from_graph(work, input, output, stream._layout)
        elif input is None and output is None:
            slots = [
                stream._ring.view(n, stream._slots.gpu_pointer(n)) for n in range(stream.slots)
            ]
            graphs = _torch.from_function(work, slots, warm_up)
        else:
            raise TypeError(
                "input= and output= are for a graph; a function takes and gives tensors"
            )
        if playback:
            _check_result(graphs.result, playback._layout)

        first = stream._slots.buffers[0]
        _native.finish_current(first._handle, first._gpu_number, None)
        streams = [stream, playback] if playback else [stream]
        for each in streams:
            each._wait_for_gpu()

        handle = _native.loop_create(
            stream._handle,
            graphs.graphs,
            graphs.result.size if graphs.result else 0,
            playback._handle if playback else None,
            flags,
            unsigned("depth", depth, 32),
            round(min(spin, _LONGEST_SPIN_SECONDS) * 1e6),
            graphs.kept,
        )
        # First, so that a loop that is dropped ends before its playback does.
        super().__init__(handle, *streams)
        self._stream, self._playback = stream, playback
        self.pair = pair
        self._reading = threading.RLock()
        self._unread: collections.deque[Frame] = collections.deque()
        self._format = graphs.result.format() if graphs.result and not playback else None
        self._is_paused = self._is_closing = False
        self._last_frames: int | None = None
        mode, _, _, why = _native.loop_info(handle)
        self.mode: Mode = _MODES[mode]
        if why and not flags & _native.LOOP_NO_CONDITIONALS:
            warn(f"this loop needs the CPU for each frame: {why}")

    @property
    def frames(self) -> int:
        """For how many frames the work has finished."""
        return (
            _native.loop_info(self._handle)[1] if self._last_frames is None else self._last_frames
        )

    def pause(self) -> None:
        """Finish the frame in hand, and leave the GPU. Frames wait in their slots meanwhile."""
        _native.loop_pause(self._handle)
        self._is_paused = True

    def resume(self) -> None:
        """Go on with the next frame, once the GPU has done what the current CUDA streams have."""
        first = self._stream._slots.buffers[0]
        _native.finish_current(first._handle, first._gpu_number, None)
        _native.loop_resume(self._handle)
        self._is_paused = False

    def _keep_result(self, milliseconds: int) -> bool:
        result = _native.loop_read(self._handle, self._format, milliseconds)
        if result is not None:
            self._unread.append(result)
        return result is not None

    def _catch_up(self) -> None:
        """Finish the frames that have come, for as long as that gets on."""
        _, done, waiting, _ = _native.loop_info(self._handle)
        goal, since = done + waiting, time.monotonic()
        while done < goal and not self._obstacle():
            if time.monotonic() - since > SILENCE_SECONDS:
                warn(f"the loop was closed with {goal - done} frames waiting in its stream")
                return
            self._keep_result(1)
            if self.frames != done:
                done, since = self.frames, time.monotonic()

    def _finish(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            with self._reading, contextlib.suppress(Error):
                self._catch_up()
        self._release()

    def _release(self) -> None:
        """Results can still be read afterwards."""
        self._is_closing = True
        with self._reading:
            if not self.closed:
                with contextlib.suppress(Error):
                    _native.loop_pause(self._handle)
                with contextlib.suppress(Error):
                    self._last_frames = self.frames
                    while self._keep_result(0):
                        pass
            self._handle.close()
        if self.pair:
            self.pair._release()
        if self._stream._silent_loop is self:
            self._stream._silent_loop = None

    def _obstacle(self) -> str | None:
        if self._is_paused:
            return "the loop is paused; call resume()"
        return self._stream._is_unstarted() or (self._playback or self._stream)._is_unstarted()

    def _attempt(self, milliseconds: int) -> Frame | None:
        if not self._is_closing:
            with self._reading:
                if not self._is_closing:
                    return _native.loop_read(self._handle, self._format, milliseconds)
        if self._unread:
            return self._unread.popleft()
        if self.closed and not self._unread:
            raise StreamEnded(errno.EPIPE, "the loop is closed")
        time.sleep(min(milliseconds, 1) / 1000)
        return None

    def _wait(self, timeout: float | None, for_result: bool = True) -> Wait:
        if for_result and self._format is None:
            raise TypeError("this loop has no results for the program; wait() waits for its end")
        if not for_result and self._format is not None:
            raise TypeError("this loop waits until its results are read; iterate over it instead")
        missing = "no result came" if for_result else "the loop did not end"
        advice = "check the source" + (", and the playback's sink" if self._playback else "")
        return Wait(timeout, missing, advice, self._obstacle)

    def read(self, timeout: float | None = None) -> Frame:
        """The oldest result. `timeout` is in seconds."""
        return self._wait(timeout).until(self._attempt)

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the stream has ended, in a loop that has no results for the program."""
        with contextlib.suppress(StreamEnded):
            self._wait(timeout, for_result=False).until(self._attempt)

    def __iter__(self) -> Loop:
        return self

    def __next__(self) -> Frame:
        try:
            result = self._attempt(100) if self._format else None
            return self.read() if result is None else result
        except StreamEnded:
            raise StopIteration from None

    def __aiter__(self) -> Loop:
        return self

    async def __anext__(self) -> Frame:
        try:
            return await self._wait(None).until_ready(self._attempt, None)
        except StreamEnded:
            raise StopAsyncIteration from None
