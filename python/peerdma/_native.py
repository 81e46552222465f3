# SPDX-License-Identifier: MIT
"""libpeerdma and the glue, through ctypes. Calls into libpeerdma release the GIL."""

from __future__ import annotations

import ctypes
import operator
from ctypes import c_char, c_char_p, c_double, c_int, c_int32, c_size_t, c_uint, c_void_p
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from pathlib import Path

from ._errors import error

_HERE = Path(__file__).parent
_LIBRARY = "libpeerdma.so.0"

# A wheel brings its own copy. A distribution's package leaves it out.
lib = ctypes.CDLL(str(_HERE / _LIBRARY) if (_HERE / _LIBRARY).exists() else _LIBRARY)
glue = ctypes.PyDLL(str(_HERE / "libglue.so"))

ALLOC_HOST = 1 << 17
ALLOC_OR_HOST = 1 << 18
STREAM_PLAYBACK = 1 << 0
STREAM_DROP = 1 << 1
STREAM_CONTINUOUS = 1 << 2
STREAM_PACKETS = 1 << 3
MEMORY_GPU = 1


class BufferInfo(ctypes.Structure):
    _fields_ = (
        *((name, u32) for name in ("size", "source", "memory", "properties", "revoked")),
        ("gpu", c_int32),
        ("length", u64),
        ("host_pointer", c_void_p),
        ("gpu_pointer", c_void_p),
        ("gpu_uuid", c_char * 48),
        ("gpu_pci_address", c_char * 16),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        *((name, u32) for name in ("size", "capabilities", "capture_channels")),
        *((name, u32) for name in ("playback_channels", "bars", "irqs", "dma_bits", "alignment")),
        ("name", c_char * 48),
        ("address", c_char * 16),
        ("driver", c_char * 48),
        ("node", c_char * 64),
    )


class StreamConfig(ctypes.Structure):
    _fields_ = (
        ("size", u32),
        ("flags", u32),
        ("frame_size", u64),
        ("slots", u32),
        ("channel", u32),
        ("stride", u64),
        ("offset", u64),
        ("rate", c_double),
        ("limit", u64),
    )


class StreamStats(ctypes.Structure):
    _fields_ = (
        ("size", u32),
        ("flags", u32),
        *((name, u64) for name in ("frames", "bytes", "lost", "lost_bytes", "unfinished")),
        *((name, u64) for name in ("starved", "pending", "active_ns")),
    )


class Frame(ctypes.Structure):
    _fields_ = (
        ("size", u32),
        ("slot", u32),
        ("offset", u64),
        ("host_pointer", c_void_p),
        ("gpu_pointer", c_void_p),
        *((name, u64) for name in ("bus_address", "length", "sequence", "position")),
        ("timestamp_ns", u64),
        ("lost", u32),
        ("flags", u32),
    )


class Tensor(ctypes.Structure):
    """DLPack's."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device", c_int32),
        ("dimensions", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", u64),
    )


DeviceVisitor = ctypes.CFUNCTYPE(c_int, ctypes.POINTER(DeviceInfo), c_void_p)

_P = c_void_p
_ARGUMENTS: dict[str, tuple[type, ...]] = {
    "open": (_P,),
    "close": (_P,),
    "source_name": (c_uint,),
    "device_list": (DeviceVisitor, _P),
    "device_open": (_P, c_char_p, _P),
    "device_get_info": (_P, _P),
    "device_close": (_P,),
    "buffer_adopt": (_P, _P, c_size_t, c_uint, _P, ctypes.py_object, _P),
    "buffer_alloc": (_P, c_char_p, c_size_t, c_uint, _P),
    "buffer_get_info": (_P, _P),
    "buffer_write": (_P, c_size_t, _P, c_size_t),
    "buffer_download": (_P, c_size_t, _P, c_size_t),
    "buffer_release": (_P,),
    "stream_buffer_size": (_P, _P, _P),
    "stream_create": (_P, _P, _P, _P),
    "stream_create_list": (_P, _P, c_size_t, _P, _P),
    "stream_start": (_P,),
    "stream_stop": (_P,),
    "stream_acquire": (_P, c_int, _P),
    "stream_queue": (_P, _P),
    "stream_fd": (_P, _P),
    "stream_get_stats": (_P, _P),
    "stream_release": (_P,),
    "cuda_queue_after_all": (_P, _P),
}
for _name, _types in _ARGUMENTS.items():
    getattr(lib, f"peerdma_{_name}").argtypes = _types
lib.peerdma_last_error.restype = c_char_p
lib.peerdma_source_name.restype = c_char_p
lib.peerdma_version.restype = c_char_p
glue.glue_capsule.argtypes = (ctypes.py_object, _P, ctypes.c_bool)
glue.glue_capsule.restype = ctypes.py_object
glue.glue_hold.argtypes = (_P, _P, _P)
glue.glue_hold.restype = ctypes.py_object
glue.glue_keep.argtypes = glue.glue_let_go.argtypes = (ctypes.py_object,)
glue.glue_buffer_base.restype = ctypes.py_object


def version() -> str:
    return str(lib.peerdma_version().decode())


def check(result: int) -> None:
    if result < 0:
        raise error(-result, lib.peerdma_last_error().decode(errors="replace"))


def unsigned(name: str, value: int, bits: int = 64) -> int:
    """ctypes would wrap a number that is out of range, in silence."""
    value = operator.index(value)
    if not 0 <= value < 1 << bits:
        raise ValueError(f"{name} must be from 0 to {(1 << bits) - 1}, not {value}")
    return value


def adopt(context: int, address: int, size: int, owner: object) -> int:
    """Register memory. The library keeps its `owner` until nothing can reach the memory."""
    buffer = c_void_p()
    glue.glue_keep(owner)
    result = lib.peerdma_buffer_adopt(
        context, address, size, 0, glue.glue_let_go, owner, ctypes.byref(buffer)
    )
    try:
        check(result)
    finally:
        if result:
            glue.glue_let_go(owner)
    return buffer.value or 0


def hold(stream: int) -> object | None:
    """An object that keeps the stream's frames and their memory; None if they have gone."""
    held: object = glue.glue_hold(stream, lib.peerdma_stream_hold, lib.peerdma_stream_drop)
    return held


def finish_gpu_work(ordinal: int) -> None:
    """Wait for all that the GPU's primary context has been given."""
    cuda = ctypes.CDLL("libcuda.so.1")
    device, context = c_int(), c_void_p()
    if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDevicePrimaryCtxRetain(
        ctypes.byref(context), device
    ):
        raise RuntimeError(f"CUDA cannot use GPU {ordinal}")
    cuda.cuCtxPushCurrent_v2(context)
    result = cuda.cuCtxSynchronize()
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(device)
    if result:
        raise RuntimeError(f"earlier work on GPU {ordinal} failed with CUDA error {result}")
