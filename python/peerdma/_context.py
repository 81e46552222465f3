# SPDX-License-Identifier: MIT
"""The context, and the calls that set up a context, a device and a buffer for one stream."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._buffer import Buffer, register
from ._device import Device, Memory
from ._handle import Resource
from ._stream import Stream


class Context(Resource):
    """Owns devices and buffers. Closing it closes them all."""

    def __init__(self) -> None:
        super().__init__(_native.context_open())

    def open(self, name: str) -> Device:
        """`name` is such as "xdma0", "0000:03:00.0" or "soft"."""
        return Device(_native.device_open(self._handle, name), self)

    def register(self, array: object) -> Buffer:
        """Pin a CUDA tensor or a host array, and keep it while a frame or a device can use it."""
        return register(self, array)


class Holder(NamedTuple):
    """One pinned buffer, and who holds it."""

    pid: int
    command: str
    source: str
    length: int
    pinned_bytes: int
    mappings: int


class Status(NamedTuple):
    """Totals for the whole system, and this user's buffers; for root, everybody's."""

    buffers: int
    mappings: int
    pinned_bytes: int
    quarantined: int
    parked: int
    holders: list[Holder]


def status() -> Status:
    """What is pinned, as `peerdma status` shows it. Needs the kernel modules."""
    with Context() as context:
        totals, holders = _native.status(context._handle)
    return Status(*totals, [Holder(each[0], os.fsdecode(each[1]), *each[2:]) for each in holders])


def _own_stream(
    name: str,
    shape: int | Sequence[int],
    dtype: object,
    memory: Memory,
    gpu: str | int | None,
    slots: int,
    start: bool,
    **options: Any,
) -> Stream:
    context = Context()
    try:
        device = context.open(name)
        size = device.buffer_size(shape, dtype, slots, pitch=options["pitch"])
        # Work on a captured frame is known, and ends before its slot goes back.
        flags = 0 if options.get("playback") else _native.ALLOC_NO_WAIT
        stream = device.stream(device._alloc(size, memory, gpu, flags), shape, dtype, **options)
        if start:
            stream.start()
    except BaseException:
        context._release()
        raise
    stream._own_context = context
    stream._ring.is_private = True
    return stream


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
    pitch: int = 0,
    limit: int = 0,
    flush: bool = False,
    spin: float = 0,
    start: bool = True,
) -> Stream:
    """A started stream of frames of this shape, with a context, device and buffer of its own."""
    kind = {"drop": drop, "continuous": continuous, "packets": packets, "flush": flush}
    numbers = {"channel": channel, "rate": rate, "pitch": pitch, "limit": limit, "spin": spin}
    return _own_stream(device, shape, dtype, memory, gpu, slots, start, **kind, **numbers)


def playback(
    device: str,
    shape: int | Sequence[int],
    dtype: object = "uint8",
    *,
    memory: Memory = "gpu",
    gpu: str | int | None = None,
    slots: int = 8,
    channel: int = 0,
    rate: float = 0,
    continuous: bool = False,
    packets: bool = False,
    pitch: int = 0,
    spin: float = 0,
    start: bool = True,
) -> Stream:
    """Like capture(), for frames that the program fills and sends."""
    kind = {"playback": True, "continuous": continuous, "packets": packets}
    numbers = {"channel": channel, "rate": rate, "pitch": pitch, "spin": spin}
    return _own_stream(device, shape, dtype, memory, gpu, slots, start, **kind, **numbers)
