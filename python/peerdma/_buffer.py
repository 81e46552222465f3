# SPDX-License-Identifier: MIT
"""Buffers, and finding the memory of the program's own arrays."""

from __future__ import annotations

import importlib
import math
import mmap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from . import _frameworks, _native
from ._errors import unsigned
from ._handle import Resource
from ._layout import Layout, strides_of


class Array(NamedTuple):
    """A contiguous array of the program's."""

    address: int
    size: int
    shape: tuple[int, ...]
    item_size: int
    typestr: str  # empty for a host array
    stream: int | None  # a CUDA stream that may have work on it, besides the frameworks' own


def locate(array: Any) -> tuple[Array, object]:
    """Also gives what keeps the address valid."""
    # A tensor that takes part in autograd has no interface.
    array = array.detach() if getattr(array, "requires_grad", False) else array
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is not None:
        shape, item = tuple(interface["shape"]), int(interface["typestr"][2:])
        dense = strides_of(shape, item)
        strides = interface.get("strides") or dense
        if interface["data"][1] or any(n > 1 and a != b for n, a, b in zip(shape, strides, dense)):
            raise ValueError("a device needs an array that is contiguous and writable")
        is_followed = type(array).__module__.partition(".")[0] in _frameworks.FOLLOWED
        stream = None if is_followed else interface.get("stream") or 0
        size = math.prod(shape) * item
        return Array(interface["data"][0], size, shape, item, interface["typestr"], stream), array

    try:
        view = memoryview(array)
    except TypeError:
        raise TypeError(
            f"{type(array).__name__} has neither __cuda_array_interface__ nor the buffer protocol; "
            "for a PyTorch tensor on the CPU, use tensor.numpy()"
        ) from None
    if view.readonly or not view.c_contiguous:
        raise ValueError("a device needs an array that is contiguous and writable")
    if getattr(getattr(array, "dtype", None), "hasobject", view.format == "O"):
        raise TypeError("a device cannot use an array of Python objects; use one of numbers")
    address = _native.address_of(view)
    return Array(address, view.nbytes, view.shape or (), view.itemsize, "", None), view


def empty(shape: int | Sequence[int], dtype: object = "uint8") -> Any:
    """A NumPy array that starts on a page, which suits every device. NumPy's own often do not."""
    layout, numpy = Layout.parse(shape, dtype), importlib.import_module("numpy")
    pages = mmap.mmap(-1, layout.size, mmap.MAP_PRIVATE)
    return numpy.frombuffer(pages, layout.element.dtype).reshape(layout.shape)


class Buffer(Resource):
    """Memory that devices can reach. From Context.register() or Device.alloc()."""

    def __init__(
        self, handle: _native.Handle, context: Resource, array: Array | None = None
    ) -> None:
        super().__init__(handle, context)
        size, in_gpu, source, gpu, self._gpu_pointer, _ = _native.buffer_info(handle)
        if self._gpu_pointer:
            _frameworks.find()
        self._array = array
        self._is_shareable = False
        self._gpu_number = gpu if self._gpu_pointer else -1
        self.size: int = size
        self.memory: Literal["gpu", "host"] = "gpu" if in_gpu else "host"
        self.source: str = source
        self.gpu: int | None = gpu if gpu >= 0 else None

    @property
    def revoked(self) -> bool:
        """Whether the memory has been taken away."""
        return _native.buffer_info(self._handle)[5]

    def _finish_gpu_work(self) -> None:
        """Wait for what the current CUDA streams have been given to do with the program's array."""
        if self._array and self._gpu_pointer:
            _native.finish_current(self._handle, self._gpu_number, self._array.stream)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """A copy of `size` bytes, or of all that follow."""
        room = self.size - unsigned("offset", offset)
        size = max(room, 0) if size is None else unsigned("size", size)
        if size > room:
            raise ValueError(f"{size} bytes at {offset} do not fit in a buffer of {self.size}")
        copy = bytearray(size)
        self._finish_gpu_work()
        _native.buffer_read(self._handle, offset, copy)
        return bytes(copy)

    def write(self, data: Any, offset: int = 0) -> None:
        """Copy bytes, or a host array, into the buffer."""
        view = memoryview(data)
        self._finish_gpu_work()
        raw = view if view.c_contiguous else view.tobytes()
        _native.buffer_write(self._handle, unsigned("offset", offset), raw)

    def flush(self) -> None:
        """Let GPU kernels that are already running see what a card or write() has put here."""
        _native.buffer_flush(self._handle)


def register(context: Resource, array: object) -> Buffer:
    found, owner = locate(array)
    buffer = Buffer(
        _native.buffer_adopt(context._handle, found.address, found.size, owner), context, found
    )
    # A fill that is still queued would land on top of the first frames.
    buffer._finish_gpu_work()
    return buffer
