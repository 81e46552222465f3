# SPDX-License-Identifier: MIT
"""How the bytes of a frame are seen as an array."""

from __future__ import annotations

import contextlib
import importlib
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._errors import unsigned


class Element(NamedTuple):
    dtype: Any  # a name, or else NumPy's type
    size: int
    dlpack_code: int  # -1 if DLPack has no such type
    typestr: str | None  # for the array interfaces
    letters: str | None  # for the buffer protocol


def _plain(name: str, size: int, code: int, letters: str) -> Element:
    return Element(name, size, code, f"{'<' if size > 1 else '|'}{name[0]}{size}", letters)


_ELEMENTS = {
    element.dtype: element
    for element in (
        *(_plain(f"int{8 << n}", 1 << n, 0, "bhiq"[n]) for n in range(4)),
        *(_plain(f"uint{8 << n}", 1 << n, 1, "BHIQ"[n]) for n in range(4)),
        *(_plain(f"float{16 << n}", 2 << n, 2, "efd"[n]) for n in range(3)),
        Element("bfloat16", 2, 4, None, None),
        Element("complex32", 4, 5, None, None),
        _plain("complex64", 8, 5, "Zf"),
        _plain("complex128", 16, 5, "Zd"),
        _plain("bool", 1, 6, "?"),
    )
}


def _from_numpy(dtype: object) -> Element | None:
    try:
        numpy = importlib.import_module("numpy")
        found = numpy.dtype(dtype)
    except (ImportError, TypeError, ValueError):
        return None
    if found.isnative and found.name in _ELEMENTS:
        return _ELEMENTS[found.name]
    if found.hasobject or not found.itemsize or not (found.names or found.kind in "iufc"):
        return None

    # NumPy cannot read every structure back from its own letters.
    letters = None
    with contextlib.suppress(ValueError, RuntimeError):
        view = memoryview(numpy.empty(2, found))
        if numpy.asarray(view).dtype == found:
            letters = view.format
    return Element(found, found.itemsize, -1, found.str, letters)


def _element(dtype: object) -> Element:
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    element = _ELEMENTS.get(name) or (None if dtype is None else _from_numpy(dtype))
    if element is None:
        raise ValueError(
            f"dtype must be one of {', '.join(_ELEMENTS)}, or with NumPy installed a structured or "
            f"byte-ordered type such as '>i2'; not {dtype!r}"
        )
    return element


def strides_of(shape: Sequence[int], item: int) -> tuple[int, ...]:
    """Those of a contiguous array in row-major order."""
    return tuple(item * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Layout(NamedTuple):
    shape: tuple[int, ...]
    element: Element
    strides: tuple[int, ...]
    size: int

    @classmethod
    def parse(cls, shape: int | Sequence[int], dtype: object, pitch: int = 0) -> Layout:
        """`dtype` is a name, or a type of NumPy's, CuPy's or PyTorch's."""
        element = _element(dtype)
        extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        if not extents or min(extents) < 1:
            raise ValueError(f"a frame's shape must be made of positive numbers, not {shape!r}")

        row, *inner = strides_of(extents, element.size)
        if unsigned("pitch", pitch) and (pitch < row or pitch % element.size or not inner):
            raise ValueError(
                f"pitch is the bytes from one row to the next, so it needs a shape with rows, and "
                f"must be a multiple of {element.size} that is {row} or more; not {pitch}"
            )
        row = pitch or row
        return cls(
            extents, element, (row, *inner), unsigned("the frame size", extents[0] * row, 63)
        )

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: object) -> Layout:
        """For a loop's result, which may have no dimension."""
        element = _element(dtype)
        strides = strides_of(shape, element.size)
        return cls(tuple(shape), element, strides, math.prod(shape) * element.size)

    @property
    def is_dense(self) -> bool:
        return self.size == math.prod(self.shape) * self.element.size

    def format(self) -> _native.Format:
        element = self.element
        letters = element.letters.encode() if element.letters else None
        return _native.Format(
            self, self.shape, self.strides, self.size, element.size, element.dlpack_code, letters
        )
