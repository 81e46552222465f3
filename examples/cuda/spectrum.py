#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""spectrum.py [DEVICE]: a digitizer into a power spectrum, which the GPU averages by itself."""

import sys

import peerdma
import torch

SAMPLE_RATE, POINTS, ROWS, BLOCKS = 250e6, 4096, 64, 1000

window = torch.hann_window(POINTS, device="cuda")
power = torch.zeros(POINTS // 2 + 1, device="cuda")


def accumulate(samples: torch.Tensor) -> None:
    volts = samples.float() / 32768
    spectra = torch.fft.rfft((volts - volts.mean()) * window, norm="forward")
    power.add_(spectra.abs().square().mean(0))


device = sys.argv[1] if len(sys.argv) > 1 else "soft"
with peerdma.capture(
    device, (ROWS, POINTS), "int16", continuous=True, limit=BLOCKS, start=False
) as adc:
    loop = adc.loop(accumulate)
    adc.start()  # then arm your card, as in adc.device.registers()[0x10] = 1
    loop.wait()

levels, bins = (10 * (power / loop.frames).log10()).topk(3)
print(f"{loop.frames} blocks, {adc.lost} lost")
for level, index in zip(levels.tolist(), bins.tolist()):
    print(f"{index * SAMPLE_RATE / POINTS / 1e6:8.3f} MHz: {level:6.1f} dB")
