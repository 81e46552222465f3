# SPDX-License-Identifier: MIT
"""Frames as arrays: types, pitch, copies, and the program's own arrays. On soft and host memory."""

import copy
import ctypes
import hashlib
import pickle

import numpy as np
import peerdma
from common import PATIENCE, is_starved
from unit import raises, run

RECORD = np.dtype([("time", ">u4"), ("i", "<i2"), ("q", "<i2")])
PADDED = np.dtype([("wide", "f8"), ("narrow", "u1")], align=True)


def capture(shape, dtype="uint8", **options):
    return peerdma.capture("soft", shape, dtype, memory="host", **options)


def test_each_type_is_the_frames_bytes():
    for dtype in (
        "float16",
        "complex64",
        np.complex128,
        ">i2",
        np.dtype(">f4"),
        "<u2",
        RECORD,
        PADDED,
    ):
        with capture((3, 5), dtype) as stream, stream.acquire() as frame:
            array = np.asarray(frame)
            assert (array.dtype, array.shape, frame.dtype) == (np.dtype(dtype), (3, 5), array.dtype)
            assert ctypes.string_at(array.ctypes.data, array.nbytes) == frame.tobytes()
            assert np.shares_memory(array, np.frombuffer(frame, np.uint8))
            if array.dtype.isnative and not array.dtype.names:
                assert np.from_dlpack(frame).dtype == array.dtype
            else:
                with raises(BufferError, "numpy.asarray"):
                    np.from_dlpack(frame)


def test_a_type_that_numpy_lacks_is_not_passed_off_as_another():
    with capture(4, "bfloat16") as stream, stream.acquire() as frame:
        assert frame.length == 8
        with raises(TypeError, "torch.from_dlpack"):
            np.asarray(frame)
    for dtype in (object, "U4", "no such type", [("a", object)], "(2,)i4"):
        with raises(ValueError, "dtype must be"):
            capture(4, dtype)


def test_a_pitch_leaves_the_padding_out():
    with capture((4, 5, 3), "uint16", pitch=64) as stream, stream.acquire() as frame:
        whole = np.frombuffer(frame.tobytes(), np.uint16).reshape(4, 32)
        for array in (np.asarray(frame), np.from_dlpack(frame), np.asarray(frame.copy())):
            assert np.array_equal(array, whole[:, :15].reshape(4, 5, 3))
        with raises(BufferError, "not contiguous"):
            hashlib.sha256(frame)
    for shape, pitch in (((4, 5), 8), ((4, 5), 11), (20, 64)):
        with raises(ValueError, "pitch"):
            capture(shape, "uint16", pitch=pitch)


def test_a_copy_holds_no_slot_and_says_that_it_is_one():
    pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_of.argtypes, pointer_of.restype = (ctypes.py_object, ctypes.c_char_p), ctypes.c_void_p
    with capture(64, slots=1) as stream:
        with stream.acquire() as frame:
            sent, kept = frame.tobytes(), frame.copy()
            capsule = frame.__dlpack__(max_version=(1, 0), copy=True)
        assert stream.acquire(PATIENCE).tobytes() != sent
    words = (ctypes.c_uint64 * 5).from_address(pointer_of(capsule, b"dltensor_versioned"))
    assert words[3] == 2 and ctypes.string_at(words[4], 64) == sent
    assert (kept.sequence, np.asarray(kept).tobytes()) == (0, sent)


def test_every_way_to_an_array_holds_the_slot():
    ways = (np.asarray, np.frombuffer, lambda frame: np.ndarray(8, np.uint8, frame))
    for dtype in ("uint8", PADDED):
        for way in ways:
            with capture(64, dtype, slots=1) as stream:
                with stream.acquire() as frame:
                    array = way(frame)
                del frame
                assert is_starved(stream)
                del array
                assert stream.acquire(PATIENCE).sequence == 1


def test_what_cannot_be_pickled_says_what_to_do():
    with capture(64) as stream, stream.acquire() as frame:
        for way in (pickle.dumps, copy.copy, copy.deepcopy):
            with raises(TypeError, "frame.copy()"):
                way(frame)
        with raises(TypeError, "in the process that uses it"):
            pickle.dumps(stream)
        assert pickle.loads(pickle.dumps(np.asarray(frame.copy()))).tobytes() == frame.tobytes()


def test_the_rows_of_an_array_are_the_slots():
    for rows, shape, place in (
        ((8, 1000), 1000, lambda ring, slot: ring[slot]),
        ((8, 1024), 1000, lambda ring, slot: ring[slot, :1000]),
        ((24, 5), (3, 5), lambda ring, slot: ring[3 * slot : 3 * slot + 3]),
        ((2, 4, 7), 7, lambda ring, slot: ring[slot // 4, slot % 4]),
    ):
        ring = np.zeros(rows, np.int16)
        with peerdma.Context() as context:
            stream = context.open("soft").stream(context.register(ring), shape, "int16")
            stream.start()
            assert stream.slots == 8
            for frame in [stream.acquire(PATIENCE) for _ in range(8)]:
                assert np.array_equal(np.asarray(frame), place(ring, frame.slot))
                assert np.asarray(frame).ctypes.data == ring.ctypes.data + frame.offset


def test_rows_that_cannot_be_slots_are_refused():
    for ring, shape, dtype in (
        (np.zeros((8, 600), np.uint8), 1000, "uint8"),
        (np.zeros((8, 64, 64), np.uint8), (64, 64), "uint16"),
        (np.zeros((8, 64, 64), np.uint16), (64, 64), "uint8"),
        (np.zeros((8, 64, 64), np.uint8), (60, 60), "uint8"),
    ):
        with peerdma.Context() as context, raises(ValueError, "one row for each slot"):
            context.open("soft").stream(context.register(ring), shape, dtype)


def test_memory_that_a_capture_would_ruin_is_refused():
    with peerdma.Context() as context:
        device = context.open("soft")
        with raises(TypeError, "Python objects"):
            context.register(np.zeros(64, object))
        buffer = device.alloc(4096, "host")
        with device.stream(buffer, 64), raises(ValueError, "another capture"):
            device.stream(buffer, 64)
        assert device.stream(buffer, 64).slots == 64


def test_an_empty_array_starts_on_a_page():
    array = peerdma.empty((3, 5), RECORD)
    assert (array.ctypes.data % 4096, array.shape, array.dtype) == (0, (3, 5), RECORD)
    assert array.flags.writeable


run(globals())
