# SPDX-License-Identifier: MIT
"""DMA between PCIe devices and GPU memory. Start with capture()."""

from ._buffer import Buffer, empty
from ._card import Interrupt, Registers
from ._context import Context, Holder, Status, capture, playback, status
from ._device import Device, DeviceInfo, devices
from ._errors import DeviceGone, Error, Revoked, StreamEnded, Timeout, Unsupported
from ._format import Format, Origin
from ._frame import Frame, FrameFlags
from ._loop import Loop
from ._native import VERSION as _VERSION
from ._pair import Delays, Pair
from ._recorder import Recorder, RecorderStats
from ._stats import Stats
from ._stream import Stream

__version__ = _VERSION

__all__ = [
    "Buffer",
    "Context",
    "Delays",
    "Device",
    "DeviceGone",
    "DeviceInfo",
    "Error",
    "Format",
    "Frame",
    "FrameFlags",
    "Holder",
    "Interrupt",
    "Loop",
    "Origin",
    "Pair",
    "Recorder",
    "RecorderStats",
    "Registers",
    "Revoked",
    "Stats",
    "Status",
    "Stream",
    "StreamEnded",
    "Timeout",
    "Unsupported",
    "capture",
    "devices",
    "empty",
    "playback",
    "status",
]
