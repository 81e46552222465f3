# SPDX-License-Identifier: MIT
"""The context, and the calls that set up a context, a device and a buffer for one stream."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._buffer import Buffer, register
from ._config import Plan, plan
from ._device import Device, Memory
from ._errors import Unsupported, warn
from ._format import Format
from ._handle import Resource
from ._stream import Stream


class Context(Resource):
    """Owns devices and buffers. Closing it closes them all."""

    def __init__(self) -> None:
        super().__init__(_native.context_open())

    def open(self, name: str) -> Device:
        """`name` is such as "xdma0", "0000:03:00.0", "soft", "replay:NAME" or "shared:NAME"."""
        return Device(_native.device_open(self._handle, os.fsencode(name)), self)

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


def _allocate(
    device: Device, planned: Plan, memory: Memory, gpu: str | int | None, shareable: bool
) -> Buffer:
    size = _native.stream_buffer_size(device._handle, planned.config)
    # Work on a captured frame is known, and ends before its slot goes back.
    flags = 0 if planned.is_playback else _native.ALLOC_NO_WAIT
    if shareable or planned.config.window:
        try:
            return device._alloc(size, memory, gpu, flags | _native.ALLOC_SHAREABLE)
        except Unsupported:
            # Windows do without, at the cost of a copy.
            if shareable:
                raise
    return device._alloc(size, memory, gpu, flags)


def _make_stream(
    device: Device, planned: Plan, memory: Memory | None, gpu: str | int | None, shareable: bool
) -> Stream:
    theirs = device.origin.memory if device.origin else None
    if not theirs or (planned.drops and (memory or shareable or gpu is not None)):
        buffer = _allocate(device, planned, memory or theirs or "gpu", gpu, shareable)
        return device._stream(buffer, planned)
    stream = device._subscribe(planned)
    if memory not in (None, "auto", stream._slots.buffers[0].memory):
        raise ValueError(
            f"a lossless reader has the publisher's memory, which is not {memory!r}; leave memory "
            "out, or give drop=True"
        )
    return stream


def _own_stream(
    name: str,
    shape: int | Sequence[int] | None,
    dtype: object,
    memory: Memory | None,
    gpu: str | int | None,
    slots: int | None,
    start: bool,
    shareable: bool = False,
    publish: str | None = None,
    **options: Any,
) -> Stream:
    context, shareable = Context(), shareable or publish is not None
    try:
        device = context.open(name)
        if device.origin and not device.origin.finished:
            warn(
                f"{name} was not finished; it has {device.origin.frames} frames, and whatever came "
                "after them is missing"
            )
        planned = plan(
            device.origin, shape, dtype, slots=8 << shareable if slots is None else slots, **options
        )
        if slots is None:
            planned = planned.with_slots(_native.stream_count_slots(device._handle, planned.config))
        stream = _make_stream(device, planned, memory, gpu, shareable)
        if publish is not None:
            stream.publish(publish)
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
    shape: int | Sequence[int] | None = None,
    dtype: object = None,
    *,
    memory: Memory | None = None,
    gpu: str | int | None = None,
    slots: int | None = None,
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
    newest: bool = False,
    fast: bool = False,
    history: int = 0,
    history_seconds: float = 0,
    window: int = 0,
    step: int = 0,
    format: Format | None = None,
    publish: str | None = None,
    shareable: bool = False,
) -> Stream:
    """A started stream of frames of this shape, with a context, device and buffer of its own.

    By default they are uint8, in GPU memory, in 8 slots and those that a history or windows need.
    "replay:" and "shared:" know their shape and dtype, and a reader has its publisher's memory.
    """
    return _own_stream(
        device,
        shape,
        dtype,
        memory,
        gpu,
        slots,
        start,
        shareable,
        publish,
        channel=channel,
        rate=rate,
        drop=drop,
        continuous=continuous,
        packets=packets,
        pitch=pitch,
        limit=limit,
        flush=flush,
        spin=spin,
        newest=newest,
        fast=fast,
        history=history,
        history_seconds=history_seconds,
        window=window,
        step=step,
        format=format,
    )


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
    return _own_stream(
        device,
        shape,
        dtype,
        memory,
        gpu,
        slots,
        start,
        playback=True,
        channel=channel,
        rate=rate,
        continuous=continuous,
        packets=packets,
        pitch=pitch,
        spin=spin,
    )
