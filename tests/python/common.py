# SPDX-License-Identifier: MIT
"""What the package's tests share."""

import subprocess
import sys
import time
import warnings
from contextlib import contextmanager

import peerdma

NEVER = 1e-6  # frames a second
PATIENCE = 30  # only to keep a failure from hanging
WIRE = 1  # soft's channel that loops back


def is_starved(stream):
    try:
        stream.acquire(0.05)
    except peerdma.Timeout:
        return True
    return False


def eventually(condition):
    for _ in range(100 * PATIENCE):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


@contextmanager
def warns(*words):
    """Exactly one warning for each of these texts."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
    texts = [str(each.message) for each in caught]
    assert len(texts) == len(words) and all(a in b for a, b in zip(words, texts)), texts


def program(text):
    return subprocess.run(
        [sys.executable, "-c", f"import peerdma\n{text}"],
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
    )
