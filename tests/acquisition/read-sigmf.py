# SPDX-License-Identifier: MIT
"""read-sigmf.py NAME RAW: the sigmf package finds RAW's samples, and the index's gaps, in NAME.

It reads the index as docs/recording.md describes version 1, and not by the library.
"""

import struct
import sys
from pathlib import Path

import numpy
import sigmf

name, raw = sys.argv[1:]
recording = sigmf.fromfile(name, autoscale=False)
recording.validate()
assert recording.get_global_field("core:datatype") == "ci16_le"
assert recording.get_global_field("core:sample_rate") == 2.5e6
samples, wanted = recording.read_samples(), numpy.fromfile(raw, "<i2")
assert (samples.real == wanted[::2]).all() and (samples.imag == wanted[1::2]).all()

index = Path(f"{name}.index").read_bytes()
assert struct.unpack_from("<8sII", index) == (b"peerdmaI", 1, 1)
entries = list(struct.iter_unpack("<5Q4I", index[256:]))
gaps = [(entry[0] // 4, entry[3] // 4) for entry in entries if entry[6] & 4 or not entry[0]]
segments = [(c["core:sample_start"], c["core:global_index"]) for c in recording.get_captures()]
assert segments == gaps and len(gaps) > 1, (segments, gaps)
