# SPDX-License-Identifier: MIT
"""On a real GPU: Stream.loop()."""

import asyncio
import gc
import os
import signal
import threading
from itertools import islice

import cupy
import numpy as np
import peerdma
import torch
from common import NEVER, PATIENCE, WIRE, eventually, program, warns
from torch_common import SHAPE, capture, pattern
from unit import raises, run

WAYS = {
    "graph": {},
    "on-arrival": {"conditionals": False},
    "ahead": {"conditionals": False, "stateless": True},
}


def shades(words):
    return (words >> 8 & 0xFF).float()


def test_libraries_give_in_a_loop_what_they_give_outside():
    layers = torch.nn.Linear(480, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3)
    mlp, convolution = torch.nn.Sequential(*layers).cuda(), torch.nn.Conv2d(1, 4, 3).cuda()
    for function in (
        lambda words: mlp(shades(words)),
        lambda words: torch.fft.rfft(shades(words)),
        lambda words: convolution(shades(words)[None]).amax((1, 2)),
        lambda words: words[0, 0],
        lambda words: words.t()[:5] > 0,
    ):
        for mode, options in WAYS.items():
            with capture(slots=3, limit=20) as stream, stream.loop(function, **options) as loop:
                results = list(loop)
                assert (loop.mode, loop.frames) == (mode, 20)
            assert [result.sequence for result in results] == list(range(20))
            for result in results:
                wanted = function(pattern(result.sequence)).detach().cpu()
                torch.testing.assert_close(torch.from_dlpack(result), wanted, rtol=1e-3, atol=0.1)
                assert np.asarray(result).shape == wanted.shape


def test_state_sees_each_frame_once_and_nothing_else():
    for options in (WAYS["graph"], WAYS["on-arrival"]):
        count, total = torch.zeros((), device="cuda"), torch.full(SHAPE, 5.0, device="cuda")

        def accumulate(words, count=count, total=total):
            count.add_(1)
            torch.maximum(total * 0.5, shades(words), out=total)

        with capture(limit=13) as stream, stream.loop(accumulate, **options) as loop:
            with raises(TypeError, "wait()"):
                next(loop)
            loop.wait(PATIENCE)
        wanted = torch.full(SHAPE, 5.0, device="cuda")
        for number in range(13):
            wanted = torch.maximum(wanted * 0.5, shades(pattern(number)))
        assert count.item() == 13 and torch.equal(total, wanted)


def test_batch_statistics_are_not_changed_by_the_warm_up():
    norm = torch.nn.BatchNorm1d(480).cuda()
    with capture(start=False) as stream, stream.loop(lambda words: norm(shades(words))):
        assert norm.running_var.tolist() == [1] * 480 and norm.num_batches_tracked == 0


def test_what_the_function_reads_stays_and_may_be_changed_in_place():
    state = {"dark": torch.full((1,), 1000.0, device="cuda")}
    layer = torch.nn.Linear(1, 1, bias=False).cuda()
    with capture(start=False) as stream:
        with torch.autocast("cuda"):
            loop = stream.loop(lambda _: state["dark"] + layer(torch.ones_like(state["dark"])))
        loop.pause()
        layer.weight.data.fill_(2)
        state.clear()
        state["others"] = [torch.full((1,), -7.0, device="cuda") for _ in range(100)]
        loop.resume()
        stream.start()
        assert np.asarray(loop.read(PATIENCE)).tolist() == [1002]


def test_loops_share_no_scratch_memory_and_leak_none():
    a, b = torch.ones((16, 65536), device="cuda"), torch.ones((65536, 16), device="cuda")
    with capture(limit=2000) as one, capture(limit=2000) as other:
        first = one.loop(lambda _: (a @ b)[0, :4], depth=2000)
        mine = [torch.cuda.Stream(priority=-n) for n in (0, 1) for _ in range(31)]
        twice = a * 2
        second = other.loop(lambda _: (twice @ b)[0, :4], depth=2000)
        for loop, value in ((first, 65536), (second, 131072)):
            assert {tuple(np.asarray(each)) for each in loop} == {(value,) * 4} and mine
    used = []
    for _ in range(4):
        with capture() as stream:
            stream.loop(lambda _: a @ b).close()
        used.append(torch.cuda.memory_allocated())
    assert used[-1] <= used[0]


def test_cupy_inside_the_function_is_captured_too():
    def function(words):
        return torch.from_dlpack(cupy.from_dlpack(words)[0, :1] * 3 + 1)

    with capture(limit=20) as stream:
        assert [np.asarray(each)[0] for each in stream.loop(function)] == list(range(1, 61, 3))


def test_a_close_finishes_the_frames_that_came_and_keeps_the_results():
    def slow(words):
        torch.cuda._sleep(50_000_000)
        return words[0, 0]

    with capture(limit=8) as stream:
        eventually(lambda: stream.stats.frames == 8)
        with stream.loop(slow, depth=2) as loop:
            pass
    assert [int(np.asarray(each)) for each in loop] == list(range(8))


def test_a_loop_that_is_dropped_leaves_a_gap_and_one_without_results_runs():
    class Owner:
        def step(self, words):
            return words[0, 0]

    with capture() as stream:
        owner = Owner()
        owner.loop = stream.loop(owner.step, depth=5)
        eventually(lambda loop=owner.loop: loop.frames == 5)
        del owner
        gc.collect()
        with stream.acquire(PATIENCE) as frame:
            assert (frame.sequence, frame.lost) == (5, 5) and frame.flags & peerdma.FrameFlags.GAP

        count = torch.zeros((), device="cuda")
        stream.loop(lambda _: (count.add_(1), None)[1])
        eventually(lambda: count.item() > 100)


def test_a_compiled_function():
    with (
        capture(limit=10) as stream,
        stream.loop(torch.compile(lambda words: words[0, 0] * 2 + 1)) as loop,
    ):
        assert [int(np.asarray(result)) for result in loop] == list(range(1, 21, 2))


def test_graphs_of_pytorch_and_cupy():
    words, graph = (
        torch.zeros(SHAPE, dtype=torch.int64, device="cuda"),
        torch.cuda.CUDAGraph(keep_graph=True),
    )
    with torch.cuda.graph(graph):
        first = words[0, :1] + 1
    given, taken = cupy.zeros(SHAPE, cupy.int64), cupy.zeros(1, cupy.int64)
    cupy.add(given[0, :1], 1, out=taken)
    with cupy.cuda.Stream(non_blocking=True) as side:
        side.begin_capture()
        cupy.add(given[0, :1], 1, out=taken)
        other = side.end_capture()

    for work, source, result in ((graph, words, first), (other, given, taken)):
        with capture(limit=10) as stream:
            with raises(ValueError, "matches"):
                stream.loop(work, input=source[1:], output=result)
            loop = stream.loop(work, input=source, output=result)
            assert [np.asarray(each)[0] for each in loop] == list(range(1, 11))


def test_results_are_played():
    with (
        peerdma.capture("soft", 4, "int64", channel=WIRE, memory="host", slots=128) as wire,
        warns(),
    ):
        with (
            peerdma.playback("soft", 4, "int64", channel=WIRE, slots=3) as player,
            capture(limit=100) as stream,
        ):
            with raises(ValueError, "make them match"):
                stream.loop(lambda words: words[0, :4].int(), playback=player)
            stream.loop(lambda words: words[0, 0].repeat(4) * 3, playback=player).wait(PATIENCE)
        wire.stop()
        assert [np.asarray(frame).tolist() for frame in wire] == [[3 * n] * 4 for n in range(100)]


def test_a_deadline_gives_the_loop_a_pair():
    with peerdma.playback("soft", 4, "int64", slots=3) as player, capture(limit=100) as stream:
        loop = stream.loop(lambda words: words[0, :4] * 3, playback=player, deadline=1e-9)
        loop.wait(PATIENCE)
        eventually(lambda: loop.pair.delays()[:5] == (100, 100, 0, 0, 0))
        loop.close()
        assert loop.pair.closed


def test_a_pause_lets_the_program_change_the_work():
    gain = torch.ones((), dtype=torch.int64, device="cuda")
    with capture(rate=1000) as stream, stream.loop(lambda words: words[0, 0] * gain) as loop:
        loop.read(PATIENCE)
        loop.pause()
        before = loop.frames
        results = list(islice(loop, before - 1))
        with raises(peerdma.Timeout, "paused"):
            loop.read(0.05)
        torch.cuda._sleep(100_000_000)
        gain.fill_(2)
        loop.resume()
        for result in [*results, *islice(loop, 20)]:
            assert np.asarray(result) == result.sequence * (1 if result.sequence < before else 2)


def test_frames_come_to_the_program_before_and_after():
    with capture() as stream:
        tensor = torch.from_dlpack(stream.acquire(PATIENCE))
        with raises(peerdma.Error, "give them back"):
            stream.loop(torch.sum)
        del tensor
        with stream.loop(lambda words: words[0, 0], depth=2) as loop:
            assert [result.sequence for result in islice(loop, 5)] == [1, 2, 3, 4, 5]
        frame = stream.acquire(PATIENCE)
        assert frame.sequence == 1 + loop.frames
        assert torch.equal(torch.from_dlpack(frame), pattern(frame.sequence))


def test_other_gpu_work_and_a_silent_loop_do_not_hang():
    with capture(rate=NEVER) as silent, silent.loop(torch.sum), capture(rate=500) as stream:
        for frame in islice(stream, 3):
            torch.special.bessel_j0(torch.from_dlpack(frame).double())
            torch.cuda.synchronize()
            torch.cuda.empty_cache()


def test_ctrl_c_a_close_and_an_exit_end_a_loop():
    with capture(rate=NEVER) as stream, stream.loop(torch.sum, spin=1) as loop:
        with raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            next(loop)
        threading.Timer(0.05, stream.close).start()
        assert list(loop) == []
    done = program(
        "import torch\nloop = peerdma.capture('soft', 64).loop(torch.sum, endless=True)\nnext(loop)"
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_async_for():
    async def main():
        with capture(rate=500, limit=10) as stream:
            return [result.sequence async for result in stream.loop(torch.sum)]

    assert asyncio.run(main()) == list(range(10))


def test_work_that_cannot_loop_says_why():
    state, on_cpu = [torch.zeros((), device="cuda")], torch.zeros(())
    with capture() as stream:
        for function, kind, words in (
            (lambda words: (words, words), TypeError, "one CUDA tensor"),
            (lambda words: state.append(state[-1] * 0.9 + words), ValueError, "its last call made"),
            (lambda words: (on_cpu.add_(1), words)[1], ValueError, "CPU tensor"),
            (lambda words: torch.rand(3, device="cuda"), ValueError, "random"),
            (lambda words: words * words[0, 0].item(), ValueError, "must not wait"),
        ):
            with raises(kind, words):
                stream.loop(function)
        assert stream.loop(lambda words: words[0, 0]).read(PATIENCE).sequence == 0
        assert torch.rand(3, device="cuda").numel() == 3


run(globals())
