# SPDX-License-Identifier: MIT
"""Where a stream's slots lie in an array of the program's."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TypeVar

from ._buffer import Array
from ._errors import Error, warn
from ._layout import Layout

_T = TypeVar("_T")

# What any card may ask of a slot's start. The largest cache line is this long.
_ALIGNMENT = 128


def stride_for(array: Array, frame: Layout) -> int:
    """A stride that makes the array's rows the slots; 0 if it has no rows."""
    shape, dimensions = array.shape, len(frame.shape)
    if len(shape) < 2:
        return 0
    row = array.size // shape[0]
    is_alike = array.item_size == frame.element.size and frame.is_dense
    # Several rows to a frame, or several frames to a row, if the shapes leave no doubt.
    if is_alike and (shape[1:] == frame.shape[1:] or shape[-dimensions:] == frame.shape):
        return frame.size
    is_padded = (
        shape[2:] == frame.shape[1:] if is_alike else len(shape) == 2 and array.item_size == 1
    )
    if row == frame.size or (row > frame.size and is_padded):
        return row
    raise ValueError(
        f"frames of {frame.element.dtype} {frame.shape} have {frame.size} bytes, and the rows of "
        f"an array of {shape} have {row}; check the dtype, and give the array one row for each slot"
    )


def place(array: Array, stride: int, create: Callable[[int], _T]) -> _T:
    """Call `create` with the first slot's offset: 0, unless the card needs another."""
    try:
        return create(0)
    except Error as error:
        if error.errno != errno.EINVAL or "start on" not in (error.strerror or ""):
            raise
        offset = -array.address % _ALIGNMENT
        if stride or not offset:
            raise Error(
                errno.EINVAL,
                f"{error.strerror}. Make a host array with peerdma.empty(), and pad its rows to a "
                f"multiple of {_ALIGNMENT} bytes",
            ) from None

    created = create(offset)
    warn(
        f"the card needs slots on a cache line, so they begin {offset} bytes into the array; find "
        "each at frame.offset, or make the array with peerdma.empty()"
    )
    return created
