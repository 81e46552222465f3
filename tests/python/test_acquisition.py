# SPDX-License-Identifier: MIT
"""Recording, replay, looking back and sharing, in host memory."""

import atexit
import gc
import os
import resource
import signal
import tempfile
from pathlib import Path

import numpy
import peerdma
from common import PATIENCE, WIRE, eventually, program, warns
from unit import raises, run

NAME = f"test-{os.getpid()}"
folder = tempfile.TemporaryDirectory()
atexit.register(folder.cleanup)
os.chdir(folder.name)


def capture(device, *layout, **options):
    return peerdma.capture(device, *layout, memory="host", **options)


def copies(stream):
    with stream:
        return [numpy.array(frame) for frame in stream]


def sequences(name):
    return [frame.sequence for frame in capture(f"replay:{name}", fast=True)]


def test_a_replay_has_the_shape_and_dtype_of_its_recording():
    pairs = peerdma.Format(sample_type="ci16_le", sample_rate=1e6)
    for shape, dtype, options, sample_type in [
        ((6, 8), "uint16", {}, "ru16_le"),
        ((6, 8, 3), "uint8", {"pitch": 32}, "ru8"),
        ((4, 16), "float32", {"continuous": True}, "rf32_le"),
        (16, "complex64", {}, "cf32_le"),
        (32, ">i2", {}, "ri16_be"),
        ((16, 2), "int16", {"format": pairs}, "ci16_le"),
    ]:
        stream = capture("soft", shape, dtype, limit=20, **options)
        stream.record(Path("a"), overwrite=True)
        recorded = copies(stream)
        replay = capture("replay:a", fast=True)
        assert replay.device.origin.format.sample_type == sample_type
        played = copies(replay)
        assert len(played) == 20
        for one, other in zip(recorded, played):
            assert (one.dtype, one.shape, one.tobytes()) == (
                other.dtype,
                other.shape,
                other.tobytes(),
            )


def test_a_type_that_sigmf_lacks_is_recorded_as_bytes():
    stream = capture("soft", (2, 4), "int64", limit=1)
    stream.record("wide")
    (recorded,) = copies(stream)
    assert copies(capture("replay:wide"))[0].shape == (64,)
    assert (copies(capture("replay:wide", (2, 4), "int64"))[0] == recorded).all()
    with raises(peerdma.Error, "has frames of 64 bytes"):
        capture("replay:wide", 100)
    with raises(TypeError, "shape"):
        capture("soft")


def test_a_recorder_ends_by_count_and_names_ffmpegs_command():
    with capture("soft", (48, 64), "uint16", limit=30) as stream:
        recorder = stream.record("cam\udcff", frames=10)
        with raises(peerdma.Timeout, "waits for frames"):
            recorder.wait(0.01)
        with raises(peerdma.Error, "exists"):
            stream.record("cam\udcff")
        for _ in stream:
            pass
        assert recorder.wait(PATIENCE).frames == 10
    assert "gray16le -video_size 64x48" in recorder.stats.ffmpeg
    assert sequences("cam\udcff") == list(range(10))


def test_triggers_need_not_be_kept():
    with warns("closed before it had all"), capture("soft", 64, history=10, limit=100) as stream:
        for frame in stream:
            if frame.sequence in (30, 35, 98):
                stream.trigger(f"event-{frame.sequence}", frames=3)
                gc.collect()
    assert sequences("event-30") == list(range(21, 34))
    assert sequences("event-35") == list(range(26, 39))
    assert sequences("event-98") == list(range(89, 100))


def test_a_ring_that_is_too_small_for_its_history_warns():
    with capture("soft", 64, history_seconds=1000, slots=8, limit=20) as stream:
        assert sum(1 for _ in stream) == 20
        with warns("held only 6 frames"):
            stream.trigger("short")


def test_a_failed_write_is_raised_where_frames_are_taken():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100000, before[1]))
    try:
        with capture("soft", 4096) as stream:
            stream.record("full")
            with raises(peerdma.Error, "has its first 24 frames"):
                for _ in stream:
                    pass
            next(stream)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    with warns("was not finished"):
        assert sequences("full") == list(range(24))


def test_a_recording_is_finished_at_exit_and_after_ctrl_c():
    for ending in ("", "raise KeyboardInterrupt"):
        result = program(
            "stream = peerdma.capture('soft', 4096, memory='host')\n"
            "stream.record('left', overwrite=True)\n"
            f"for _ in range(500): next(stream)\n{ending}"
        )
        assert bool(result.returncode) == bool(ending), result.stderr
        with warns():
            assert sequences("left") == list(range(500))


def test_windows_are_views_of_the_ring():
    whole = numpy.concatenate(copies(capture("soft", (512, 2), "int16", limit=2500)))
    with capture("soft", (512, 2), "int16", window=1300, step=700, limit=2500) as stream:
        for window in stream:
            start = 700 * window.sequence
            assert numpy.array_equal(numpy.asarray(window), whole[start : start + 1300])
            assert window.tobytes() == whole[start : start + 1300].tobytes()
    assert window.sequence == (len(whole) - 1300) // 700
    assert stream.stats.copied == 0 and stream.stats.left_over == 4 * (len(whole) - start - 1300)


def test_a_copied_window_outlives_its_stream():
    with (
        capture("soft", 64, "uint8", window=6, channel=WIRE) as stream,
        peerdma.playback("soft", 64, memory="host", continuous=True, channel=WIRE) as source,
    ):
        for text in (b"ab", b"cde", b"fgh"):
            frame = source.acquire()
            frame.write(text)
            frame.length = len(text)
            frame.send()
        window = stream.acquire(PATIENCE)
    assert stream.stats.copied == 1
    assert window.tobytes() == numpy.asarray(window).tobytes() == b"abcdef"


def test_a_viewer_gets_the_newest_frame():
    with capture("soft", 64, newest=True, limit=300) as stream:
        eventually(lambda: stream.stats.frames == 300)
        assert [(frame.sequence, frame.lost) for frame in stream] == [(299, 299)]
        assert stream.stats.skipped == 299


def test_readers_get_the_publishers_frames():
    with capture("soft", (4, 8), "uint16", publish=NAME, limit=100, start=False) as stream:
        with raises(peerdma.Timeout, "readers"):
            stream.wait_for_readers(1, 0.01)
        reader = peerdma.capture(f"shared:{NAME}")
        viewer = peerdma.capture(f"shared:{NAME}", newest=True, memory="host")
        stream.wait_for_readers(2, PATIENCE)
        stream.start()
        for frame in stream:
            ours, theirs = numpy.asarray(frame), numpy.asarray(next(reader))
            assert theirs.dtype == "uint16" and numpy.array_equal(ours, theirs)
        with raises(ValueError, "publisher's memory"):
            peerdma.capture(f"shared:{NAME}", memory="gpu")
        with raises(peerdma.Error, "its publisher's"):
            peerdma.capture(f"shared:{NAME}", history=100, slots=200)
        with raises(peerdma.Error, "published already"):
            peerdma.capture(f"shared:{NAME}", publish=f"{NAME}-again")
        peerdma.capture(f"shared:{NAME}", drop=True, publish=f"{NAME}-again").close()
    assert not list(reader)
    assert [frame.sequence for frame in viewer][-1] == 99
    with raises(ValueError, "shareable=True"):
        capture("soft", 64).publish(NAME)


def test_a_reader_that_is_cut_off_is_told():
    with capture("soft", 64, shareable=True, slots=4, start=False) as stream:
        stream.publish(NAME, patience=0.05)
        reader = peerdma.capture(f"shared:{NAME}")
        stream.start()
        assert [next(stream).sequence for _ in range(10)] == list(range(10))
        with raises(peerdma.Revoked, "was cut off"):
            next(reader)
        assert stream.stats.cut_off == 1


run(globals())
