# SPDX-License-Identifier: MIT
"""Playback, as soft's loopback sees it."""

import asyncio
import gc
import os
import select
import time
import warnings

import numpy as np
import peerdma
from common import NEVER, PATIENCE, WIRE, is_starved, program, warns
from unit import raises, run

SAMPLES = 32


def wire(slots=64, shape=SAMPLES, **options):
    return peerdma.capture(
        "soft", shape, "int16", memory="host", channel=WIRE, slots=slots, **options
    )


def player(slots=4, shape=SAMPLES, channel=WIRE, **options):
    return peerdma.playback(
        "soft", shape, "int16", memory="host", channel=channel, slots=slots, **options
    )


def send(stream, *values):
    for value in values:
        with stream.acquire(PATIENCE) as frame:
            np.asarray(frame)[:] = value
            frame.send()


def heard(stream):
    """For a playback that has drained."""
    stream.stop()
    return [int(np.asarray(frame)[0]) for frame in stream]


def test_only_what_was_sent_goes_out():
    with wire() as receiver, warns():
        with player() as stream:
            for frame, value in zip(stream, range(1, 7)):
                frame.write(np.full(SAMPLES, value, np.int16))
                frame.send()
            del frame
            for _ in range(3):
                assert len([stream.acquire(PATIENCE) for _ in range(4)]) == 4
        assert heard(receiver) == [1, 2, 3, 4, 5, 6]
        assert stream.stats.frames == 6


def test_a_frame_that_was_written_and_dropped_is_named():
    with wire() as receiver:
        with player(slots=1) as stream:
            send(stream, 1)
            with warns("frame 1, in slot 0"), raises(KeyError), stream.acquire(PATIENCE) as frame:
                np.asarray(frame)[:] = 2
                raise KeyError
            with warns("without send()"):
                stream.acquire(0).write(b"ab")
            with warnings.catch_warnings(), raises(RuntimeWarning), stream.acquire(0) as frame:
                warnings.simplefilter("error")
                frame.write(b"ab")
            send(stream, 3)
        assert heard(receiver) == [1, 3]


def test_a_row_of_the_programs_array_counts_as_written():
    ring = np.zeros((2, SAMPLES), np.int16)
    with wire() as receiver:
        with peerdma.Context() as context:
            stream = context.open("soft").stream(
                context.register(ring), SAMPLES, "int16", playback=True, channel=WIRE
            )
            stream.start()
            with warns("without send()"), stream.acquire() as frame:
                ring[frame.slot] = 1
            with stream.acquire() as frame:
                ring[frame.slot] = 2
                frame.send()
        assert heard(receiver) == [2]


def test_every_close_in_good_order_drains():
    for part in range(4):
        context = peerdma.Context()
        device = context.open("soft")
        buffer = device.alloc(8 * 64, "host")
        stream = device.stream(buffer, 64, playback=True, rate=200)
        stream.start()
        send(stream, *range(8))
        with warns(), (stream, buffer, device, context)[part]:
            pass
        assert stream.stats.frames == 8


def test_a_stream_that_nobody_closes_drains_too():
    with wire() as receiver:
        send(player(), 1, 2, 3)
        gc.collect()
        assert heard(receiver) == [1, 2, 3]
    done = program(
        "import time\n"
        "stream = peerdma.playback('soft', 8, memory='host', rate=10)\n"
        "[(f.write(bytes(8)), f.send()) for f in [stream.acquire() for _ in range(5)]]\n"
        "print(time.monotonic(), flush=True)"
    )
    assert not done.stderr and time.monotonic() - float(done.stdout) > 0.4


def test_frames_that_are_cut_off_are_counted():
    with (
        warns("2 of its frames not sent") as caught,
        raises(KeyError),
        player(channel=0, rate=NEVER) as stream,
    ):
        send(stream, 1, 2)
        raise KeyError
    assert caught[0].filename == __file__
    with warns("1 of its frames not sent"), player(start=False) as stream:
        send(stream, 1)


def test_a_close_gives_up_on_a_silent_sink():
    peerdma._playback.SILENCE_SECONDS = 0.2
    with raises(peerdma.Timeout, "3 of the playback's frames did not go out"), player() as stream:
        send(stream, 1, 2, 3)
    assert stream.closed
    peerdma._playback.SILENCE_SECONDS = 10


def test_a_cancel_takes_frames_back_quietly():
    with warns(), player() as stream:
        send(stream, 1, 2)
        with raises(peerdma.Timeout, "check the sink"):
            stream.drain(0.05)
        assert stream.cancel() == 0
        with wire() as receiver:
            stream.start()
            send(stream, 3)
            assert stream.drain(PATIENCE) == 2 * SAMPLES
            assert heard(receiver) == [3]


def test_a_write_that_does_not_fit_is_refused():
    with wire() as receiver, player() as stream:
        frame = stream.acquire()
        for data, kind, words in (
            (np.zeros(SAMPLES), TypeError, "float64"),
            (np.zeros(SAMPLES, np.float16), TypeError, "convert"),
            (np.zeros(SAMPLES, ">i2"), TypeError, "convert"),
            (bytes(2 * SAMPLES + 1), ValueError, "do not fit"),
            ([1, 2], TypeError, "host array"),
        ):
            with raises(kind, words):
                frame.write(data)
        with raises(ValueError, "only 0 of"):
            frame.send()
        frame.write(np.arange(20, dtype=np.int16)[::2])
        with raises(ValueError, "only 20 of the frame's 64 bytes"):
            frame.send()
        frame.length = 20
        frame.send()
        with raises(ValueError, "released or sent"):
            frame.send()

        with receiver.acquire(PATIENCE) as got:
            assert got.tobytes() == np.arange(0, 20, 2, dtype=np.int16).tobytes()
            assert got.flags & peerdma.FrameFlags.SHORT
            with raises(ValueError, "playback"):
                got.send()


def test_half_a_frame_is_not_sent_whichever_half():
    with player(shape=(2, 4), channel=0) as stream, stream.acquire() as frame:
        with raises(ValueError, "does not fit"):
            frame.write(np.zeros((4, 2), np.int16))
        frame.write(bytes(8), 8)
        with raises(ValueError, "only 8 of"):
            frame.send()
        frame.write(bytes(8))
        frame.send()


def test_a_dropped_frame_is_there_for_select_and_a_stop_ends_iteration():
    with player(slots=2) as stream:
        frames = [stream.acquire(), stream.acquire()]
        stream.fileno()
        assert is_starved(stream) and not select.select([stream], [], [], 0)[0]
        frames.clear()
        assert select.select([stream], [], [], 0)[0]
        for number, _ in enumerate(stream):
            stream.stop()
            assert not number


def test_a_forked_child_may_close_and_a_daemon_does_not_hold_up_the_exit():
    with player(channel=0) as stream:
        child = os.fork()
        if not child:
            try:
                stream.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    done = program(
        "import contextlib, threading\n"
        "def play(stream):\n"
        "    with contextlib.suppress(peerdma.StreamEnded):\n"
        "        for frame in stream: frame.write(bytes(8)); frame.send(); sent.set()\n"
        "sent, stream = threading.Event(), peerdma.playback('soft', 8, memory='host', rate=100)\n"
        "threading.Thread(target=play, args=[stream], daemon=True).start()\n"
        "sent.wait()"
    )
    assert done.returncode == 0


def test_async_with_drains_while_other_tasks_run():
    async def main():
        with wire(start=False) as receiver:
            asyncio.get_running_loop().call_later(0.1, receiver.start)
            async with player() as stream:
                send(stream, 1, 2)
            return heard(receiver)

    assert asyncio.run(main()) == [1, 2]


def test_an_array_is_written_row_by_row_under_a_pitch():
    picture = np.arange(12, dtype=np.int16).reshape(4, 3)
    with wire(shape=(4, 3), pitch=16) as receiver, player(shape=(4, 3), pitch=16) as stream:
        with stream.acquire() as frame:
            frame.write(picture)
            frame.send()
        assert np.array_equal(np.asarray(receiver.acquire(PATIENCE)), picture)


def test_the_wire_accounts_for_a_frame_that_is_too_long():
    flags = peerdma.FrameFlags
    with wire() as receiver, player(shape=100) as stream:
        send(stream, 1, 2)
        with warns("cut off after 64 bytes"):
            first, second = receiver.acquire(PATIENCE), receiver.acquire(PATIENCE)
        assert first.flags & flags.LONG and (second.position, receiver.stats.lost_bytes) == (
            200,
            272,
        )
    with wire(packets=True) as receiver, player(shape=100) as stream:
        send(stream, 1)
        parts = [receiver.acquire(PATIENCE) for _ in range(4)]
        assert [(each.length, bool(each.flags & flags.PARTIAL)) for each in parts] == [
            *[(64, True)] * 3,
            (8, False),
        ]
        assert is_starved(receiver)


run(globals())
