#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""pulses.py [DEVICE]: overlapping spectra on the GPU, the second before a pulse, and a live view.

DEVICE may be a card, replay:NAME, or soft. The view is this program again, in a second process.
"""

import subprocess
import sys

import peerdma
import torch

RATE, BLOCK, POINTS, SECONDS = 50e6, 1 << 19, 1 << 18, 5
GPU = "gpu" if torch.cuda.is_available() else "host"


def spectrum(samples: peerdma.Frame, taper: torch.Tensor | float = 1.0) -> torch.Tensor:
    return torch.fft.rfft(samples.tensor() * taper / 32768, norm="forward").abs().square()


def view(name: str) -> None:
    with peerdma.capture(f"shared:{name}", newest=True) as live:
        for frame in live:
            bands = spectrum(frame)[1:].reshape(64, -1).mean(1).log10()
            bars = ((bands - bands.min()) * 2).nan_to_num().clamp(0, 7).int().tolist()
            print("".join("▁▂▃▄▅▆▇█"[bar] for bar in bars), frame.sequence, end="\r", flush=True)


def acquire(device: str) -> None:
    taper = torch.hann_window(POINTS, device="cuda" if GPU == "gpu" else "cpu")
    torch.fft.rfft(taper)  # the first transform is slow
    with peerdma.capture(
        device, BLOCK, "int16", memory=GPU, window=POINTS, step=POINTS // 2, history_seconds=1,
        format=peerdma.Format(sample_rate=RATE), publish="pulses", start=False,
        rate=RATE / BLOCK if device == "soft" else 0, limit=int(SECONDS * RATE / BLOCK),
    ) as adc:  # fmt: skip
        viewer = subprocess.Popen([sys.executable, __file__, "shared:pulses"])
        adc.wait_for_readers(timeout=60)
        adc.start()
        usual, quiet_until = 0.0, RATE
        for window in adc:
            if window.flags & peerdma.FrameFlags.GAP:
                continue
            peak, sample = spectrum(window, taper)[1:].max().item(), window.position // 2
            if peak > 10 * usual and sample > quiet_until:
                adc.trigger(f"pulse-{sample}", seconds=0.1)
                print(f"\nsaving pulse-{sample}")
                quiet_until = sample + RATE
            usual += (peak - usual) / 64
    sys.exit(viewer.wait())


name = sys.argv[1] if len(sys.argv) > 1 else "soft"
view(name[7:]) if name.startswith("shared:") else acquire(name)
