# SPDX-License-Identifier: MIT
"""The package with cards, in the lab and without an IOMMU: xdma0 streams, and xdma1 has memory."""

import asyncio
import ctypes
import os
import select
import signal
import threading
from pathlib import Path

import numpy as np
import peerdma
from common import PATIENCE, eventually, is_starved, warns
from unit import raises, run

# From lab/qemu/xdma-user.h.
ID, SCRATCH, IRQ_RAISE, IRQ_ACK = 0x000, 0x004, 0x010, 0x014
SOURCE, SINK = 0x800, 0x400
BUDGET, SEQUENCE, CLEAR, FRAMES, BAD_FRAMES = 0x0C, 0x10, 0x20, 0x98, 0xB0
UNLIMITED = 0xFFFFFFFF

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert not getattr(cuda, name)(*arguments), name


def made(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


call("cuInit", 0)
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))


class Brake:
    """Work on a CUDA stream that ends with the `with` block."""

    def __init__(self, default=False):
        self.stream = ctypes.c_void_p() if default else made("cuStreamCreate", 1)
        self.word = made("cuMemHostAlloc", ctypes.c_size_t(4), 2)

    def __enter__(self):
        ctypes.memset(self.word, 0, 4)
        call("cuStreamWaitValue32_v2", self.stream, self.word, 1, 0)
        return self.stream.value

    def __exit__(self, *_):
        ctypes.memset(self.word, 1, 1)


class GpuArray:
    def __init__(self, *shape):
        self.pointer = made("cuMemAlloc_v2", ctypes.c_size_t(int(np.prod(shape))))
        self.__cuda_array_interface__ = {
            "shape": shape,
            "typestr": "|u1",
            "data": (self.pointer.value, False),
        }


def test_a_register_arms_the_source():
    with peerdma.capture("xdma0", 4096, start=False) as stream:
        registers = stream.device.registers()
        assert registers[ID] == 0x6C616278
        registers[SOURCE + BUDGET] = 0
        registers.write(SOURCE + SEQUENCE, 1 << 40, bits=64)
        stream.start()
        assert is_starved(stream)
        registers[SOURCE + BUDGET] = UNLIMITED
        assert stream.acquire(PATIENCE).tobytes()[:8] == (1 << 40).to_bytes(8, "little")

        registers[SCRATCH] = -2
        assert registers.read(SCRATCH) == 0xFFFFFFFE
        for arguments in (
            (2, 0),
            (registers.size, 0),
            (-4, 0),
            (SCRATCH, 1 << 32),
            (SCRATCH, 0, 24),
        ):
            with raises(ValueError):
                registers.write(*arguments)
        with raises(peerdma.Error, "stay with the kernel"):
            stream.device.registers(1)
    with raises(ValueError, "closed"):
        registers.read(ID)


def test_an_interrupt_ends_a_wait_a_select_and_an_await():
    async def wait(interrupt):
        asyncio.get_running_loop().call_later(0.05, registers.write, IRQ_RAISE, 1 << 3)
        await interrupt

    with peerdma.Context() as context:
        device = context.open("xdma0")
        registers, interrupt = device.registers(), device.interrupt(3)
        registers[IRQ_RAISE] = 1 << 3
        assert select.select([interrupt], [], [], PATIENCE)[0]
        interrupt.wait(PATIENCE)
        registers[IRQ_ACK] = 1 << 3
        with raises(peerdma.Timeout, "interrupt 3"):
            interrupt.wait(0.1)
        asyncio.run(asyncio.wait_for(wait(interrupt), PATIENCE))
        assert registers[IRQ_RAISE] == 1 << 3
        registers[IRQ_ACK] = 1 << 3
        with raises(peerdma.Error, "none is number 99"):
            device.interrupt(99)


def test_card_memory_is_written_and_read_whatever_signals_come():
    data = os.urandom((4 << 20) + 12345)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    with peerdma.Context() as context:
        card = context.open("xdma1")
        card.write_memory(4096, data)
        assert card.read_memory(4096, len(data)) == data
        signal.setitimer(signal.ITIMER_REAL, 0)

        on_gpu, samples = GpuArray(4096), np.zeros((2, 1024), np.int16)
        card.read_memory_into(4096, on_gpu)
        card.write_memory(0, on_gpu)
        card.read_memory_into(0, samples)
        assert samples.tobytes() == data[:4096]
        with raises(peerdma.Error, "address"):
            card.read_memory(1 << 40, 64)
        with raises(peerdma.Unsupported, "memory-mapped"):
            context.open("xdma0").read_memory(0, 64)


def test_status_and_counters():
    with peerdma.capture("xdma0", 4096, limit=5, flush=True) as stream:
        mine = [each for each in peerdma.status().holders if each.pid == os.getpid()]
        assert any(each.source == "nvidia" and each.length == 8 * 4096 for each in mine)
        assert sum(1 for _ in stream) == 5
    assert (stream.stats.frames, stream.stats.bytes, stream.stats.flushed) == (5, 5 * 4096, True)


def test_a_gpu_frame_is_played_without_a_framework():
    with peerdma.capture("soft", 4096, memory="host") as source, peerdma.Context() as context:
        registers = context.open("xdma0").registers()
        registers[SINK + CLEAR] = 1
        with peerdma.playback("xdma0", 4096) as player:
            for _ in range(20):
                with player.acquire(PATIENCE) as frame:
                    frame.write(source.acquire(PATIENCE))
                    frame.send()
        assert [registers.read(SINK + each, 64) for each in (FRAMES, BAD_FRAMES)] == [20, 0]


def test_a_gpu_frame_says_how_to_become_an_array():
    with peerdma.capture("xdma0", (4, 64)) as stream, stream.acquire(PATIENCE) as frame:
        with raises(TypeError, "frame.copy()"):
            np.asarray(frame)
        assert np.asarray(frame.copy()).tobytes() == frame.tobytes()
        with raises(BufferError, "copy=False"):
            frame.__dlpack__(dl_device=(1, 0), copy=False)


def test_an_array_off_a_cache_line_is_shifted_or_refused():
    pages = peerdma.empty(9 << 16)
    # Neighbouring pages are seldom neighbours in memory when they are touched in this order.
    pages[::8192], pages[4096::8192] = 0, 0
    flat = pages[16 : 16 + (8 << 16)]
    with peerdma.Context() as context:
        card = context.open("xdma0")
        with raises(peerdma.Error, "peerdma.empty()"):
            card.stream(context.register(flat.reshape(8, -1)), 1 << 16)
        with warns("112 bytes into the array"):
            stream = card.stream(context.register(flat), 1 << 16)
        stream.start()
        with stream.acquire(PATIENCE) as frame:
            assert flat[frame.offset :][: 1 << 16].tobytes() == frame.tobytes()
        stream.close()
        assert card.stream(context.register(peerdma.empty((8, 1 << 16))), 1 << 16).slots == 8


def test_a_slot_waits_for_the_gpu_however_it_was_reached():
    def check(stream, reach, default):
        with stream:
            stream.start()
            with Brake(default) as handle:
                reach(stream.acquire(PATIENCE), handle)
                assert is_starved(stream) and stream.stats.deferred == 1
            assert stream.acquire(PATIENCE).sequence == 1

    for memory, reach, default in (
        ({}, lambda frame, handle: frame.__dlpack__(stream=handle), False),
        ({}, lambda frame, handle: frame.used_on(handle), False),
        ({}, lambda frame, _: frame.__cuda_array_interface__, True),
        ({"memory": "host", "gpu": 0}, lambda frame, _: memoryview(frame), True),
    ):
        check(peerdma.capture("xdma0", 4096, slots=1, **memory), reach, default)
    with peerdma.Context() as context:
        ring = context.register(GpuArray(1, 4096))
        check(context.open("xdma0").stream(ring, 4096), lambda frame, _: frame.slot, True)


def test_unrelated_work_holds_up_nothing():
    array, mine = GpuArray(2, 4096), made("cuStreamCreate", 1).value
    with Brake(), peerdma.Context() as context:
        stream = context.open("xdma0").stream(context.register(array), 4096)
        stream.start()
        for _ in range(20):
            stream.acquire(PATIENCE).__dlpack__(stream=mine)
        stream.stop()
        stream.start()


def test_a_slot_that_was_cancelled_is_not_filled_under_the_gpu():
    with peerdma.playback("soft", 4096, slots=1, start=False) as player:
        brake = Brake()
        with brake as handle:
            frame = player.acquire()
            frame.__dlpack__(stream=handle)
            frame.send()
            player.cancel()
            threading.Timer(0.3, brake.__exit__).start()
            player.acquire(PATIENCE)
            assert ctypes.c_int.from_address(brake.word.value).value == 1


def test_a_copy_catches_up_with_a_stream_that_stays_behind():
    handle, stop = made("cuStreamCreate", 1), threading.Event()
    usleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)

    def feed():
        while not stop.wait(0.25):
            call("cuLaunchHostFunc", handle, usleep, ctypes.c_void_p(250_000))

    with peerdma.capture("xdma0", 4096) as stream, stream.acquire(PATIENCE) as frame:
        call("cuLaunchHostFunc", handle, usleep, ctypes.c_void_p(600_000))
        feeder, rescue = threading.Thread(target=feed), threading.Timer(PATIENCE, stop.set)
        feeder.start(), rescue.start()
        frame.__dlpack__(stream=handle.value)
        frame.tobytes()
        assert not stop.is_set()
        stop.set(), rescue.cancel(), feeder.join()


def test_a_slot_that_could_not_be_queued_is_reported_and_not_lost():
    with peerdma.capture("xdma0", 4096, slots=1) as stream:
        stream.acquire(PATIENCE).used_on(8)
        with raises(peerdma.Error, "CUDA stream"):
            stream.acquire(PATIENCE)
        assert stream.acquire(PATIENCE).sequence == 1


def test_a_card_that_has_gone_gives_an_exception():
    with peerdma.Context() as context:
        device = context.open("xdma0")
        registers, interrupt = device.registers(), device.interrupt(0)
        driver = Path("/sys/bus/pci/drivers/peerdma-xdma")
        (driver / "unbind").write_text(device.info.address)
        for act in (lambda: registers[ID], lambda: interrupt.wait(PATIENCE)):
            with raises(peerdma.DeviceGone):
                act()
    (driver / "bind").write_text(device.info.address)
    eventually(lambda: len(peerdma.devices()) == 3)


run(globals())
