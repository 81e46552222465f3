# SPDX-License-Identifier: MIT
"""Following PyTorch's and CuPy's CUDA streams, so that a slot waits for the right ones.

CUDA cannot say which streams have work on some memory. So the extension asks each framework for its
current stream whenever a frame changes hands, and the calls that switch streams are wrapped to tell
it too. So are those that capture a graph, during which no memory may be freed. Neither framework is
imported here.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _native

_getters: list[Callable[[int], object]] = []
_lock = threading.Lock()


def _tell_after(owner: object, name: str) -> None:
    switch = getattr(owner, name, None)
    if switch is None:
        return

    @functools.wraps(switch)
    def switch_and_tell(*arguments: object, **keywords: object) -> object:
        result = switch(*arguments, **keywords)
        _native.note_streams()
        return result

    setattr(owner, name, switch_and_tell)


def _hold_frees_between(owner: object, begin_name: str, end_name: str) -> None:
    begin, end = getattr(owner, begin_name, None), getattr(owner, end_name, None)
    if begin is None or end is None:
        return
    capturing: set[int] = set()

    def allow(self: object) -> None:
        if id(self) in capturing:
            capturing.discard(id(self))
            _native.hold_frees(False)

    @functools.wraps(begin)
    def hold_and_begin(self: object, *arguments: object, **keywords: object) -> object:
        if id(self) in capturing:
            return begin(self, *arguments, **keywords)
        _native.hold_frees(True)
        capturing.add(id(self))
        try:
            return begin(self, *arguments, **keywords)
        except BaseException:
            allow(self)
            raise

    @functools.wraps(end)
    def end_and_allow(self: object, *arguments: object, **keywords: object) -> object:
        try:
            return end(self, *arguments, **keywords)
        finally:
            allow(self)

    setattr(owner, begin_name, hold_and_begin)
    setattr(owner, end_name, end_and_allow)


def _follow_torch(torch: Any) -> None:
    # A build without CUDA lacks this.
    getter = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    if getter is None:
        return
    _getters.append(getter)
    for name in ("_cuda_setStream", "_accelerator_setStream"):
        _tell_after(torch._C, name)
    for name in ("__enter__", "__exit__"):
        _tell_after(torch.cuda.Stream, name)
    _hold_frees_between(torch.cuda.CUDAGraph, "capture_begin", "capture_end")


def _follow_cupy(cupy: Any) -> None:
    _getters.append(cupy.cuda.get_current_stream)
    for name in ("__enter__", "__exit__", "use"):
        _tell_after(cupy.cuda.Stream, name)
        _tell_after(cupy.cuda.ExternalStream, name)
    _hold_frees_between(cupy.cuda.Stream, "begin_capture", "end_capture")


_unseen = {"torch": _follow_torch, "cupy": _follow_cupy}
FOLLOWED = tuple(_unseen)


def find() -> bool:
    """Returns False if another thread is still importing one."""
    with _lock:
        for name in [name for name in _unseen if sys.modules.get(name)]:
            if getattr(sys.modules[name].__spec__, "_initializing", False):
                return False
            _unseen[name](sys.modules[name])
            del _unseen[name]
    return True


def stream_handle(stream: Any) -> int:
    """CUDA's handle for a stream of PyTorch's, CuPy's or Numba's, or for a plain number."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr", "handle"):
        stream = getattr(stream, name, stream)
    handle = getattr(stream, "value", stream) or 0
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"a CUDA stream or its handle is needed, not {stream!r}")
    return handle


_native.set_frameworks(find, _getters)
