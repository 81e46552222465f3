# SPDX-License-Identifier: MIT
"""A frame. What each one passes through is in python/native; this is the rest."""

from __future__ import annotations

import enum
import importlib
import sys
from typing import Any

from . import _native
from ._errors import unsigned
from ._frameworks import stream_handle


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


def _kind(letters: str) -> str:
    """The same for every spelling of a type in this machine's byte order."""
    return letters.lstrip("@=<").replace("l", "q").replace("L", "Q") if len(letters) < 4 else ""


class Frame(_native.FrameBase):
    """One slot of a stream. torch.from_dlpack(), cupy.asarray() and numpy.asarray() copy nothing.

    A captured slot goes back when this object is released or gone, every array made from it is
    gone, and the GPU has finished the work that was queued on it. A playback's goes out by send().
    """

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> Any:
        """A name, or NumPy's type for one that is structured or big-endian."""
        return self._layout.element.dtype

    @property
    def flags(self) -> FrameFlags:
        return FrameFlags(self._flags)

    def tensor(self) -> Any:
        """The same as torch.from_dlpack(frame), without the microseconds that PyTorch adds."""
        torch = sys.modules.get("torch") or importlib.import_module("torch")
        return torch.from_dlpack(self.__dlpack__(stream=-1))

    def used_on(self, stream: object) -> None:
        """Have the slot wait for this CUDA stream too, such as one that another library runs."""
        self._name_stream(stream_handle(stream), stream)

    def write(self, data: Any, offset: int = 0) -> None:
        """Copy bytes, a frame or a host array of this type, to so many bytes into this frame."""
        if isinstance(data, Frame):
            self._write(data.tobytes(), unsigned("offset", offset))
            return
        try:
            view = memoryview(data)
        except (TypeError, ValueError):
            raise TypeError(
                f"write() takes bytes or a host array, not {type(data).__name__}; for a tensor, "
                "use torch.from_dlpack(frame).copy_(tensor)"
            ) from None
        layout = self._layout
        is_raw = view.format == "B" and (view.ndim == 1 or layout.element.dtype == "uint8")
        if not is_raw and (view.itemsize, _kind(view.format)) != (
            layout.element.size,
            _kind(layout.element.letters or "?" * 4),
        ):
            raise TypeError(
                f"the frame is of {self.dtype}, and the array of "
                f"{getattr(data, 'dtype', view.format)}; convert it, or write its bytes"
            )
        if view.ndim > 1 and len(layout.shape) > 1 and (view.shape or ())[1:] != layout.shape[1:]:
            raise ValueError(f"an array of {view.shape} does not fit a frame of {self.shape}")
        if layout.is_dense or (is_raw and view.ndim == 1):
            self._write(view if view.c_contiguous else view.tobytes(), unsigned("offset", offset))
            return

        if view.shape != layout.shape or offset:
            raise ValueError(f"a frame with a pitch takes bytes, or a whole array of {self.shape}")
        rows, width = view.tobytes(), view.nbytes // layout.shape[0]
        starts = range(0, len(rows), width)
        self._write(
            b"".join(rows[at : at + width].ljust(layout.strides[0], b"\0") for at in starts), 0
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        layout = self._layout
        element = layout.element
        if element.typestr is None:
            raise AttributeError(f"this interface has no {element.dtype}; use from_dlpack()")
        return {
            "version": 3,
            "shape": layout.shape,
            "typestr": element.typestr,
            "descr": getattr(element.dtype, "descr", [("", element.typestr)]),
            "data": (self._lend_pointer(), False),
            "strides": None if layout.is_dense else layout.strides,
            "stream": None,
        }

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        """NumPy comes here when the buffer protocol has been refused."""
        layout, numpy = self._layout, importlib.import_module("numpy")
        try:
            own = numpy.dtype(layout.element.dtype)
        except TypeError:
            raise TypeError(
                f"NumPy has no {self.dtype}; use torch.from_dlpack(frame), or capture its bits as "
                f"uint{8 * layout.element.size}"
            ) from None
        memory = self._lend_bytes()
        if memory is None:
            raise TypeError(
                "this frame is in GPU memory; use torch.from_dlpack(frame) or cupy.asarray(frame), "
                "numpy.asarray(frame.copy()) for a copy, or capture with memory='host'"
            )
        array = numpy.ndarray(layout.shape, own, memory, strides=layout.strides)
        return array.astype(own if dtype is None else dtype, copy=bool(copy))

    def _copy_on_gpu(self, stream: int, versioned: bool) -> object:
        """DLPack's copy=True. The framework makes the copy, so that it is freed in order."""
        framework = sys.modules.get("torch") or sys.modules.get("cupy")
        if framework is None:
            raise BufferError("a copy on the GPU needs PyTorch or CuPy; copy the array instead")
        array = framework.from_dlpack(self)
        array = array.clone() if hasattr(array, "clone") else array.copy()
        return array.__dlpack__(stream=stream, **({"max_version": (1, 0)} if versioned else {}))

    def __reduce__(self) -> str:
        raise TypeError(
            "a frame cannot be pickled, or copied by the copy module; pass "
            "numpy.asarray(frame.copy()) or frame.tobytes() instead, or keep frame.copy()"
        )

    def __repr__(self) -> str:
        return f"<peerdma.Frame {self.sequence}: {self.dtype} {self.shape} in slot {self._slot}>"


_native.set_frame_class(Frame)
