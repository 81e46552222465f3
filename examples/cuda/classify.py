#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""classify.py [DEVICE]: a camera into a PyTorch model, which the GPU runs for every frame."""

import sys

import numpy
import peerdma
import torch
from torch import nn

# Put your own model here. This one is untrained.
torch.manual_seed(0)
layers = nn.Conv2d(1, 16, 8, stride=8), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()
model = nn.Sequential(*layers, nn.Linear(256, 10)).cuda().eval()


def classify(pixels: torch.Tensor) -> torch.Tensor:
    return model(pixels[None, None].float() / 65535).softmax(1)[0]


device = sys.argv[1] if len(sys.argv) > 1 else "soft"
with peerdma.capture(device, (1080, 1920), "uint16", limit=60) as camera:
    for result in camera.loop(classify):
        scores = numpy.asarray(result)
        print(f"frame {result.sequence}: class {scores.argmax()}, {scores.max():.1%}")
