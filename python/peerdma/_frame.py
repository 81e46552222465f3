# SPDX-License-Identifier: MIT
"""A frame, and its export to array libraries."""

from __future__ import annotations

import ctypes
import enum
import errno
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _native
from ._layout import Layout, strides_of
from ._native import check, lib

_DLPACK_CPU = 1
_DLPACK_CUDA = 2

if TYPE_CHECKING:

    class _BufferBase:
        def __buffer__(self, flags: int, /) -> memoryview: ...

else:
    _BufferBase = _native.glue.glue_buffer_base()


class FrameFlags(enum.IntFlag):
    SHORT = 1 << 0
    """The device ended it early; see Frame.length."""
    LONG = 1 << 1
    """The device sent more, which was cut off."""
    GAP = 1 << 2
    """Data was lost just before it."""
    OVERRUN = 1 << 3
    """A free-running engine may overwrite it."""
    STARVED = 1 << 4
    """The engine had no slot before it, so a source that cannot wait may have lost data."""
    PARTIAL = 1 << 5
    """Its packet did not end in this slot."""


class Slot:
    """What is needed to give a slot back. It has one of the library's holds on the stream."""

    def __init__(
        self,
        stream: int,
        held: object,
        closer: weakref.finalize[Any, Any],
        memory: int,
        address: int,
    ) -> None:
        self.held = held
        self.stream, self.closer, self.memory, self.address = stream, closer, memory, address
        self.length = int(_native.Frame.from_address(address).length)
        self.used_by_gpu = False

    def _queue(self) -> None:
        _native.Frame.from_address(self.address).length = self.length
        queue = lib.peerdma_cuda_queue_after_all if self.used_by_gpu else lib.peerdma_stream_queue
        result = queue(self.stream, self.address)
        # The next acquire reports a revocation, and a forked child has no slot to give back.
        if -result not in (errno.ESTALE, errno.EPERM):
            check(result)

    def give_back(self) -> None:
        try:
            if self.closer.alive:
                self._queue()
        finally:
            self.held = None


class _Lease:
    """The frame and each of its exports refer to this. The slot goes back with the last of them."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._slot.give_back()


class Frame(_BufferBase):
    """One slot of a stream. torch.from_dlpack(), cupy.asarray() and memoryview() copy nothing.

    The device gets the slot back when this object is released or gone, every array made from it is
    gone, and the GPU has finished the work that was queued until then.
    """

    def __init__(self, slot: Slot, layout: Layout, gpu: int) -> None:
        native = _native.Frame.from_address(slot.address)
        self._slot = slot
        self._lease: _Lease | None = _Lease(self._slot)
        self._kept: _Lease | None = None
        self._layout, self._gpu = layout, gpu
        self._offset: int = native.offset
        self._host_pointer: int | None = native.host_pointer
        self._gpu_pointer: int | None = native.gpu_pointer

        self.shape, self.dtype = layout
        self.slot: int = native.slot
        self.sequence: int = native.sequence
        self.position: int = native.position
        self.timestamp_ns: int = native.timestamp_ns
        self.lost: int = native.lost
        self.flags = FrameFlags(native.flags)

    @property
    def length(self) -> int:
        """The bytes that count. For playback, lower it to send less than a whole frame."""
        return self._slot.length

    @length.setter
    def length(self, length: int) -> None:
        self._held()
        if not 0 < _native.unsigned("length", length) <= self._layout.size:
            raise ValueError(f"length must be from 1 to {self._layout.size}, not {length}")
        self._slot.length = length

    def release(self) -> None:
        """Give up this object's own claim on the slot."""
        self._lease = None

    def __enter__(self) -> Frame:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<peerdma.Frame {self.sequence}: {self.dtype} {self.shape} in slot {self.slot}>"

    def _held(self) -> _Lease:
        if self._lease is None:
            raise ValueError("this frame was released; make the array first")
        return self._lease

    def tobytes(self) -> bytes:
        """A copy of the first `length` bytes, wherever they are."""
        lease = self._held()
        copy = ctypes.create_string_buffer(self.length)
        check(lib.peerdma_buffer_download(self._slot.memory, self._offset, copy, len(copy)))
        del lease
        return copy.raw

    def _exporter(self) -> memoryview:
        if self._host_pointer is None:
            raise BufferError("this frame is in GPU memory; use DLPack, or tobytes() for a copy")
        array = (ctypes.c_ubyte * self._layout.size).from_address(self._host_pointer)
        vars(array)["lease"] = self._held()
        # Before Python 3.12 a memoryview has no float16, so such a frame shows as its bits.
        letter: Any = self._layout.element.format.replace("e", "H")
        view: memoryview = memoryview(array).cast("B").cast(letter, self.shape)
        return view

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._gpu_pointer is None:
            raise AttributeError("no GPU sees this frame; capture it with memory='gpu'")
        # Its consumer holds this object and never says when it has done, so release() cannot count.
        self._kept = self._held()
        self._slot.used_by_gpu = True
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self._layout.element.typestr,
            "data": (self._gpu_pointer, False),
            "strides": None,
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._gpu_pointer is None else (_DLPACK_CUDA, self._gpu)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The frame is complete, so the consumer's stream has nothing to wait for."""
        device = tuple(dl_device or self.__dlpack_device__())
        on_cpu = device == (_DLPACK_CPU, 0) and self._host_pointer is not None
        if copy or not (on_cpu or device == self.__dlpack_device__()):
            raise BufferError("a frame is exported only where it is; copy the array instead")

        lease, element = self._held(), self._layout.element
        numbers = ctypes.c_int64 * len(self.shape)
        tensor = _native.Tensor(
            data=self._host_pointer if on_cpu else self._gpu_pointer,
            device_type=device[0],
            device=device[1],
            dimensions=len(self.shape),
            code=element.dlpack_code,
            bits=8 * element.size,
            lanes=1,
            shape=numbers(*self.shape),
            strides=numbers(*strides_of(self.shape, 1)),
        )
        self._slot.used_by_gpu |= not on_cpu
        versioned = max_version is not None and max_version[0] >= 1
        return _native.glue.glue_capsule(lease, ctypes.byref(tensor), versioned)
