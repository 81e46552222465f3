# SPDX-License-Identifier: MIT
"""write-version-1.py NAME: a recording in version 1 of the index, which every release must open."""

import struct
import sys
from pathlib import Path


def sealed(record):
    check = 2166136261
    for byte in record:
        check = (check ^ byte) * 16777619 % 2**32
    return record + struct.pack("<I", check)


name = sys.argv[1]
meaning = struct.pack("<IIdII4I16s16s8s", 80, 1, 0, 4, 2, 0, 0, 0, 0, b"ru8", b"grey8", b"")
header = struct.pack("<8sIIQI4xQq7Q", b"peerdmaI", 1, 1, 8, 2, 0, 0, 2, 16, 0, 0, 1, 8, 0)
entries = [(0, 8, 0, 0, 1000, 0, 0), (8, 5, 3, 24, 4000, 2, 5)]
Path(f"{name}.sigmf-data").write_bytes(b"abcdefghijklm\0\0\0")
Path(f"{name}.index").write_bytes(
    sealed((header + meaning).ljust(252, b"\0"))
    + b"".join(sealed(struct.pack("<5QII4x", *entry)) for entry in entries)
)
