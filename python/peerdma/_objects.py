# SPDX-License-Identifier: MIT
"""The context, devices and buffers, and capture(), which sets up all three."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from . import _native
from ._handle import Resource
from ._layout import Layout, strides_of
from ._native import check, lib, unsigned
from ._stream import Stream

Memory = Literal["gpu", "host", "auto"]
_MEMORY_FLAGS = {"gpu": 0, "host": _native.ALLOC_HOST, "auto": _native.ALLOC_OR_HOST}


def _create(function: Callable[..., int], *arguments: object) -> int:
    pointer = ctypes.c_void_p()
    check(function(*arguments, ctypes.byref(pointer)))
    return pointer.value or 0


class DeviceInfo(NamedTuple):
    name: str
    address: str
    driver: str
    capture_channels: int
    playback_channels: int


def _describe(info: _native.DeviceInfo) -> DeviceInfo:
    name, address, driver = (text.decode() for text in (info.name, info.address, info.driver))
    return DeviceInfo(name, address, driver, info.capture_channels, info.playback_channels)


def devices() -> list[DeviceInfo]:
    """Every device, the soft one last."""
    found = []

    def visit(info: Any, _: object) -> int:
        found.append(_describe(info.contents))
        return 0

    check(lib.peerdma_device_list(_native.DeviceVisitor(visit), None))
    return found


def _locate(array: Any) -> tuple[int, int, object]:
    """An array's address and size, and what keeps them valid."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is not None:
        shape, item = interface["shape"], int(interface["typestr"][2:])
        dense = strides_of(shape, item)
        strides = interface.get("strides") or dense
        if interface["data"][1] or any(n > 1 and a != b for n, a, b in zip(shape, strides, dense)):
            raise ValueError("a device needs an array that is contiguous and writable")
        return interface["data"][0], math.prod(shape) * item, array

    try:
        view = memoryview(array)
    except TypeError:
        raise TypeError(
            f"{type(array).__name__} has neither __cuda_array_interface__ nor the buffer protocol; "
            "for a PyTorch tensor on the CPU, register tensor.numpy()"
        ) from None
    if view.readonly or not view.c_contiguous:
        raise ValueError("a device needs an array that is contiguous and writable")
    exported = (ctypes.c_char * view.nbytes).from_buffer(view)
    return ctypes.addressof(exported), view.nbytes, exported


class Buffer(Resource):
    """Memory that devices can reach. From Context.register() or Device.alloc()."""

    def __init__(self, pointer: int, context: Context) -> None:
        super().__init__(pointer, lib.peerdma_buffer_release, context)
        info = self._info()
        self.size: int = info.length
        self.memory: Literal["gpu", "host"] = "gpu" if info.memory == _native.MEMORY_GPU else "host"
        self.source: str = lib.peerdma_source_name(info.source).decode()
        self.gpu: int | None = info.gpu if info.gpu >= 0 else None

    def _info(self) -> _native.BufferInfo:
        info = _native.BufferInfo(size=ctypes.sizeof(_native.BufferInfo))
        check(lib.peerdma_buffer_get_info(self._open(), ctypes.byref(info)))
        return info

    @property
    def revoked(self) -> bool:
        """Whether the memory has been taken away."""
        return bool(self._info().revoked)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """A copy of `size` bytes, or of all that follow."""
        room = self.size - unsigned("offset", offset)
        size = max(room, 0) if size is None else unsigned("size", size)
        if size > room:
            raise ValueError(f"{size} bytes at {offset} do not fit in a buffer of {self.size}")
        copy = ctypes.create_string_buffer(size)
        check(lib.peerdma_buffer_download(self._open(), offset, copy, size))
        return copy.raw

    def write(self, data: bytes | bytearray | memoryview, offset: int = 0) -> None:
        raw = memoryview(data).tobytes()
        check(lib.peerdma_buffer_write(self._open(), unsigned("offset", offset), raw, len(raw)))


def _config(layout: Layout, slots: int, **fields: float) -> _native.StreamConfig:
    return _native.StreamConfig(
        size=ctypes.sizeof(_native.StreamConfig),
        frame_size=unsigned("the frame size", layout.size),
        slots=unsigned("slots", slots, 32),
        **fields,
    )


class Device(Resource):
    """A card, or the soft device. From Context.open()."""

    def __init__(self, pointer: int, context: Context) -> None:
        super().__init__(pointer, lib.peerdma_device_close, context)
        self._context = context
        info = _native.DeviceInfo(size=ctypes.sizeof(_native.DeviceInfo))
        check(lib.peerdma_device_get_info(pointer, ctypes.byref(info)))
        self.info = _describe(info)

    def alloc(self, size: int, memory: Memory = "gpu", gpu: str | int | None = None) -> Buffer:
        """Allocate and pin. "auto" gives host memory if the device cannot reach the GPU's."""
        if memory not in _MEMORY_FLAGS:
            raise ValueError(f"memory must be 'gpu', 'host' or 'auto', not {memory!r}")
        name = None if gpu is None else str(gpu).encode()
        size, flags = unsigned("size", size), _MEMORY_FLAGS[memory]
        pointer = _create(lib.peerdma_buffer_alloc, self._open(), name, size, flags)
        return Buffer(pointer, self._context)

    def buffer_size(self, shape: int | Sequence[int], dtype: object, slots: int) -> int:
        """How large a buffer such a stream needs."""
        config, size = _config(Layout.parse(shape, dtype), slots), ctypes.c_size_t()
        device = self._open()
        check(lib.peerdma_stream_buffer_size(device, ctypes.byref(config), ctypes.byref(size)))
        return size.value

    def stream(
        self,
        buffer: Buffer | Sequence[Buffer],
        shape: int | Sequence[int],
        dtype: object = "uint8",
        *,
        slots: int = 0,
        channel: int = 0,
        rate: float = 0,
        drop: bool = False,
        continuous: bool = False,
        packets: bool = False,
        playback: bool = False,
    ) -> Stream:
        """Divide a buffer into as many slots as fit, or make each buffer of a list one slot.

        The stream is not yet started.
        """
        buffers: list[Any] = list(buffer) if isinstance(buffer, Sequence) else [buffer]
        for each in buffers:
            if not isinstance(each, Buffer):
                raise TypeError(
                    f"a stream needs a Buffer or a list of them, not {type(each).__name__}; "
                    "make one with Context.register() or Device.alloc()"
                )
        layout = Layout.parse(shape, dtype)
        if packets and (drop or continuous):
            raise ValueError("packets keeps every packet, so it cannot go with drop or continuous")
        if playback and drop:
            raise ValueError("drop is for a capture; a playback sends every frame")
        if packets and not playback and layout.size % 64:
            raise ValueError(f"packets need a shape of a multiple of 64 bytes, not {layout.size}")
        flags = (
            (_native.STREAM_DROP if drop else 0)
            | (_native.STREAM_CONTINUOUS if continuous else 0)
            | (_native.STREAM_PACKETS if packets else 0)
            | (_native.STREAM_PLAYBACK if playback else 0)
        )
        channel = unsigned("channel", channel, 32)
        config = _config(layout, slots, flags=flags, channel=channel, rate=rate)
        device, handles = self._open(), [each._open() for each in buffers]
        if isinstance(buffer, Buffer):
            pointer = _create(lib.peerdma_stream_create, device, handles[0], ctypes.byref(config))
        else:
            array = (ctypes.c_void_p * len(handles))(*handles)
            create = lib.peerdma_stream_create_list
            pointer = _create(create, device, array, len(array), ctypes.byref(config))
        return Stream(pointer, self, buffers, layout, [each.gpu or 0 for each in buffers])


class Context(Resource):
    """Owns devices and buffers. Closing it closes them all."""

    def __init__(self) -> None:
        super().__init__(_create(lib.peerdma_open), lib.peerdma_close)

    def open(self, name: str) -> Device:
        """`name` is such as "xdma0", "0000:03:00.0" or "soft"."""
        return Device(_create(lib.peerdma_device_open, self._open(), name.encode()), self)

    def register(self, array: object) -> Buffer:
        """Pin a CUDA tensor or a host array, and keep it while a frame or a device can use it."""
        address, size, owner = _locate(array)
        buffer = Buffer(_native.adopt(self._open(), address, size, owner), self)
        # A fill that is still queued would land on top of the first frames.
        if buffer.gpu is not None:
            _native.finish_gpu_work(buffer.gpu)
        return buffer


def capture(
    device: str,
    shape: int | Sequence[int],
    dtype: object = "uint8",
    *,
    memory: Memory = "gpu",
    gpu: str | int | None = None,
    slots: int = 8,
    channel: int = 0,
    rate: float = 0,
    drop: bool = False,
    continuous: bool = False,
    packets: bool = False,
) -> Stream:
    """A started stream of frames of this shape, with a context, device and buffer of its own."""
    context = Context()
    try:
        source = context.open(device)
        buffer = source.alloc(source.buffer_size(shape, dtype, slots), memory, gpu)
        stream = source.stream(
            buffer,
            shape,
            dtype,
            channel=channel,
            rate=rate,
            drop=drop,
            continuous=continuous,
            packets=packets,
        )
        stream.start()
    except BaseException:
        context.close()
        raise
    stream._own_context = context
    return stream
