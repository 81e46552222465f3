# SPDX-License-Identifier: MIT
"""The library's errors as exceptions, and the package's own complaints."""

from __future__ import annotations

import errno
import math
import operator
import sys
import warnings


class Error(OSError):
    """A call failed. `errno` is the library's code, and `strerror` gives cause and remedy."""


class Revoked(Error):
    """The memory was freed or released."""


class DeviceGone(Error):
    """The device was closed, unbound or removed."""


class StreamEnded(Error):
    """The stream was stopped, and no frame is left."""


class Timeout(Error, TimeoutError):
    """Nothing came in time."""


class Unsupported(Error):
    """This GPU, driver or memory cannot do it."""


_CLASSES: dict[int, type[Error]] = {
    errno.ESTALE: Revoked,
    errno.ENODEV: DeviceGone,
    errno.EPIPE: StreamEnded,
    errno.ETIMEDOUT: Timeout,
    errno.EOPNOTSUPP: Unsupported,
}


def error(code: int, message: str) -> Error:
    return _CLASSES.get(code, Error)(code, message)


_INNER = ("peerdma.", "contextlib", "weakref")


def warn(message: str) -> None:
    """A RuntimeWarning, at the line of the program that called into the package."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_INNER):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def unsigned(name: str, value: int, bits: int = 64) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    value = operator.index(value)
    if not 0 <= value < 1 << bits:
        raise ValueError(f"{name} must be from 0 to {(1 << bits) - 1}, not {value}")
    return value


def nanoseconds(name: str, seconds: float) -> int:
    if not 0 <= seconds < 1e9:
        raise ValueError(f"{name} must be from 0 to a billion seconds, not {seconds}")
    return math.ceil(seconds * 1e9)
