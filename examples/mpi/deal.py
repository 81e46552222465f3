#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""mpirun -n 3 python3 -m mpi4py deal.py [DEVICE [FRAMES [FRAME_SIZE]]]

Rank 0 captures, and deals the frames to the other ranks in turn. FRAMES of 0 sets no limit.
With -m mpi4py, an exception that is not caught ends all ranks. See docs/many-machines.md.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import zlib
from typing import Any, NamedTuple

import numpy
import peerdma
from mpi4py import MPI

SLOTS = 8
HEADER, DATA, END = range(3)  # tags
LAYOUT = struct.Struct("=QQQQII")  # as in deal.c
world = MPI.COMM_WORLD


class Header(NamedTuple):
    sequence: int = 0
    position: int = 0
    timestamp_ns: int = 0
    length: int = 0
    lost: int = 0
    flags: int = 0


class Send(NamedTuple):
    data: Any  # an array of the frame, which holds the slot for as long as it exists
    requests: list[MPI.Request]


def find_arrays() -> Any:
    """CuPy if MPI can use GPU memory and there is a GPU, and otherwise NumPy."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    if not query or not query():
        return numpy
    try:
        import cupy

        cupy.cuda.runtime.free(0)  # gives this thread the CUDA context that MPI needs
    except (ImportError, RuntimeError):
        return numpy
    return cupy


def say(line: str) -> None:
    """In one write, so that the lines of several ranks do not run into each other."""
    print(line + "\n", end="", flush=True)


def complain(error: Exception) -> bool:
    print(f"deal.py: {error}", file=sys.stderr)
    return False


def open_stream(arrays: Any, name: str, frames: int, size: int) -> tuple[peerdma.Stream, int]:
    if world.size < 2:
        raise ValueError("there is no worker; use mpirun -n 2 or more")
    # A recording, or another process's stream, has a frame size of its own.
    with peerdma.Context() as context:
        origin = context.open(name).origin
    size = origin.frame_size if origin else size
    if size >= 2**31:
        raise ValueError("one MPI message holds less than 2 GiB; use smaller frames")
    memory: Any = "host" if arrays is numpy else "gpu"
    stream = peerdma.capture(
        name, size, "uint8", memory=memory, slots=SLOTS, limit=frames, start=False
    )
    say(f"dealing from {'host' if arrays is numpy else 'GPU'} memory")
    return stream, size


def start_send(arrays: Any, frame: peerdma.Frame, worker: int) -> Send:
    header = Header(*(getattr(frame, field) for field in Header._fields))
    data = arrays.asarray(frame)[: frame.length]
    requests = [
        world.Isend(LAYOUT.pack(*header), worker, HEADER),
        # Isend would let small frames pile up without limit at a slow worker.
        world.Issend([data, MPI.BYTE], worker, DATA),
    ]
    return Send(data, requests)


def deal(arrays: Any, stream: peerdma.Stream) -> tuple[bool, Header]:
    """Returns when the stream has ended and no send is left, also after an error."""
    sends: list[Send] = []
    ended, good, dealt, lost = False, True, 0, 0
    while not ended or sends:
        # A send that leaves this list gives its slot back.
        sends = [send for send in sends if not MPI.Request.Testall(send.requests)]
        if ended or len(sends) == stream.slots:
            continue
        try:
            # MPI moves data only inside its calls, so sleep only while nothing is being sent.
            frame = stream.acquire(0 if sends else None)
        except peerdma.Timeout:
            continue
        except peerdma.Error as error:
            ended, good = True, isinstance(error, peerdma.StreamEnded) or complain(error)
            continue
        sends.append(start_send(arrays, frame, 1 + dealt % (world.size - 1)))
        dealt, lost = dealt + 1, lost + frame.lost
        del frame  # or it would hold its slot during the next wait

    # No frame tells of what was lost after the last one, but the counters do.
    stats = stream.stats
    say(
        f"dealt {dealt} frames; lost {stats.lost} frames and {stats.lost_bytes} bytes; "
        f"starved {stats.starved} times"
    )
    return good, Header(lost=min(stats.lost - lost, 2**32 - 1))


def run_dealer(arrays: Any, name: str = "soft", frames: str = "100", size: str = "4147200") -> bool:
    stream, frame_size, good, end = None, 0, False, Header()
    try:
        stream, frame_size = open_stream(arrays, name, int(frames), int(size))
    except (peerdma.Error, ValueError) as error:
        complain(error)

    # The workers get the size and the end, whatever has failed.
    world.Bcast(numpy.array(frame_size, "intc"))
    world.Barrier()
    if stream:
        try:
            with stream:
                stream.start()
                good, end = deal(arrays, stream)
        except peerdma.Error as error:
            good = complain(error)
    for worker in range(1, world.size):
        world.Send(LAYOUT.pack(*end), worker, END)
    return good


def checksum(data: Any) -> int:
    """Your work goes here, and must have finished with the array when this returns."""
    return zlib.adler32(data if isinstance(data, numpy.ndarray) else data.get())


def run_worker(arrays: Any) -> None:
    size, packed, status = numpy.array(0, "intc"), bytearray(LAYOUT.size), MPI.Status()
    world.Bcast(size)
    data = arrays.empty(int(size), "uint8")
    world.Barrier()  # the capture starts when every worker is ready

    while True:
        world.Recv(packed, 0, MPI.ANY_TAG, status)
        header = Header(*LAYOUT.unpack(packed))
        if status.tag == END:
            break
        world.Recv([data, MPI.BYTE], 0, DATA)
        say(
            f"rank {world.rank}: frame {header.sequence} position {header.position} "
            f"length {header.length} lost {header.lost} flags {header.flags} "
            f"checksum {checksum(data[: header.length]):08x}"
            + (" after a gap" if header.flags & peerdma.FrameFlags.GAP else "")
        )
    say(f"rank {world.rank}: end, {header.lost} lost after the last frame")


if world.rank == 0:
    good = run_dealer(find_arrays(), *sys.argv[1:])
    MPI.Finalize()  # or -m mpi4py would abort workers that are still at their last frames
    sys.exit(0 if good else 1)
run_worker(find_arrays())
