# SPDX-License-Identifier: MIT
"""Gateware that makes each capture on a LitePCIe card begin with the start of a frame."""

from __future__ import annotations

from typing import Any

from migen import If, Module, Signal


class WholeFrames(Module):
    """Joins `source`, which ends each frame with `last`, to the sink of a LitePCIeDMA.

    LitePCIe reports no frame boundaries, so the host counts bytes from the moment that it enables
    the writer. This discards the frame that is under way then. Both must be in one clock domain.
    """

    def __init__(self, source: Any, sink: Any, enable: Any) -> None:
        self.open = Signal()
        # A camera may run on through a reset of the design.
        mid_frame, was_open = Signal(reset_less=True), Signal()

        self.sync += If(source.valid & source.ready, mid_frame.eq(~source.last))
        self.sync += was_open.eq(self.open)
        self.comb += self.open.eq(enable & (was_open | ~mid_frame))
        self.comb += If(self.open, source.connect(sink)).Else(source.ready.eq(1))
