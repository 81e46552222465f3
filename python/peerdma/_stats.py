# SPDX-License-Identifier: MIT
"""A stream's counters."""

from __future__ import annotations

from typing import NamedTuple

from . import _native


class Stats(NamedTuple):
    """A stream's books, since it was made."""

    frames: int
    bytes: int
    lost: int
    lost_bytes: int
    unfinished: int
    starved: int
    pending: int
    active_ns: int
    deferred: int
    queued: int
    polled: bool
    flushed: bool
    cut: bool
    skipped: int
    copied: int
    left_over: int
    readers: int
    cut_off: int


def read_stats(stream: _native.Handle) -> Stats:
    numbers, flags, more = _native.stream_stats(stream)
    polled, flushed = bool(flags & _native.STATS_POLLED), bool(flags & _native.STATS_FLUSHED)
    return Stats(*numbers, polled, flushed, bool(flags & _native.STATS_CUT), *more)
