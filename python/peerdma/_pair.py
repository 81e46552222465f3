# SPDX-License-Identifier: MIT
"""A thread that keeps a capture and its playback moving, and times the replies."""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING, NamedTuple

from . import _native
from ._errors import Error, unsigned
from ._handle import Resource

if TYPE_CHECKING:
    from ._stream import Stream


class Delays(NamedTuple):
    """From each frame's completion to that of its reply. Times are in seconds."""

    replies: int
    misses: int
    untimed: int
    stray: int
    unanswered: int
    median: float
    p999: float
    worst: float
    histogram: list[tuple[float, float, int]]


class Pair(Resource):
    """From Stream.pair(). Its thread runs until the pair or one of its streams is closed."""

    def __init__(
        self,
        capture: Stream | None,
        playback: Stream | None,
        deadline: float | None,
        cpu: int | None,
        poll: bool,
    ) -> None:
        if deadline is not None and not 0 < deadline < math.inf:
            raise ValueError(f"deadline must be None, or more than 0 seconds, not {deadline}")
        handle = _native.pair_create(
            capture._handle if capture else None,
            playback._handle if playback else None,
            poll,
            cpu is not None,
            unsigned("cpu", cpu or 0, 32),
            unsigned("deadline", math.ceil((deadline or 0) * 1e9)),
        )
        self._last: Delays | None = None
        super().__init__(handle, *filter(None, (capture, playback)))

    def delays(self, reset: bool = False) -> Delays:
        """`reset` counts anew from here, as after a warm-up. A closed pair keeps its last."""
        if self._last is not None:
            return self._last
        counts, (median, p999, worst), bins = _native.pair_delays(self._handle, reset)
        histogram = [(start / 1e9, end / 1e9, count) for start, end, count in bins]
        return Delays(*counts, median / 1e9, p999 / 1e9, worst / 1e9, histogram)

    def _release(self) -> None:
        with contextlib.suppress(Error, ValueError):
            self._last = self.delays()
        super()._release()
