# SPDX-License-Identifier: MIT
"""Pairs and spinning, on soft."""

import os
import resource
import threading
import time
from pathlib import Path

import peerdma
from common import NEVER, PATIENCE, eventually
from unit import raises, run


def capture(**options):
    return peerdma.capture("soft", 64, memory="host", **options)


def playback(**options):
    return peerdma.playback("soft", 64, memory="host", **options)


def answer(camera, mirror):
    with camera.acquire(PATIENCE) as frame, mirror.acquire(PATIENCE) as reply:
        reply.write(memoryview(frame))
        reply.send()


def pair_threads():
    tasks = Path("/proc/self/task").iterdir()
    return [int(task.name) for task in tasks if name_of(task) == "peerdma-pair"]


def name_of(task):
    try:
        return (task / "comm").read_text().strip()
    except OSError:
        return None


def test_each_reply_is_timed_from_its_frame():
    with capture(limit=5) as camera, playback() as mirror:
        with camera.pair(mirror, deadline=0.01) as pair:
            eventually(lambda: pair.delays().unanswered == 5)
            time.sleep(0.02)
            for _ in range(4):
                answer(camera, mirror)
            mirror.drain(PATIENCE)
        delays = pair.delays()
        assert delays[:5] == (4, 4, 0, 0, 1)
        assert 0.02 <= delays.median <= delays.p999 == delays.worst
        assert sum(count for _, _, count in delays.histogram) == 4
        assert delays.histogram[-1][0] <= delays.worst < delays.histogram[-1][1]


def test_a_frame_that_answers_none_is_stray_and_hides_no_miss():
    with capture(start=False) as camera, playback() as mirror:
        with camera.pair(mirror, deadline=1e-9) as pair:
            with mirror.acquire() as flat:
                flat.write(bytes(64))
                flat.send()
            mirror.drain(PATIENCE)
            camera.start()
            for _ in range(3):
                answer(camera, mirror)
            mirror.drain(PATIENCE)
        assert pair.delays()[:4] == (3, 3, 0, 1)


def test_a_reset_forgets_the_warm_up():
    with capture() as camera, playback() as mirror, camera.pair(mirror) as pair:
        for count in (3, 2):
            for _ in range(count):
                answer(camera, mirror)
            mirror.drain(PATIENCE)
            assert pair.delays(reset=True)[:2] == (count, 0)


def test_the_thread_is_placed_and_ends_with_either_stream():
    cpu = max(os.sched_getaffinity(0))
    for closed in (0, 1):
        with capture() as camera, playback() as mirror:
            pair = camera.pair(mirror, cpu=cpu, poll=True)
            eventually(pair_threads)
            assert [os.sched_getaffinity(each) for each in pair_threads()] == [{cpu}]
            (camera, mirror)[closed].close()
            assert pair.closed and pair.delays().replies == 0
            eventually(lambda: not pair_threads())


def test_mistakes_name_their_cause():
    with capture() as camera, playback() as mirror:
        with raises(ValueError, "more than 0 seconds"):
            camera.pair(mirror, deadline=0)
        with raises(peerdma.Error, "capture first"):
            mirror.pair(camera)
        with raises(peerdma.Error, "needs a capture and a playback"):
            mirror.pair(deadline=1)
        with raises(peerdma.Error, "cannot run on CPU 999"):
            camera.pair(mirror, cpu=999)
        with mirror.pair(), raises(peerdma.Error, "in a pair already"):
            camera.pair(mirror)
        with raises(ValueError, "spin must be"):
            capture(spin=-1)


def sleeps_in_a_wait(spin):
    with capture(rate=NEVER, spin=spin) as camera:
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        with raises(peerdma.Timeout, "no frame came"):
            camera.acquire(1.5)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before


def test_a_wait_spins_for_its_time_and_then_sleeps():
    assert sleeps_in_a_wait(60) < 5 <= sleeps_in_a_wait(0.11)


def test_a_spin_lets_other_threads_run_and_ends_with_the_stream():
    with capture(rate=NEVER, spin=1) as camera:
        with raises(peerdma.Timeout, "no frame came"):
            camera.acquire(0.01)
        threading.Timer(0.02, camera.stop).start()
        assert list(camera) == []


run(globals())
