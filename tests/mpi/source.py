# SPDX-License-Identifier: MIT
"""Sources for test-deal. Each prints what two workers should, from the frames that it has seen."""

import signal
import sys
import time
import zlib

import peerdma

# Far above the eager limits of shared memory and TCP, and a multiple of nothing.
SIZE = 1_000_003


def tell(number: int, frame: peerdma.Frame) -> None:
    gap = " after a gap" if frame.flags & peerdma.FrameFlags.GAP else ""
    print(
        f"rank {1 + number % 2}: frame {frame.sequence} position {frame.position} "
        f"length {frame.length} lost {frame.lost} flags {int(frame.flags)} "
        f"checksum {zlib.adler32(frame.tobytes()[: frame.length]):08x}{gap}"
    )


def tell_end(lost: int) -> None:
    for rank in (1, 2):
        print(f"rank {rank}: end, {lost} lost after the last frame", flush=True)


def plain(frames: str) -> None:
    with peerdma.capture("soft", SIZE, memory="host", limit=int(frames)) as stream:
        for number, frame in enumerate(stream):
            tell(number, frame)
    tell_end(0)


def record(name: str) -> None:
    """Three times it holds every slot until frames are lost. No frame follows the third loss."""
    with peerdma.capture("soft", SIZE, memory="host", slots=3, rate=500, drop=True) as stream:
        stream.record(name)
        held: list[peerdma.Frame] = []
        told = 0
        for turn in range(3):
            held.clear()
            held += [stream.acquire() for _ in range(3)]
            for number in range(3):
                tell(3 * turn + number, held[number])
                told += held[number].lost
            while stream.lost == told:
                time.sleep(0.005)
        stream.stop()
        assert not list(stream)  # the recorder learns of the last loss at the stream's end
        tell_end(stream.lost - told)


def publish(name: str) -> None:
    """Three frames, and then silence until it is killed."""
    with peerdma.capture("soft", SIZE, memory="host", publish=name) as stream:
        print("ready", file=sys.stderr, flush=True)
        stream.wait_for_readers(1, 120)
        for number in range(3):
            tell(number, stream.acquire())
        tell_end(0)
        signal.alarm(120)
        signal.pause()


{"plain": plain, "record": record, "publish": publish}[sys.argv[1]](sys.argv[2])
