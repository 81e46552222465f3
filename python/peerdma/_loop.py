# SPDX-License-Identifier: MIT
"""A loop in which the GPU runs the same work for every frame."""

from __future__ import annotations

import contextlib
import errno
from typing import TYPE_CHECKING, Any, Literal

from . import _native, _work
from ._errors import Error, Revoked, StreamEnded, Unsupported, unsigned, warn
from ._frame import Frame
from ._handle import Resource
from ._layout import Layout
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
            graphs = _work.from_function(work, slots, warm_up)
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
        self._stream, self._playback = stream, playback
        self._format = graphs.result.format() if graphs.result and not playback else None
        self._is_paused = self._is_closing = False
        self._last_frames: int | None = None
        mode, _, _, why = _native.loop_info(handle)
        self.mode: Mode = _MODES[mode]
        super().__init__(handle, *streams)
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

    def _finish(self) -> None:
        self._release()

    def _release(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            with contextlib.suppress(Error):
                _native.loop_pause(self._handle)
            with contextlib.suppress(Error):
                self._last_frames = self.frames
                if self._playback and self._playback._outbox:
                    self._playback._outbox.count_loop(self._last_frames)
        self._handle.close()

    def _obstacle(self) -> str | None:
        if self._is_paused:
            return "the loop is paused; call resume()"
        return self._stream._is_unstarted() or (self._playback or self._stream)._is_unstarted()

    def _attempt(self, milliseconds: int) -> Frame | None:
        try:
            return _native.loop_read(self._handle, self._format, milliseconds)
        except Revoked:
            if self._is_closing:
                raise StreamEnded(errno.EPIPE, "the loop is closed") from None
            raise

    def _wait(self, timeout: float | None, for_result: bool = True) -> Wait:
        if for_result and self._format is None:
            raise TypeError("this loop has no results for the program; wait() waits for its end")
        if not for_result and self._format is not None:
            raise TypeError("this loop waits until its results are read; iterate over it instead")
        missing = "no result came" if for_result else "the loop did not end"
        return Wait(timeout, missing, "check that the source sends", self._obstacle)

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
