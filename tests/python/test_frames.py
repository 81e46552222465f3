# SPDX-License-Identifier: MIT
"""The Python package, on the soft device and host memory."""

import errno
import gc
import os
import select
import signal
import subprocess
import sys
import threading
import time
import weakref
from itertools import islice, permutations

import numpy as np
import peerdma
from common import NEVER, PATIENCE, is_starved
from unit import raises, run

SHAPE = (3, 480)


def capture(shape=SHAPE, dtype="uint64", **options):
    return peerdma.capture("soft", shape, dtype, memory="host", **options)


def pattern(sequence):
    """From docs/test-pattern.md."""
    words = [sequence]
    for i in range(1, SHAPE[0] * SHAPE[1]):
        check = i * 0x9E3779B97F4A7C15 + sequence * 0xC2B2AE3D27D4EB4F
        shade = ((4 * (i % 480) + 8 * sequence) ^ (i // 480)) & 0xFF
        words.append(check & 0x00FF00FF00FF00FF | shade * 0x0100010001000100)
    return np.array(words, np.uint64).reshape(SHAPE)


def test_iteration_gives_frames_in_order():
    with capture(slots=2) as stream:
        for number, frame in enumerate(islice(stream, 20)):
            assert (frame.sequence, frame.length) == (number, 3 * 480 * 8)
            assert frame.flags in (0, peerdma.FrameFlags.STARVED)
            assert np.array_equal(np.from_dlpack(frame), pattern(number))
        assert frame.tobytes() == pattern(19).tobytes()
        assert stream.lost == 0


def test_every_export_is_the_same_memory():
    for dtype in ("uint8", "int16", "int32", "float32", np.float64, np.dtype("uint16")):
        with capture((2, 3, 4), dtype) as stream:
            frame = stream.acquire()
            through_dlpack, through_buffer = np.from_dlpack(frame), np.asarray(memoryview(frame))
            assert through_dlpack.ctypes.data == through_buffer.ctypes.data
            assert through_dlpack.dtype == through_buffer.dtype == dtype
            assert through_dlpack.shape == through_buffer.shape == (2, 3, 4)
            assert through_dlpack.strides == through_buffer.strides
            assert not hasattr(frame, "__cuda_array_interface__")


def test_a_slot_goes_back_with_its_last_export():
    exports = (
        lambda frame: np.from_dlpack(frame)[1:],
        lambda frame: memoryview(frame).cast("B")[1:],
        lambda frame: frame.__dlpack__(),
        lambda frame: frame.__dlpack__(max_version=(1, 0)),
    )
    with capture(slots=1) as stream:
        for number, export in enumerate(exports):
            with stream.acquire(PATIENCE) as frame:
                assert frame.sequence == number
                held = export(frame)
            assert is_starved(stream)
            del held
        assert stream.acquire(PATIENCE).sequence == len(exports)


def test_an_array_dies_while_an_exception_is_pending():
    with capture(slots=1) as stream:
        with raises(ZeroDivisionError):
            print(np.from_dlpack(stream.acquire()), stream.lost // 0)
        assert stream.acquire(PATIENCE).sequence == 1


def test_an_array_outlives_every_order_of_closing():
    for order in permutations(range(4)):
        context = peerdma.Context()
        device = context.open("soft")
        buffer = device.alloc(1 << 20, "host")
        stream = device.stream(buffer, SHAPE, "uint64")
        stream.start()
        array = np.from_dlpack(stream.acquire())
        for index in order:
            (context, device, buffer, stream)[index].close()
            assert stream.closed and list(stream) == []
        assert np.array_equal(array, pattern(0))


def test_a_registered_array_is_written_and_kept_alive():
    array = np.zeros((4, *SHAPE), np.uint64)
    alive = weakref.ref(array)
    with peerdma.Context() as context:
        stream = context.open("soft").stream(context.register(array), SHAPE, "uint64")
        del array
        gc.collect()
        stream.start()
        frame = stream.acquire()
        assert np.array_equal(alive()[0], pattern(0))
    assert alive() is not None
    frame.release()
    assert alive() is None


def test_a_list_of_arrays_is_one_stream():
    arrays = [np.zeros(SHAPE, np.uint64) for _ in range(10)]
    alive = [weakref.ref(array) for array in arrays]
    with peerdma.Context() as context:
        stream = context.open("soft").stream([*map(context.register, arrays)], SHAPE, "uint64")
        del arrays
        stream.start()
        for sequence, frame in enumerate(islice(stream, 25)):
            assert frame.slot == sequence % 10
            assert np.array_equal(alive[frame.slot](), pattern(sequence))
            assert frame.tobytes() == pattern(sequence).tobytes()
    assert all(array() is not None for array in alive)
    frame.release()
    assert all(array() is None for array in alive)


def test_closing_any_buffer_of_a_list_ends_its_stream():
    with peerdma.Context() as context:
        device = context.open("soft")
        buffers = [device.alloc(4096, "host") for _ in range(3)]
        with raises(peerdma.Error, "overlap"):
            device.stream([buffers[0], buffers[0]], 4096)
        with raises(TypeError, "register"):
            device.stream([np.zeros(4096)], 4096)
        stream = device.stream(buffers, 4096)
        stream.start()
        buffers[1].close()
        assert stream.closed and not buffers[0].closed


def test_a_buffer_is_read_and_written():
    with peerdma.Context() as context:
        buffer = context.open("soft").alloc(16, "host")
        buffer.write(b"abc", 13)
        assert buffer.read(12) == b"\0abc"
        assert (buffer.size, buffer.memory, buffer.gpu, buffer.revoked) == (16, "host", None, False)
        with raises(peerdma.Error, "do not fit"):
            buffer.write(b"abc", 14)
        with raises(ValueError, "do not fit"):
            buffer.read(17)


def test_another_thread_runs_during_a_wait_and_ends_it():
    for end in (peerdma.Stream.stop, peerdma.Stream.close):
        with capture(rate=NEVER) as stream:
            timer = threading.Timer(0.05, end, [stream])
            timer.start()
            assert list(stream) == []
            timer.join()
            with raises(peerdma.StreamEnded):
                stream.acquire()


def test_ctrl_c_ends_a_wait():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with capture(rate=NEVER) as stream, raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        stream.acquire()


def test_select_sees_a_frame():
    with capture(rate=100) as stream:
        for _ in range(100):
            assert select.select([stream], [], [], PATIENCE)[0]
            try:
                assert stream.acquire(0).sequence == 0
                return
            except TimeoutError:
                pass
        raise AssertionError("the descriptor stays readable with no frame")


def test_errors_carry_their_cause():
    try:
        capture(channel=3)
        raise AssertionError("no error")
    except peerdma.Error as error:
        assert error.errno == errno.ECHRNG and "no capture channel 3" in error.strerror
    for options, kind, words in (
        ({"shape": (0, 4)}, ValueError, "positive"),
        ({"shape": 1.5}, TypeError, "integer"),
        ({"shape": 1 << 70}, ValueError, "frame size"),
        ({"dtype": "complex7"}, ValueError, "uint16"),
        ({"packets": True, "drop": True}, ValueError, "keeps every packet"),
        ({"slots": -1}, ValueError, "slots"),
        ({"slots": 1 << 20}, peerdma.Error, "limits"),
        ({"rate": -1}, peerdma.Error, "rate"),
    ):
        with raises(kind, words):
            capture(**options)
    with peerdma.Context() as context:
        for array in (b"constant", np.zeros(8)[::2]):
            with raises(ValueError, "contiguous and writable"):
                context.register(array)
        with raises(TypeError, "buffer protocol"):
            context.register([1, 2])
    with raises(ValueError, "closed"):
        context.open("soft")
    with capture() as stream, stream.acquire() as frame, raises(BufferError):
        frame.__dlpack__(dl_device=(2, 0))
    with raises(ValueError, "released"):
        memoryview(frame)


def test_a_closed_stream_keeps_its_figures():
    with capture(slots=1, drop=True, rate=1000) as stream, stream.acquire():
        while not stream.lost:
            time.sleep(0.01)
    assert stream.lost and stream.starved


def test_a_program_may_exit_with_everything_open():
    program = (
        "import numpy, peerdma\n"
        "stream = peerdma.capture('soft', 64, memory='host')\n"
        "kept = numpy.from_dlpack(next(stream)), next(stream).__dlpack__()\n"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert not result.stderr


def test_the_soft_device_is_listed_as_software():
    assert peerdma.devices()[-1][::2] == ("soft", "software source", 3)


run(globals())
