# SPDX-License-Identifier: MIT
"""Python's endings in every order and at random, with a canary in each array that was let go.

With STRIDE=n only every nth cell runs. TEARDOWNS and SEED are for the random case.
"""

import contextlib
import ctypes
import errno
import gc
import itertools
import mmap
import os
import random
import threading
import time
import weakref
from pathlib import Path

import numpy
import peerdma
from unit import raises, run

FRAME, SLOTS, CANARY = 4096, 8, 0xC5
ENGINES = ("healthy", "silent", "stuck")

# The registers of capture channel 0, from lab/qemu/xdma-user.h.
CHANNEL = 0x800
FLAGS, FRAME_SIZE, FRAME_RATE, STATE, STALL_AFTER, HOSTILE = 0x00, 0x04, 0x08, 0x24, 0x2C, 0x40
PAUSE, RUN_OR_BUSY, NEVER_STOP = 1, 3, 1

# With another opener, a stuck engine is quarantined and not fenced.
neighbour = peerdma.Context().open("xdma0")
with Path("/sys/bus/pci/devices", neighbour.info.address, "resource0").open("r+b") as bar:
    logic = mmap.mmap(bar.fileno(), 4096)


def register(offset):
    return ctypes.c_uint32.from_buffer(logic, CHANNEL + offset)


def card_reaches():
    return bool(register(STATE).value & RUN_OR_BUSY)


def eventually(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


class Memory:
    """Pages that outlive the array made on them, and get a canary when that array goes."""

    def __init__(self):
        self.pages = mmap.mmap(-1, SLOTS * FRAME)
        self.given_back = self.too_early = False

    def array(self):
        array = numpy.frombuffer(self.pages, numpy.uint8)
        weakref.finalize(array, self.give_back)
        return array

    def give_back(self):
        self.too_early = card_reaches()
        self.pages[:] = bytes([CANARY]) * len(self.pages)
        self.given_back = True

    def has_come_back(self):
        peerdma.Context().close()
        return self.given_back


class Capture:
    """A running stream on the program's own array, and a frame of it."""

    def __init__(self, engine):
        self.memory, self.engine = Memory(), engine
        register(FRAME_SIZE).value, register(FRAME_RATE).value = FRAME, 100
        register(STALL_AFTER).value = 0 if engine == "healthy" else FRAME + FRAME // 4
        context = peerdma.Context()
        device, buffer = context.open("xdma0"), context.register(self.memory.array())
        stream = device.stream(buffer, FRAME)
        stream.start()
        self.objects = {"context": context, "device": device, "buffer": buffer, "stream": stream}
        self.pixels = numpy.from_dlpack(stream.acquire(30))
        self.copy = self.pixels.copy()
        if engine != "healthy":
            eventually(lambda: register(FLAGS).value & PAUSE)
        register(HOSTILE).value = NEVER_STOP if engine == "stuck" else 0

    def end(self, step, close):
        """Close an object or merely forget it, or forget the frame."""
        if step == "frame":
            assert numpy.array_equal(self.pixels, self.copy)
            self.pixels = None
            return
        ending = self.objects.pop(step)
        try:
            if close:
                ending.close()
        except peerdma.Error as error:
            assert error.errno == errno.EBUSY, error

    def finish(self):
        gc.collect()
        assert not self.memory.given_back or self.engine == "healthy"
        register(STALL_AFTER).value = register(HOSTILE).value = 0
        register(FLAGS).value &= ~PAUSE
        eventually(self.memory.has_come_back)
        eventually(lambda: not card_reaches())
        assert not self.memory.too_early
        assert self.memory.pages[:] == bytes([CANARY]) * (SLOTS * FRAME)


STEPS = ("frame", "stream", "buffer", "device", "context")


def test_every_order_of_closing_and_forgetting():
    cells = itertools.product(itertools.permutations(STEPS), (True, False), ENGINES)
    cells = list(cells)[:: int(os.environ.get("STRIDE", "1"))]
    for order, close, engine in cells:
        capture = Capture(engine)
        for step in order:
            capture.end(step, close)
        capture.finish()
    print(f"# {len(cells)} cells")


def test_endings_from_racing_threads():
    seed = int(os.environ.get("SEED", random.randrange(1 << 32)))
    print(f"# SEED={seed}")
    choose = random.Random(seed)
    failures = []
    threading.excepthook = lambda info: failures.append(repr(info.exc_value))

    def consume(stream):
        # Closing the buffer first revokes it.
        with contextlib.suppress(peerdma.Revoked, peerdma.DeviceGone):
            for frame in stream:
                assert len(frame.tobytes()) <= FRAME

    for _ in range(int(os.environ.get("TEARDOWNS", "20"))):
        capture = Capture(choose.choice(ENGINES))
        threads = [threading.Thread(target=consume, args=(capture.objects["stream"],))]
        for step in STEPS:
            close = step == "context" or choose.random() < 0.7
            threads.append(threading.Timer(choose.random() / 50, capture.end, (step, close)))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        threads.clear()
        thread = None
        capture.finish()
        assert not failures, failures


def test_a_buffers_close_fails_for_as_long_as_the_card_reaches_it():
    capture = Capture("silent")
    buffer = capture.objects["buffer"]
    for _ in range(2):
        with raises(peerdma.Error, "may still be written"):
            buffer.close()
    with raises(KeyboardInterrupt), buffer:
        raise KeyboardInterrupt

    register(STALL_AFTER).value = 0
    register(FLAGS).value &= ~PAUSE

    def closes():
        with contextlib.suppress(peerdma.Error):
            return buffer.close() is None

    eventually(closes)
    assert not card_reaches()


def test_a_capture_that_owns_its_memory_closes_behind_a_silent_source():
    register(FRAME_SIZE).value, register(STALL_AFTER).value = FRAME, FRAME // 4
    with peerdma.capture("xdma0", FRAME, memory="host") as stream:
        eventually(lambda: register(FLAGS).value & PAUSE)
    assert stream.closed and card_reaches()
    register(STALL_AFTER).value = 0
    register(FLAGS).value &= ~PAUSE
    eventually(lambda: not card_reaches())


def test_a_frame_of_discarded_pages_stays_revoked_after_the_close():
    pages = mmap.mmap(-1, SLOTS * FRAME, mmap.MAP_PRIVATE)
    register(FRAME_SIZE).value = FRAME
    with peerdma.Context() as context:
        stream = context.open("xdma0").stream(context.register(pages), FRAME)
        stream.start()
        frame = stream.acquire(30)
        pages.madvise(mmap.MADV_DONTNEED)
        with raises(peerdma.Revoked, "discarded"):
            frame.tobytes()
    with raises(peerdma.Revoked, "discarded"):
        frame.tobytes()


def test_a_frame_can_be_copied_while_another_thread_closes():
    register(FRAME_SIZE).value = FRAME
    for _ in range(10):
        stream = peerdma.capture("xdma0", FRAME, memory="auto")
        frame = stream.acquire(30)
        first, closer = frame.tobytes(), threading.Thread(target=stream.close)
        closer.start()
        while closer.is_alive():
            assert frame.tobytes() == first


def test_a_dropped_capture_leaves_no_descriptor():
    def descriptors():
        links = [os.readlink(path) for path in Path("/proc/self/fd").iterdir() if path.exists()]
        return sum("peerdma" in link for link in links)

    before = descriptors()
    register(FRAME_SIZE).value = FRAME
    for _ in range(10):
        frame = next(peerdma.capture("xdma0", FRAME, memory="auto"))
        assert len(frame.tobytes()) == FRAME
    assert descriptors() > before
    del frame
    eventually(lambda: peerdma.Context().close() or descriptors() == before)


run(globals())
