# SPDX-License-Identifier: MIT
"""The Python package with PyTorch and CuPy, on a real GPU. PYTORCH_CUDA_ALLOC_CONF varies."""

import ctypes
import gc
import os
import weakref
from itertools import islice
from unittest import SkipTest

import numpy
import peerdma
import torch
from common import PATIENCE, eventually
from torch_common import SHAPE, SLOW, capture, pattern
from unit import raises, run

SETTINGS = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")


def pointer_attribute(number, address):
    value = ctypes.c_uint64()
    ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute(
        ctypes.byref(value), number, ctypes.c_uint64(address)
    )
    return value.value


def test_tensors_are_the_frames_themselves():
    with capture() as stream:
        for number, frame in enumerate(islice(stream, 300)):
            tensor = torch.from_dlpack(frame)
            assert tensor.is_cuda and torch.equal(tensor, pattern(number))
        assert tensor.data_ptr() == frame.__cuda_array_interface__["data"][0]
        assert torch.as_tensor(frame, device="cuda").data_ptr() == tensor.data_ptr()
        assert frame.tobytes() == pattern(299).cpu().numpy().tobytes()
        with raises(BufferError, "GPU memory"):
            memoryview(frame)


def test_cupy_copies_nothing():
    try:
        import cupy
    except ImportError:
        raise SkipTest("there is no CuPy") from None
    with capture(slots=1) as stream:
        with stream.acquire(PATIENCE) as frame:
            array = cupy.asarray(frame)
            assert array.data.ptr == cupy.from_dlpack(frame).data.ptr
        del frame
        with raises(peerdma.Timeout):
            stream.acquire(0.1)
        assert (array.get() == pattern(0).cpu().numpy()).all()
        del array
        assert stream.acquire(PATIENCE).sequence == 1


def test_types_and_a_pitch():
    for dtype in (torch.bfloat16, torch.float16, torch.complex64, torch.complex128):
        with peerdma.capture("soft", (4, 6), dtype, pitch=128) as stream, stream.acquire() as frame:
            tensor = torch.from_dlpack(frame)
            whole = torch.frombuffer(bytearray(frame.tobytes()), dtype=torch.uint8).view(4, 128)
            assert (tensor.dtype, tensor.shape) == (dtype, (4, 6))
            assert torch.equal(tensor.cpu().view(torch.uint8), whole[:, : 6 * dtype.itemsize])


def test_copies_hold_no_slot():
    with capture(slots=1) as stream:
        with stream.acquire(PATIENCE) as frame:
            copies = [
                torch.from_dlpack(frame, copy=True),
                torch.from_dlpack(frame.copy()),
                torch.from_numpy(numpy.from_dlpack(frame, device="cpu", copy=True)),
            ]
        assert stream.acquire(PATIENCE).sequence == 1
        assert [copy.is_cuda for copy in copies] == [True, False, False]
        assert all(torch.equal(copy.cuda(), pattern(0)) for copy in copies)


def test_the_cpu_copies_in_step_with_the_gpu():
    with capture() as stream, stream.acquire(PATIENCE) as frame:
        tensor = torch.from_dlpack(frame).zero_()
        torch.cuda._sleep(SLOW)
        tensor.fill_(-1)
        assert set(frame.tobytes()) == {255}
        words = pattern(5).cpu().numpy()
        torch.cuda._sleep(SLOW)
        tensor.zero_()
        frame.write(words)
        assert torch.equal(tensor, pattern(5))


def test_a_tensor_outlives_its_stream():
    with capture() as stream:
        tensor = torch.from_dlpack(stream.acquire(PATIENCE))
    address = tensor.data_ptr()
    assert torch.equal(tensor, pattern(0))
    del tensor
    eventually(lambda: pointer_attribute(7, address) == 0)


def test_a_registered_tensor_is_written_and_kept_alive():
    """Over 20 MiB, so that it spans chunks of an expandable segment."""
    slots = 200
    torch.cuda._sleep(SLOW)
    tensor = torch.zeros((slots, *SHAPE), dtype=torch.int64, device="cuda")
    alive = weakref.ref(tensor)
    with peerdma.Context() as context:
        device = context.open("soft")
        with raises(ValueError, "contiguous"):
            context.register(tensor[::2])
        stream = device.stream(context.register(tensor), SHAPE, "int64")
        del tensor
        gc.collect()
        stream.start()
        frames = list(islice(stream, slots))
        assert all(torch.equal(alive()[number], pattern(number)) for number in range(slots))
    del frames
    gc.collect()
    eventually(lambda: alive() is None)


def test_what_the_allocator_gives():
    """The facts that registration and its cache rest on."""
    context, buffer_id, rdma_capable = 1, 7, 15
    size = 64 << 20
    torch.cuda.empty_cache()
    tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    address = tensor.data_ptr()
    first = pointer_attribute(buffer_id, address)
    facts = {
        "context": pointer_attribute(context, address) != 0,
        "can be pinned": pointer_attribute(rdma_capable, address) != 0,
        "one allocation": pointer_attribute(buffer_id, address + size - 1) == first,
    }
    del tensor
    tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    facts["a free is invisible"] = pointer_attribute(buffer_id, tensor.data_ptr()) == first
    print(f"# {SETTINGS or 'default'}: {facts}")

    if "expandable_segments:True" in SETTINGS:
        assert list(facts.values()) == [False, True, False, True]
    elif "cudaMallocAsync" in SETTINGS:
        assert list(facts.values()) == [False, False, True, False]
    else:
        assert list(facts.values()) == [True, True, True, True]


run(globals())
