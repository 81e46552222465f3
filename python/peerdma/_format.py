# SPDX-License-Identifier: MIT
"""What a frame's bytes mean: from an array's layout to SigMF's terms, and back."""

from __future__ import annotations

import math
import re
from typing import Literal, NamedTuple

from . import _native
from ._layout import Layout

# Format's, then the height and the shape, as in struct peerdma_format.
Fields = tuple[float, str, int, str, str, int, int, tuple[int, int, int, int]]

_PIXELS = {
    ("uint8", ()): "grey8",
    ("uint8", (1,)): "grey8",
    ("uint16", ()): "grey16",
    ("uint16", (1,)): "grey16",
    ("uint8", (3,)): "rgb",
    ("uint8", (4,)): "rgba",
}
_DEPTHS = {"yuyv": (2,), "uyvy": (2,), "rgb": (3,), "bgr": (3,), "rgba": (4,), "bgra": (4,)}


class Format(NamedTuple):
    """What recordings and readers are told besides a frame's shape and dtype."""

    sample_rate: float = 0
    sample_type: str = ""
    """As SigMF names it. By default it follows the dtype; "ci16_le" pairs up int16."""
    channels: int = 1
    pixels: str = ""
    """By default grey or RGB for frames of such a shape, unless they are continuous."""
    bayer: str = ""
    width: int = 0
    """In pixels, where they are packed. By default it is the shape's second extent."""


class Origin(NamedTuple):
    """The stream that "replay:" or "shared:" gives."""

    shape: tuple[int, ...]
    dtype: str
    pitch: int
    format: Format
    frame_size: int
    slots: int
    frames: int
    missing: int
    finished: bool
    memory: Literal["gpu", "host"] | None
    """A publisher's."""


def _sample_type(layout: Layout) -> str:
    """Empty for a type that SigMF does not have."""
    found = re.fullmatch(
        r"([<>|])(?:([iu])([124])|(f)([48])|(c)(8|16))", layout.element.typestr or ""
    )
    if not found:
        return ""
    order, kind, size = filter(None, found.groups())
    number = f"cf{4 * int(size)}" if kind == "c" else f"r{kind}{8 * int(size)}"
    return number + {"<": "_le", ">": "_be", "|": ""}[order]


def describe(layout: Layout, given: Format | None, has_frames: bool) -> Fields:
    if given is not None and not isinstance(given, Format):
        raise TypeError(f"format must be a peerdma.Format, not {given!r}")
    given, own, shape = given or Format(), _sample_type(layout), layout.shape
    pixels, width, height = given.pixels, 0, 0
    if (
        has_frames
        and not pixels
        and len(shape) > 1
        and not (given.sample_rate or given.sample_type)
    ):
        pixels = _PIXELS.get((str(layout.element.dtype), shape[2:]), "")
    if pixels or given.bayer or given.width:
        if len(shape) < 2:
            raise ValueError(f"a picture needs a shape with rows, not {shape}")
        width, height = given.width or shape[1], shape[0]

    if given.sample_type == f"c{own[1:]}" != own and shape[-1] == 2 and layout.is_dense:
        shape = shape[:-1]
    elif not own or given.sample_type not in ("", own):
        shape = ()
    if len(shape) > 4 or max(layout.shape) >> 32:
        shape, pixels, width, height = (), "", 0, 0
    a, b, c, d = (*shape, 0, 0, 0, 0)[:4]
    sample_type = given.sample_type or own
    return (
        given.sample_rate,
        sample_type,
        given.channels,
        pixels,
        given.bayer,
        width,
        height,
        (a, b, c, d),
    )


def _element(sample_type: str) -> tuple[str, int, tuple[int, ...]]:
    """A dtype, the bytes of a sample, and the extents that a sample adds to a shape."""
    number, _, order = sample_type.partition("_")
    kind, size, is_complex = number[1], int(number[2:]) // 8, number[0] == "c"
    whole = 2 * size if is_complex else size
    if is_complex and kind == "f":
        kind, size = "c", whole
    name = {"i": "int", "u": "uint", "f": "float", "c": "complex"}[kind] + str(8 * size)
    return f">{kind}{size}" if order == "be" and size > 1 else name, whole, (2,) * (size < whole)


def origin_of(device: _native.Handle) -> Origin | None:
    found = _native.device_origin(device)
    if found is None:
        return None
    facts, (rate, sample_type, channels, pixels, bayer, width, height, extents) = found
    (dtype, sample, pair), size = _element(sample_type), facts[0]

    shape = (*extents, 0)[: (*extents, 0).index(0)]
    if not shape and height and size // height % sample == 0:
        row, shape = size // height // sample, (height, width, *_DEPTHS.get(pixels, ()))
        is_plain = sample == (2 if pixels in ("grey10", "grey12", "grey14", "grey16") else 1)
        if not is_plain or not (pixels.startswith("grey") or pixels in _DEPTHS):
            shape = (height, row)
    elif not shape:
        shape = (size // sample // channels, channels)[: 1 + (channels > 1)]
    pitch = 0 if math.prod(shape) * sample == size else size // shape[0]
    format = Format(rate, sample_type, channels, pixels, bayer, width)
    return Origin((*shape, *pair), dtype, pitch, format, *facts)
