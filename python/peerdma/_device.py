# SPDX-License-Identifier: MIT
"""Devices, and what is made from them."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from . import _native, _slots
from ._buffer import Buffer, register
from ._card import FilteredRegisters, Interrupt, Registers, transfers
from ._config import Config, Plan, plan
from ._errors import Unsupported, unsigned
from ._format import Format, origin_of
from ._handle import Resource
from ._layout import Layout
from ._stream import Slots, Stream

Memory = Literal["gpu", "host", "auto"]
_MEMORY_FLAGS = {"gpu": 0, "host": _native.ALLOC_HOST, "auto": _native.ALLOC_OR_HOST}

# Host arrays go to and from a card's memory through a buffer of this size at most.
_PIECE = 4 << 20


class DeviceInfo(NamedTuple):
    name: str
    address: str
    driver: str
    capture_channels: int
    playback_channels: int


def devices() -> list[DeviceInfo]:
    """Every device, the soft one last."""
    return [DeviceInfo(*fields) for fields, _ in _native.device_list()]


class Device(Resource):
    """A card, the soft device, a recording or another process's stream. From Context.open()."""

    def __init__(self, handle: _native.Handle, context: Resource) -> None:
        super().__init__(handle, context)
        self._context = context
        fields, (self._bars, self._capabilities) = _native.device_info(handle)
        self.info = DeviceInfo(*fields)
        self.origin = origin_of(handle)

    def start(self) -> None:
        """Reset a card that has failed, so that its registers can be set before a restart."""
        _native.device_start(self._handle)

    def registers(self, bar: int | None = None) -> Registers:
        """By default those of the first BAR that is open to programs: an XDMA card's user BAR."""
        if self._capabilities & _native.CAN_FILTER_REGISTERS:
            return FilteredRegisters(self, self.info.address, bar or 0)
        if bar is None and not self._bars:
            raise Unsupported(errno.EOPNOTSUPP, f"{self.info.name} has no registers for programs")
        return Registers(self, (self._bars & -self._bars).bit_length() - 1 if bar is None else bar)

    def interrupt(self, index: int = 0) -> Interrupt:
        """One of the card's logic. Make it before the card may raise it."""
        return Interrupt(self, index)

    def read_memory(
        self, address: int, size: int, *, channel: int = 0, timeout: float | None = 10
    ) -> bytes:
        """A copy of a memory-mapped card's own memory. `timeout` is in seconds."""
        copy = bytearray(unsigned("size", size))
        self.read_memory_into(address, copy, channel=channel, timeout=timeout)
        return bytes(copy)

    def read_memory_into(
        self, address: int, array: Any, *, channel: int = 0, timeout: float | None = 10
    ) -> None:
        """Fill a Buffer, a CUDA tensor or a host array from the card's memory."""
        self._transfer(array, address, False, channel, timeout)

    def write_memory(
        self, address: int, data: Any, *, channel: int = 0, timeout: float | None = 10
    ) -> None:
        """Copy a Buffer, a CUDA tensor, a host array or bytes into the card's memory."""
        self._transfer(data, address, True, channel, timeout)

    def _transfer(
        self, data: Any, address: int, to_card: bool, channel: int, timeout: float | None
    ) -> None:
        if isinstance(data, Buffer):
            data._finish_gpu_work()
            with transfers(self, data, data.size, to_card, channel, timeout) as copy:
                copy(data.size, address)
        elif getattr(data, "is_cuda", False) or hasattr(data, "__cuda_array_interface__"):
            with register(self._context, data) as buffer:
                self._transfer(buffer, address, to_card, channel, timeout)
        else:
            self._transfer_in_pieces(memoryview(data), address, to_card, channel, timeout)

    def _transfer_in_pieces(
        self, view: memoryview, address: int, to_card: bool, channel: int, timeout: float | None
    ) -> None:
        if not view.c_contiguous or (view.readonly and not to_card):
            raise ValueError("a transfer needs a contiguous array, and a writable one to read into")
        if not view.nbytes:
            return
        raw, size = view.cast("B"), min(view.nbytes, _PIECE)
        with (
            self.alloc(size, "host") as staging,
            transfers(self, staging, size, to_card, channel, timeout) as copy,
        ):
            for at in range(0, len(raw), size):
                piece = raw[at : at + size]
                if to_card:
                    staging.write(piece)
                copy(len(piece), address + at)
                if not to_card:
                    _native.buffer_read(staging._handle, 0, piece)

    def alloc(
        self,
        size: int,
        memory: Memory = "gpu",
        gpu: str | int | None = None,
        *,
        shareable: bool = False,
    ) -> Buffer:
        """Allocate and pin. "auto" gives host memory if the device cannot reach the GPU's.

        A stream can be published only from a shareable buffer, and has its windows copied less.
        """
        return self._alloc(size, memory, gpu, _native.ALLOC_SHAREABLE if shareable else 0)

    def _alloc(self, size: int, memory: Memory, gpu: str | int | None, flags: int) -> Buffer:
        if memory not in _MEMORY_FLAGS:
            raise ValueError(f"memory must be 'gpu', 'host' or 'auto', not {memory!r}")
        name, flags = None if gpu is None else str(gpu), flags | _MEMORY_FLAGS[memory]
        handle = _native.buffer_alloc(self._handle, name, unsigned("size", size), flags)
        buffer = Buffer(handle, self._context)
        buffer._is_shareable = bool(flags & _native.ALLOC_SHAREABLE)
        return buffer

    def buffer_size(
        self, shape: int | Sequence[int], dtype: object, slots: int, *, pitch: int = 0
    ) -> int:
        """How large a buffer such a stream needs."""
        config = Config(Layout.parse(shape, dtype, pitch).size, unsigned("slots", slots, 32))
        return _native.stream_buffer_size(self._handle, config)

    def stream(
        self,
        buffer: Buffer | Sequence[Buffer],
        shape: int | Sequence[int] | None = None,
        dtype: object = None,
        *,
        slots: int = 0,
        channel: int = 0,
        rate: float = 0,
        drop: bool = False,
        continuous: bool = False,
        packets: bool = False,
        playback: bool = False,
        pitch: int = 0,
        limit: int = 0,
        flush: bool = False,
        spin: float = 0,
        newest: bool = False,
        fast: bool = False,
        history: int = 0,
        history_seconds: float = 0,
        window: int = 0,
        step: int = 0,
        format: Format | None = None,
    ) -> Stream:
        """Divide a buffer into as many slots as fit, or make each buffer of a list one slot.

        The rows of a registered array are the slots. The stream is not yet started.
        """
        planned = plan(
            self.origin, shape, dtype, slots=slots, channel=channel, rate=rate, drop=drop,
            continuous=continuous, packets=packets, playback=playback, pitch=pitch, limit=limit,
            flush=flush, spin=spin, newest=newest, fast=fast, history=history,
            history_seconds=history_seconds, window=window, step=step, format=format,
        )  # fmt: skip
        return self._stream(buffer, planned)

    def _stride(self, planned: Plan) -> int:
        return _native.stream_buffer_size(self._handle, planned.with_slots(1).config)

    def _stream(self, buffer: Buffer | Sequence[Buffer], planned: Plan) -> Stream:
        buffers: list[Any] = list(buffer) if isinstance(buffer, Sequence) else [buffer]
        for each in buffers:
            if not isinstance(each, Buffer):
                raise TypeError(
                    f"a stream needs a Buffer or a list of them, not {type(each).__name__}; "
                    "make one with Context.register() or Device.alloc()"
                )
            if not planned.is_playback and any(user._captures() for user in each._children.alive()):
                raise ValueError(
                    "another capture writes into this buffer; close it, or use another"
                )
            each._finish_gpu_work()
        array = buffer._array if isinstance(buffer, Buffer) else None
        row = _slots.stride_for(array, planned.frame) if array else 0
        stride = row or self._stride(planned)

        def create(offset: int) -> Stream:
            config = planned.config._replace(stride=stride, offset=offset)
            if isinstance(buffer, Buffer):
                handle = _native.stream_create(self._handle, buffer._handle, config)
                count = config.slots or min((buffer.size - offset) // stride, _native.MAX_SLOTS)
            else:
                handles = tuple(each._handle for each in buffers)
                handle, count = _native.stream_create(self._handle, handles, config), len(buffers)
            return Stream(handle, self, Slots(buffers, count, offset, stride), planned)

        return _slots.place(array, row, create) if array else create(0)

    def _subscribe(self, planned: Plan) -> Stream:
        memory, handle = _native.stream_subscribe(self._handle, planned.config)
        count = planned.config.slots if planned.drops or not self.origin else self.origin.slots
        slots = Slots([Buffer(memory, self._context)], count, 0, self._stride(planned))
        slots.buffers[0]._is_shareable = not planned.drops
        return Stream(handle, self, slots, planned)
