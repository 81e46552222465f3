# SPDX-License-Identifier: MIT
"""Each format's picture, against the frame unpacked as its standard words it."""

import subprocess
from pathlib import Path

WIDTH, HEIGHT = 12, 5


def low_bits_first(bits):
    def unpack(row):
        number = int.from_bytes(row, "little")
        return [number >> bits * x & (1 << bits) - 1 for x in range(WIDTH)]

    return unpack


def in_words(bits):
    return lambda row: [word & (1 << bits) - 1 for word in low_bits_first(16)(row)]


def raw10(row):
    return [
        row[x // 4 * 5 + x % 4] << 2 | row[x // 4 * 5 + 4] >> x % 4 * 2 & 3 for x in range(WIDTH)
    ]


def in_threes(second, low):
    def unpack(row):
        threes = [row[at : at + 3] for at in range(0, WIDTH // 2 * 3, 3)]
        pairs = [(t[0] << 4 | t[low] & 15, t[second] << 4 | t[low] >> 4) for t in threes]
        return [value for pair in pairs for value in pair]

    return unpack


# The bytes in a pixel, its bits, and its row.
FORMATS = {
    "grey10": (2, 10, in_words(10)),
    "grey12": (2, 12, in_words(12)),
    "grey14": (2, 14, in_words(14)),
    "mono10p": (1.25, 10, low_bits_first(10)),
    "mono12p": (1.5, 12, low_bits_first(12)),
    "raw10": (1.25, 10, raw10),
    "raw12": (1.5, 12, in_threes(second=1, low=2)),
    "mono12packed": (1.5, 12, in_threes(second=2, low=1)),
}


def capture(name, pitch, *options):
    """Return the frame's samples by row, in 8 bits, and the picture's pixels."""
    size, bits, unpack = FORMATS[name]
    command = f"peerdma capture soft --memory host -n 1 -o raw --picture a.ppm --format {name}"
    shape = ["-s", f"{WIDTH}x{HEIGHT}x{size}", *(["--pitch", str(pitch)] if pitch else [])]
    subprocess.run([*command.split(), *shape, *options], check=True, capture_output=True)

    raw, pitch = Path("raw").read_bytes(), pitch or int(WIDTH * size)
    assert len(raw) == pitch * HEIGHT
    rows = [unpack(raw[y * pitch : (y + 1) * pitch]) for y in range(HEIGHT)]
    pixels = Path("a.ppm").read_bytes()[-WIDTH * HEIGHT * 3 :]
    return [[value >> bits - 8 for value in row] for row in rows], pixels


for name in FORMATS:
    for pitch in (0, 29):
        rows, pixels = capture(name, pitch)
        assert pixels == bytes(value for row in rows for value in row for _ in "rgb"), name

for pattern in ("rggb", "bggr", "grbg", "gbrg"):
    rows, pixels = capture("raw12", 0, "--bayer", pattern)
    sites = [(x, y, pattern[y % 2 * 2 + x % 2]) for y in range(HEIGHT) for x in range(WIDTH)]
    for at, (x, y, own) in enumerate(sites):
        for channel, colour in enumerate("rgb"):
            reach = colour != own
            near = [
                rows[v][u]
                for u, v, c in sites
                if c == colour and max(abs(u - x), abs(v - y)) <= reach
            ]
            assert abs(pixels[3 * at + channel] - sum(near) / len(near)) <= 0.5, (pattern, x, y)
