# SPDX-License-Identifier: MIT
"""A stream of frames."""

from __future__ import annotations

import atexit
import contextlib
import errno
import gc
import math
import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._buffer import Buffer
from ._config import Plan
from ._errors import Error, StreamEnded, unsigned, warn
from ._frame import Frame
from ._handle import Members, Resource
from ._loop import Loop
from ._pair import Pair
from ._playback import Outbox
from ._recorder import Recorder, Recorders
from ._stats import Stats, read_stats
from ._wait import Wait

if TYPE_CHECKING:
    from ._device import Device


class Slots(NamedTuple):
    """Where they lie: in one buffer, or each in its own."""

    buffers: Sequence[Buffer]
    number: int
    offset: int
    stride: int

    def gpu_pointer(self, slot: int) -> int:
        if len(self.buffers) > 1:
            return self.buffers[slot]._gpu_pointer
        return self.buffers[0]._gpu_pointer + self.offset + slot * self.stride


_streams: Members[Stream] = Members()


@atexit.register
def _stop_all() -> None:
    """Neither a loop nor the soft device may go on calling CUDA while CUDA shuts down."""
    streams = _streams.alive()
    for stream in streams:
        for loop in stream._children.alive():
            with contextlib.suppress(Error):
                loop._release()
    for stream in sorted(streams, key=lambda stream: stream._outbox is None):
        if stream._outbox:
            stream._outbox.abandon(at_exit=True)
        with contextlib.suppress(Error):
            _native.stream_stop(stream._handle)
        try:
            stream._recorders.close()
        except Error as error:
            warn(str(error))


class Stream(Resource):
    """Slots that pass between a device and the program. Iterate over it for the frames."""

    def __init__(self, handle: _native.Handle, device: Device, slots: Slots, plan: Plan) -> None:
        layout, playback, spin = plan.given, plan.is_playback, plan.spin
        arrays = [buffer._array for buffer in slots.buffers if buffer._array]
        self._ring = _native.Ring(
            handle,
            layout.format(),
            slots.number,
            tuple((buffer._handle, buffer._gpu_number) for buffer in slots.buffers),
            playback,
            bool(arrays),
            any(array.stream is not None for array in arrays),
        )
        self._slots, self._layout, self._spin = slots, layout, spin
        self._outbox = Outbox(handle, self._ring) if playback else None
        self._own_context: Resource | None = None
        self._was_started = self._is_stopped = False
        self._silent_loop: Loop | None = None
        self._last_stats: Stats | None = None
        self._collect_at = 0.0
        self._recorders = Recorders()
        self._keeps_slots = bool(
            plan.config.history or plan.config.history_ns or plan.config.window
        )
        self.device = device
        self.slots: int = slots.number
        super().__init__(handle, device, *slots.buffers)

        if self._outbox:
            weakref.finalize(self, self._outbox.abandon).atexit = False
        _streams.add(self)

    def start(self) -> None:
        """Start, or restart after stop() or a failure."""
        _native.stream_start(self._handle)
        self._was_started, self._is_stopped = True, False
        if self._outbox:
            self._outbox.is_running = True

    def stop(self) -> None:
        """Stop the engine. Iteration ends, in any thread, after the frames that are done."""
        if self.closed:
            raise ValueError("this peerdma object is closed")
        _native.stream_stop(self._handle)
        if self._outbox:
            self._outbox.is_running, self._is_stopped = False, True

    def drain(self, timeout: float | None = None) -> int:
        """Wait until a playback's frames have gone out. Gives the bytes that it has ever sent."""
        wait = Wait(timeout, "not every frame went out", "check the sink", self._is_unstarted)
        return wait.until(lambda milliseconds: _native.stream_drain(self._handle, milliseconds))

    def cancel(self) -> int:
        """Stop a playback, and take back what has not gone out. Gives the bytes ever sent."""
        try:
            return _native.stream_cancel(self._handle)
        finally:
            if self._outbox and not self.closed:
                self._outbox.is_running, self._is_stopped = False, True
                self._outbox.excuse()

    def _captures(self) -> bool:
        return not self._outbox and not self.closed

    def _finish(self) -> None:
        super()._finish()
        if self._outbox:
            self._outbox.finish()

    def _release(self) -> None:
        context, self._own_context = self._own_context, None
        if context is not None:
            try:
                context._release()
            except Error as error:
                # The memory is the library's, which frees it when the engine has let go.
                if error.errno != errno.EBUSY:
                    raise
            return

        with contextlib.ExitStack() as steps:
            steps.callback(self._handle.close)
            steps.callback(self._recorders.close)
            steps.callback(self._close_books)
            steps.callback(self._ring.close)
            for loop in self._children.alive():
                steps.callback(loop._release)

    def _close_books(self) -> None:
        with contextlib.suppress(Error):
            _native.stream_stop(self._handle)
        with contextlib.suppress(Error):
            self._last_stats = self.stats
            if self._outbox and not self.closed:
                self._outbox.report()

    @property
    def stats(self) -> Stats:
        """A closed stream keeps its last figures."""
        return read_stats(self._handle) if self._last_stats is None else self._last_stats

    @property
    def lost(self) -> int:
        """How many frames have been dropped."""
        return self.stats.lost

    @property
    def starved(self) -> int:
        """How often the engine had no slot."""
        return self.stats.starved

    def fileno(self) -> int:
        """For select. When it is readable, call acquire(0) until Timeout."""
        return _native.stream_fd(self._handle)

    def _is_unstarted(self) -> str | None:
        return None if self._was_started else "the stream has not been started; call start()"

    def _obstacle(self) -> str | None:
        if self._ring.held < self.slots:
            return self._is_unstarted()
        return (
            f"the program holds all {self.slots} slots, through frames or arrays made from them; "
            "keep copies instead, or give the stream more slots"
        )

    def _collect(self) -> None:
        """Frames in garbage cycles hold their slots until a collection, which may never come."""
        if self._ring.held < self.slots or not gc.isenabled():
            return
        gc.collect(1)
        if self._ring.held == self.slots and time.monotonic() >= self._collect_at:
            began = time.monotonic()
            gc.collect()
            # If the slots are really in use, these collections take 5% of the time at most.
            in_vain = self._ring.held == self.slots
            self._collect_at = began + in_vain * max(20 * (time.monotonic() - began), 0.05)

    def _attempt(self, milliseconds: int) -> Frame | None:
        self._recorders.look()
        self._collect()
        return self._ring.take(milliseconds)

    def _await_frame(self, timeout: float | None) -> Frame:
        """The spin goes on from one slice of the wait to the next."""
        spin_until = time.monotonic() + self._spin

        def attempt(milliseconds: int) -> Frame | None:
            seconds = min(spin_until - time.monotonic(), milliseconds / 1000)
            if seconds <= 0:
                return self._attempt(milliseconds)
            self._collect()
            return self._ring.spin(math.ceil(seconds * 1e6))

        return self._wait(timeout).until(attempt if self._spin else self._attempt)

    def _wait(self, timeout: float | None) -> Wait:
        if self._outbox:
            missing, advice = "no slot came back", "check that the sink takes data"
        else:
            missing, advice = "no frame came", "check that the source sends"
        return Wait(timeout, missing, advice, self._obstacle, self._gpu_delay)

    def _gpu_delay(self) -> str | None:
        deferred = 0 if self._ring.closed else self.stats.deferred
        if (
            self._keeps_slots
            and self._ring.held
            and not (self._ring.closed or deferred or self.stats.queued)
        ):
            return "the history and the program's frames take every slot; give the stream more"
        if not deferred or deferred + self._ring.held < self.slots:
            return None
        return (
            f"{deferred} slots wait for work on the CUDA streams that used them; let that work end"
        )

    def acquire(self, timeout: float | None = None) -> Frame:
        """The next frame, or for playback the next slot to fill. `timeout` is in seconds."""
        if self._recorders.open:
            self._recorders.look()
        frame = self._ring.take(0) if timeout is None or timeout >= 0 else None
        return self._await_frame(timeout) if frame is None else frame

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Frame:
        # A playback that was stopped still has slots to give.
        if self._is_stopped:
            raise StopIteration
        if self._recorders.open:
            self._recorders.look()
        try:
            frame = self._ring.take(0)
            return self._await_frame(None) if frame is None else frame
        except StreamEnded:
            raise StopIteration from None

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Frame:
        if self._is_stopped:
            raise StopAsyncIteration
        try:
            return await self._wait(None).until_ready(self._attempt, self.fileno)
        except (StreamEnded, ValueError) as error:
            if isinstance(error, ValueError) and not self.closed:
                raise
            raise StopAsyncIteration from None

    def _wait_for_gpu(self) -> None:
        """Until no slot waits for GPU work."""

        def attempt(_: int) -> bool | None:
            if self.stats.deferred:
                time.sleep(0.001)
            return not self.stats.deferred or None

        Wait(None, "", "", hint=lambda: "earlier frames still have work on the GPU").until(attempt)

    def record(
        self,
        name: str | os.PathLike[str],
        *,
        frames: int = 0,
        seconds: float = 0,
        overwrite: bool = False,
    ) -> Recorder:
        """Record the frames that are acquired from now on: so many, so long, or until the close."""
        return self._recorders.add(self._handle, name, frames, seconds, overwrite, False)

    def trigger(
        self,
        name: str | os.PathLike[str],
        *,
        frames: int = 0,
        seconds: float = 0,
        overwrite: bool = False,
    ) -> Recorder:
        """Record the stream's history, and so many frames or seconds that follow it."""
        return self._recorders.add(self._handle, name, frames, seconds, overwrite, True)

    def publish(self, name: str, *, group: str | int | None = None, patience: float = 5) -> None:
        """Let other processes capture from "shared:NAME". The buffer must be shareable.

        A lossless reader that holds the source up for `patience` seconds is cut off.
        """
        if not patience > 0:
            raise ValueError(f"patience must be more than 0 seconds, not {patience}")
        if not self._slots.buffers[0]._is_shareable:
            raise ValueError(
                "other processes cannot map this memory; give capture() or alloc() shareable=True"
            )
        milliseconds = math.ceil(min(patience * 1000, 0xFFFFFFFF))
        _native.stream_publish(
            self._handle, name, None if group is None else str(group), milliseconds
        )

    def wait_for_readers(self, count: int = 1, timeout: float | None = None) -> None:
        """Until so many readers have started."""
        count = unsigned("count", count, 32)
        wait = Wait(timeout, f"{count} readers did not come", "start them")
        wait.until(
            lambda milliseconds: _native.stream_wait_for_readers(self._handle, count, milliseconds)
        )

    def pair(
        self,
        playback: Stream | None = None,
        *,
        deadline: float | None = None,
        cpu: int | None = None,
        poll: bool = False,
    ) -> Pair:
        """Start a thread that keeps this stream and `playback` moving, and times the replies.

        Keep the pair, or use it in `with`. `deadline` is in seconds.
        """
        if playback is None and self._outbox:
            return Pair(None, self, deadline, cpu, poll)
        if playback is not None and not isinstance(playback, Stream):
            raise TypeError(f"a pair needs a stream from playback(), not {type(playback).__name__}")
        return Pair(self, playback, deadline, cpu, poll)

    def loop(
        self,
        work: Callable[[Any], Any] | Any,
        *,
        input: Any = None,
        output: Any = None,
        playback: Stream | None = None,
        depth: int = 0,
        spin: float = 0,
        warm_up: bool = True,
        stateless: bool = False,
        endless: bool = False,
        conditionals: bool = True,
        deadline: float | None = None,
        cpu: int | None = None,
        poll: bool = False,
    ) -> Loop:
        """Have the GPU run `work` for every frame from now on. Iterate over the loop for results.

        `work` is a function of a PyTorch tensor that gives a tensor or None. Or it is a CUDA graph
        that reads the array `input`, and leaves any result in the array `output`.

        Any of `deadline`, `cpu` and `poll` gives the loop a pair; see pair().
        """
        flags = (
            (_native.LOOP_STATELESS if stateless else 0)
            | (_native.LOOP_ENDLESS if endless else 0)
            | (0 if conditionals else _native.LOOP_NO_CONDITIONALS)
        )
        with contextlib.ExitStack() as undo:
            pair = None
            if deadline is not None or cpu is not None or poll:
                pair = undo.enter_context(
                    self.pair(playback, deadline=deadline, cpu=cpu, poll=poll)
                )
            loop = Loop(self, work, input, output, playback, flags, depth, spin, warm_up, pair)
            undo.pop_all()
        # A loop that has no results is of use even if the program does not keep it.
        self._silent_loop = None if loop._format else loop
        return loop
