# SPDX-License-Identifier: MIT
"""From the arguments of a stream to the library's config."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from . import _native
from ._errors import nanoseconds, unsigned
from ._format import Fields, Format, Origin, describe
from ._layout import Layout


class Config(NamedTuple):
    """As in struct peerdma_stream_config."""

    frame_size: int
    slots: int = 0
    flags: int = 0
    channel: int = 0
    stride: int = 0
    offset: int = 0
    rate: float = 0
    limit: int = 0
    history: int = 0
    history_ns: int = 0
    window: int = 0
    step: int = 0
    format: Fields | None = None


class Plan(NamedTuple):
    config: Config
    frame: Layout
    given: Layout  # of what acquire() gives: a frame, or a window
    spin: float

    @property
    def is_playback(self) -> bool:
        return bool(self.config.flags & _native.STREAM_PLAYBACK)

    @property
    def drops(self) -> bool:
        return bool(self.config.flags & (_native.STREAM_DROP | _native.STREAM_NEWEST))

    def with_slots(self, slots: int) -> Plan:
        return self._replace(config=self.config._replace(slots=slots))


def _layout(
    origin: Origin | None, shape: int | Sequence[int] | None, dtype: object, pitch: int
) -> Layout:
    if shape is not None:
        own = origin.dtype if origin else "uint8"
        return Layout.parse(shape, own if dtype is None else dtype, pitch)
    if origin is None:
        raise TypeError("give the frames' shape; only replay: and shared: know it themselves")
    if dtype is None or Layout.parse(1, dtype).element == Layout.parse(1, origin.dtype).element:
        return Layout.parse(origin.shape, origin.dtype, origin.pitch)
    return Layout.parse(max(origin.frame_size // Layout.parse(1, dtype).size, 1), dtype)


def _flags(size: int, **wanted: bool) -> int:
    if wanted["packets"] and (wanted["drop"] or wanted["continuous"]):
        raise ValueError("packets keeps every packet, so it cannot go with drop or continuous")
    if wanted["playback"] and wanted["drop"]:
        raise ValueError("drop is for a capture; a playback sends every frame")
    if wanted["packets"] and not wanted["playback"] and size % 64:
        raise ValueError(f"packets need a shape of a multiple of 64 bytes, not {size}")
    return sum(getattr(_native, f"STREAM_{name.upper()}") for name, on in wanted.items() if on)


def plan(
    origin: Origin | None,
    shape: int | Sequence[int] | None,
    dtype: object,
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
) -> Plan:
    if not spin >= 0:
        raise ValueError(f"spin must be 0 or more seconds, not {spin}")
    frame = given = _layout(origin, shape, dtype, pitch)
    if unsigned("window", window):
        given = Layout.parse(
            (window, *frame.shape[1:]),
            frame.element.dtype,
            0 if frame.is_dense else frame.strides[0],
        )
        continuous = True
    kinds = {"drop": drop, "continuous": continuous, "packets": packets, "playback": playback}
    flags = _flags(frame.size, **kinds, flush=flush, newest=newest, unpaced=fast)

    is_as_it_was = (
        origin and format is None and frame.element == Layout.parse(1, origin.dtype).element
    )
    config = Config(
        frame.size,
        unsigned("slots", slots, 32),
        flags,
        unsigned("channel", channel, 32),
        rate=rate,
        limit=unsigned("limit", limit),
        history=unsigned("history", history),
        history_ns=nanoseconds("history_seconds", history_seconds),
        window=given.size if window else 0,
        step=unsigned("step", unsigned("step", step) * frame.strides[0]),
        format=None if is_as_it_was else describe(frame, format, not (continuous or packets)),
    )
    return Plan(config, frame, given, spin)
