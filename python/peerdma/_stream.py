# SPDX-License-Identifier: MIT
"""A stream of frames."""

from __future__ import annotations

import atexit
import ctypes
import errno
import math
import time
import weakref
from collections.abc import Sequence

from ._errors import Error, StreamEnded, Timeout
from ._frame import Frame, Slot
from ._handle import Resource
from ._layout import Layout
from ._native import Frame as NativeFrame
from ._native import StreamStats, check, hold, lib

# A signal can go to another thread, or come just before the wait, so Ctrl-C is looked for anyway.
_SLICE_SECONDS = 0.1

_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """The soft device must not go on calling CUDA while CUDA shuts down."""
    for stream in list(_streams):
        lib.peerdma_stream_stop(stream._handle)


class Stream(Resource):
    """Slots that pass between a device and the program. Iterate over it for the frames."""

    def __init__(
        self,
        pointer: int,
        device: Resource,
        buffers: Sequence[Resource],
        layout: Layout,
        gpus: Sequence[int],
    ) -> None:
        """`buffers` and `gpus` have one entry for all slots, or one for each."""
        super().__init__(pointer, lib.peerdma_stream_release, device, *buffers)
        self._places = [(buffer._handle, gpu) for buffer, gpu in zip(buffers, gpus)]
        self._layout = layout
        self._own_context: Resource | None = None
        self._stats = StreamStats(ctypes.sizeof(StreamStats))
        _streams.add(self)

    def start(self) -> None:
        """Start, or restart after stop() or a failure."""
        check(lib.peerdma_stream_start(self._open()))

    def stop(self) -> None:
        """Stop the engine. Iteration ends, in any thread, after the frames that are done."""
        check(lib.peerdma_stream_stop(self._open()))

    def close(self) -> None:
        """Stop, and free the channel. Frames and arrays that are still held stay readable."""
        lib.peerdma_stream_stop(self._handle)
        self._read_stats()
        if self._own_context is None:
            super().close()
            return
        context, self._own_context = self._own_context, None
        try:
            context.close()
        except Error as error:
            # The memory is the library's, which frees it when the engine has let go.
            if error.errno != errno.EBUSY:
                raise

    def _read_stats(self) -> StreamStats:
        """A closed stream keeps its last figures."""
        if not self.closed:
            lib.peerdma_stream_get_stats(self._handle, ctypes.byref(self._stats))
        return self._stats

    @property
    def lost(self) -> int:
        """How many frames have been dropped."""
        return int(self._read_stats().lost)

    @property
    def starved(self) -> int:
        """How often the engine had no slot."""
        return int(self._read_stats().starved)

    def fileno(self) -> int:
        """For select and asyncio. When it is readable, call acquire(0) until Timeout."""
        descriptor = ctypes.c_int()
        check(lib.peerdma_stream_fd(self._open(), ctypes.byref(descriptor)))
        return descriptor.value

    def _try_acquire(self, seconds: float) -> Frame | None:
        address = ctypes.c_void_p()
        held = None if self.closed else hold(self._handle)
        if held is None:
            raise StreamEnded(errno.EPIPE, "the stream is closed")
        try:
            milliseconds = math.ceil(seconds * 1000)
            result = lib.peerdma_stream_acquire(self._handle, milliseconds, ctypes.byref(address))
            if -result in (errno.EAGAIN, errno.ETIMEDOUT, errno.EINTR):
                return None
            if result and self.closed:
                raise StreamEnded(errno.EPIPE, "the stream is closed")
            check(result)
            number = NativeFrame.from_address(address.value or 0).slot
            memory, gpu = self._places[number % len(self._places)]
            slot = Slot(self._handle, held, self._finalizer, memory, address.value or 0)
        finally:
            # A traceback would keep it.
            del held
        return Frame(slot, self._layout, gpu)

    def acquire(self, timeout: float | None = None) -> Frame:
        """The next frame, or for playback the next slot to fill. `timeout` is in seconds."""
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be None, or 0 or more, not {timeout}")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            frame = self._try_acquire(max(0, min(deadline - time.monotonic(), _SLICE_SECONDS)))
            if frame is not None:
                return frame
            if time.monotonic() >= deadline:
                raise Timeout(
                    errno.ETIMEDOUT,
                    f"no frame came within {timeout} s; check that the source sends, and that "
                    "old frames and their arrays do not hold every slot",
                )

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Frame:
        try:
            return self.acquire()
        except StreamEnded:
            raise StopIteration from None
