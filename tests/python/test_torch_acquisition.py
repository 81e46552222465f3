# SPDX-License-Identifier: MIT
"""Readers, windows and the example in PyTorch, on a real GPU."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import peerdma
import torch
from unit import run

NAME = f"test-{os.getpid()}"
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/cuda/pulses.py"
folder = tempfile.TemporaryDirectory()
os.chdir(folder.name)

# Its work is queued behind a delay, so a slot that went back early would be overwritten.
READER = """
import json, sys, peerdma, torch
torch.ones(1, device="cuda").sum().item()
sums = {}
with peerdma.capture(sys.argv[1], drop=sys.argv[2] == "drop") as stream:
    for frame in stream:
        tensor = torch.from_dlpack(frame)
        assert tensor.is_cuda and tensor.shape == (1080, 1920) and tensor.dtype == torch.int16
        torch.cuda._sleep(2000000)
        sums[frame.sequence] = tensor.sum()
print(json.dumps([[n, total.item()] for n, total in sums.items()]))
"""


def test_two_lossless_readers_and_one_that_drops():
    with peerdma.capture(
        "soft", (1080, 1920), "int16", publish=NAME, limit=300, start=False
    ) as stream:
        readers = [
            subprocess.Popen([sys.executable, "-c", READER, f"shared:{NAME}", kind], stdout=-1)
            for kind in ("keep", "keep", "drop")
        ]
        stream.wait_for_readers(3, 120)
        stream.start()
        sums = [[frame.sequence, frame.tensor().sum().item()] for frame in stream]
    first, second, dropped = (json.loads(reader.communicate()[0]) for reader in readers)
    assert len(sums) == 300 and first == second == sums
    assert dropped and all(sums[n] == [n, total] for n, total in dropped)


def test_windows_are_tensors_across_the_rings_end():
    with peerdma.capture("soft", 1 << 16, "int16", limit=200) as stream:
        whole = torch.cat([frame.tensor().clone() for frame in stream])
    for slots, is_copied in ((None, False), (7, True)):
        with peerdma.capture(
            "soft", 1 << 16, "int16", window=100001, step=30000, limit=200, slots=slots
        ) as stream:
            same = []
            for window in stream:
                torch.cuda._sleep(200000)
                same.append((window.tensor() == whole[30000 * window.sequence :][:100001]).all())
        assert len(same) == (len(whole) - 100001) // 30000 + 1 and torch.stack(same).all()
        assert bool(stream.stats.copied) == is_copied


def test_the_example_saves_the_second_before_a_pulse():
    rate, at = 50_000_000, 90_000_000
    samples = numpy.random.default_rng(1).integers(-100, 100, 120_000_000, "int16")
    samples[at : at + 300000] += (3000 * numpy.sin(numpy.arange(300000))).astype("int16")
    samples.tofile("signal.sigmf-data")
    meta = {"global": {"core:datatype": "ri16_le", "core:sample_rate": rate}}
    Path("signal.sigmf-meta").write_text(json.dumps(meta))

    output = subprocess.check_output([sys.executable, EXAMPLE, "replay:signal"], text=True)
    (saved,) = Path().glob("pulse-*.sigmf-meta")
    assert "▁" in output and f"saving {saved.stem}" in output
    start = json.loads(saved.read_text())["captures"][0]["core:global_index"]
    data = numpy.fromfile(saved.with_suffix(".sigmf-data"), "int16")
    assert numpy.array_equal(data, samples[start : start + len(data)])
    assert abs(at - start - rate) < 0.03 * rate and abs(len(data) - 1.1 * rate) < 0.03 * rate
    assert len(EXAMPLE.read_text().splitlines()) < 60


run(globals())
