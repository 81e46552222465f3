# SPDX-License-Identifier: MIT
"""On a real GPU: a slot waits for the CUDA streams that use it, and for nothing else."""

import ctypes
import queue
import threading
import time
from contextlib import contextmanager
from itertools import islice

import cupy
import peerdma
import torch
from common import PATIENCE, WIRE, eventually, warns
from torch_common import SHAPE, SLOW, capture, pattern
from unit import run

FRAMES = 4
cuda = ctypes.CDLL("libcuda.so.1")


def check(copies):
    torch.cuda.synchronize()
    assert [torch.equal(copy.cuda(), pattern(n)) for n, copy in enumerate(copies)] == [
        True
    ] * FRAMES


def blank():
    """Also loads the kernels, since a first launch waits for all work."""
    copies = torch.zeros((FRAMES, *SHAPE), dtype=torch.int64, device="cuda")
    copies[0].copy_(copies[1]).sum()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return copies


def late_copy(to, tensor):
    torch.cuda._sleep(SLOW)
    to.copy_(tensor, non_blocking=True)


@contextmanager
def endless_work():
    """On a stream of its own, until the block ends. Gives that stream."""
    word, other = torch.zeros(1, dtype=torch.int32).pin_memory(), torch.cuda.Stream(priority=-2)
    handle, address = ctypes.c_void_p(other.cuda_stream), ctypes.c_void_p(word.data_ptr())
    assert not cuda.cuStreamWaitValue32_v2(handle, address, 1, 0)
    rescue = threading.Timer(PATIENCE, word.fill_, [1])
    rescue.start()
    try:
        yield other
        assert not other.query(), "something waited for the unrelated work"
    finally:
        word.fill_(1)
        rescue.cancel()
        other.synchronize()


def test_a_tensor_may_move_to_any_stream():
    @contextmanager
    def by_accelerator(where):
        torch.accelerator.set_stream(where)
        yield
        torch.accelerator.set_stream(torch.cuda.default_stream())

    for switch in (torch.cuda.stream, lambda where: where, by_accelerator):
        for where in (torch.cuda.default_stream(), torch.cuda.Stream()):
            copies = blank()
            with capture(slots=1) as stream:
                for copy in copies:
                    tensor = torch.from_dlpack(stream.acquire(PATIENCE))
                    with switch(where):
                        late_copy(copy, tensor)
                    del tensor
            check(copies)


def test_the_quick_way_to_a_tensor_follows_the_current_stream():
    copies = blank()
    with capture(slots=1) as stream, torch.cuda.stream(torch.cuda.Stream()):
        for copy in copies:
            late_copy(copy, stream.acquire(PATIENCE).tensor())
    check(copies)


def test_frames_in_haste_are_all_right():
    """The GPU falls behind the loop, so many frames share an event."""
    firsts = torch.zeros(5000, dtype=torch.int64, device="cuda")
    with peerdma.capture("soft", 1, "int64", memory="host", gpu=0, slots=32) as stream:
        for first, frame in zip(firsts, stream):
            torch.cuda._sleep(100_000)
            first.copy_(frame.tensor()[0])
    assert firsts.tolist() == list(range(5000))


def test_a_row_of_a_registered_tensor():
    copies, ring = blank(), torch.zeros((1, *SHAPE), dtype=torch.int64, device="cuda")
    with peerdma.Context() as context, torch.cuda.stream(torch.cuda.Stream()):
        stream = context.open("soft").stream(context.register(ring), SHAPE, "int64")
        stream.start()
        for copy in copies:
            with stream.acquire(PATIENCE) as frame:
                late_copy(copy, ring[frame.slot])
    check(copies)


def test_an_upload_from_page_locked_memory():
    copies = blank()
    with capture(slots=1, memory="host") as stream, torch.cuda.stream(torch.cuda.Stream()):
        for copy in copies:
            late_copy(
                copy, torch.frombuffer(stream.acquire(PATIENCE), dtype=torch.int64).view(SHAPE)
            )
    check(copies)


def test_a_worker_thread_with_a_stream_of_its_own():
    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            ready.set()
            for copy in copies:
                late_copy(copy, tensors.get())

    copies, tensors, ready = blank(), queue.SimpleQueue(), threading.Event()
    worker = threading.Thread(target=work)
    worker.start()
    ready.wait()
    with capture(slots=1) as stream:
        for _ in copies:
            tensors.put(torch.from_dlpack(stream.acquire(PATIENCE)))
        worker.join()
    check(copies)


def test_a_cupy_stream_that_is_gone_before_the_frame():
    copies = blank()
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;); }',
        "spin",
    )
    spin((1,), (1,), (cupy.int64(1),))
    cupy.asarray(copies[0])[...] = cupy.asarray(copies[1])
    with capture(slots=1) as stream:
        for copy in copies:
            array = cupy.asarray(stream.acquire(PATIENCE))
            with cupy.cuda.Stream(non_blocking=True):
                spin((1,), (1,), (cupy.int64(SLOW),))
                cupy.asarray(copy)[...] = array
            del array
    check(copies)


def test_a_playback_frame_goes_out_after_the_gpu_has_filled_it():
    sources = [pattern(number) for number in range(FRAMES)]
    blank()
    with capture(channel=WIRE) as wire:
        with peerdma.playback("soft", SHAPE, "int64", channel=WIRE, slots=2) as player:
            with warns("without send()"), torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(2 * SLOW)
                torch.from_dlpack(player.acquire()).zero_()
            for source in sources:
                with torch.cuda.stream(torch.cuda.Stream()), player.acquire(PATIENCE) as frame:
                    late_copy(torch.from_dlpack(frame), source)
                    frame.send()
        check([torch.from_dlpack(frame) for frame in islice(wire, FRAMES)])


def test_endless_work_holds_up_no_frame_no_restart_and_no_close():
    ring = blank()
    with endless_work():
        with capture(slots=2) as stream, peerdma.Context() as context:
            own = context.open("soft").stream(context.register(ring), SHAPE, "int64")
            for each in (stream, own):
                each.start()
                for frame in islice(each, 50):
                    torch.from_dlpack(frame).sum()
                each.stop()
                each.start()
        del frame


def test_a_graph_is_captured_while_frames_come_go_and_close():
    ones = torch.ones(8, device="cuda")
    ones + 1
    with capture(slots=2) as stream:
        for _ in range(3):
            other, idle = capture(), capture(memory="host")
            tensors = [
                torch.from_dlpack(each.acquire(PATIENCE)) for each in (stream, stream, other)
            ]
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                twos = ones + 1
                tensors.clear()
                other.close()
                idle.close()
                time.sleep(0.05)
            graph.replay()
            assert twos.tolist() == [2] * 8
        eventually(lambda: not stream.stats.deferred)
        assert torch.equal(torch.from_dlpack(stream.acquire(PATIENCE)), pattern(6))


def test_a_compiled_model_captures_unasked():
    model = torch.compile(lambda words: (words & 0xFF).sum(), mode="reduce-overhead")
    with capture(rate=500) as stream:
        sums = [model(torch.from_dlpack(frame)).item() for frame in islice(stream, 20)]
    assert sums == [(pattern(number) & 0xFF).sum().item() for number in range(20)]


run(globals())
