# SPDX-License-Identifier: MIT
"""Waits: Ctrl-C, closes from other threads, waits that cannot end, and asyncio."""

import asyncio
import errno
import os
import signal
import threading
from contextlib import suppress
from itertools import islice

import numpy as np
import peerdma
from common import NEVER, PATIENCE, eventually, warns
from unit import raises, run

peerdma._wait._PATIENCE_SECONDS = 0.2


def capture(**options):
    return peerdma.capture("soft", 64, memory="host", **options)


def test_no_interrupt_is_lost_and_none_costs_a_slot_or_a_stream():
    def interrupt(*_):
        raise KeyboardInterrupt

    # In Python 3.13.0, an interrupt at the end of a loop escapes a `with` in the same function.
    def consume(stream):
        for count, frame in enumerate(stream):
            np.from_dlpack(frame)
            assert count < 1_000_000, "the interrupt was lost"

    signal.signal(signal.SIGALRM, interrupt)
    before = len(os.listdir("/proc/self/fd"))
    with capture(slots=64) as stream:
        for number in range(2000):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, (number % 300 + 1) * 1e-6)
                consume(stream)
        assert len([stream.acquire(PATIENCE) for _ in range(64)]) == 64
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_close_from_another_thread_ends_a_busy_loop_quietly():
    for part in range(200):
        context = peerdma.Context()
        device = context.open("soft")
        buffer = device.alloc(512, "host")
        stream = device.stream(buffer, 64)
        stream.start()
        closer = threading.Timer(0.001, (stream, buffer, device, context)[part % 4].close)
        closer.start()
        for frame in stream:
            frame.tobytes()
        closer.join()
        assert stream.closed


def test_frames_in_garbage_come_back():
    class Job:
        def __init__(self, frame):
            self.samples, self.me = np.from_dlpack(frame), self

    with capture(slots=2) as stream:
        assert sum(bool(Job(frame)) for frame in islice(stream, 200)) == 200


def test_a_wait_that_cannot_end_says_why():
    with capture(slots=3) as stream:
        kept = []
        with raises(peerdma.Error, "holds all 3 slots"):
            kept.extend(np.from_dlpack(frame) for frame in stream)
        with raises(peerdma.Timeout, "holds all 3 slots"):
            stream.acquire(0)
        kept.clear()
        assert stream.acquire(PATIENCE).sequence == 3
    with capture(start=False) as stream:
        try:
            next(stream)
        except peerdma.Error as error:
            assert error.errno == errno.EDEADLK and "call start()" in error.strerror
        else:
            raise AssertionError("no error")


def test_beside_another_thread_such_a_wait_only_warns():
    with capture(slots=1) as stream, warns("holds all 1 slots") as caught:
        held = stream.acquire()
        helper = threading.Thread(target=lambda: (eventually(lambda: caught), held.release()))
        helper.start()
        assert stream.acquire().sequence == 1
        helper.join()
        assert caught[0].filename == __file__


def test_a_silent_source_is_no_cause_for_complaint():
    with capture(rate=NEVER) as stream, warns(), raises(peerdma.Timeout, "source sends"):
        stream.acquire(0.5)


def test_async_for_gives_every_frame_and_lets_other_tasks_run():
    async def main(rate):
        async def tick():
            while True:
                turns.append(len(sequences))
                await asyncio.sleep(0)

        turns, sequences = [], []
        ticker = asyncio.ensure_future(tick())
        with capture(rate=rate, limit=50) as stream:
            async for frame in stream:
                sequences.append(frame.sequence)
        ticker.cancel()
        assert sequences == list(range(50)) and set(turns) >= set(range(50))

    for rate in (0, 500):
        asyncio.run(main(rate))


def test_a_cancelled_task_loses_no_frame_and_a_close_ends_another():
    async def consume(stream):
        return [frame.sequence async for frame in stream]

    async def main():
        with capture(rate=50) as stream:
            for _ in range(5):
                task = asyncio.ensure_future(stream.__anext__())
                await asyncio.sleep(0)
                assert task.cancel()
            assert stream.acquire(PATIENCE).sequence == 0
        with capture(rate=NEVER) as stream:
            tasks = asyncio.gather(consume(stream), consume(stream))
            await asyncio.sleep(0.05)
        assert await asyncio.wait_for(tasks, PATIENCE) == [[], []]

    before = len(os.listdir("/proc/self/fd"))
    asyncio.run(main())
    assert len(os.listdir("/proc/self/fd")) <= before


run(globals())
