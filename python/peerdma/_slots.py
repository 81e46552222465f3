# SPDX-License-Identifier: MIT
"""Where a stream's slots lie in an array of the program's."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TypeVar

from ._buffer import Array
from ._errors import Error, warn
from ._layout import strides_of

_T = TypeVar("_T")

# What any card may ask of a slot's start. The largest cache line is this long.
_ALIGNMENT = 128


def stride_for(array: Array, frame_size: int) -> int:
    """A stride that makes the array's rows the slots; 0 if it has no rows."""
    rows = strides_of(array.shape, array.item_size)[:-1]
    if not rows:
        return 0
    if frame_size in rows or not frame_size % rows[0]:
        return frame_size
    if rows[0] > frame_size:
        return rows[0]
    raise ValueError(
        f"frames of {frame_size} bytes do not match the rows of an array of {array.shape}, which "
        f"have {rows[0]}; give the array one row for each slot"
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
