# SPDX-License-Identifier: MIT
"""Runs a module's test_ functions, and prints one line for each, as the other tests do."""

import sys
import traceback
from contextlib import contextmanager
from pathlib import Path
from unittest import SkipTest


@contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), f"'{words}' is not in '{error}'"
    else:
        raise AssertionError(f"no {kind.__name__}")


def run(module):
    """Arguments choose cases by name. An error in a finalizer fails its case too."""
    outcomes, unraisable = set(), []
    sys.unraisablehook = lambda info: unraisable.append(repr(info.exc_value))
    for name, function in list(module.items()):
        case = name.removeprefix("test_")
        if case == name or case not in (sys.argv[1:] or [case]):
            continue
        label = f"{Path(sys.argv[0]).name}: {case}"
        unraisable.clear()
        try:
            function()
            assert not unraisable, unraisable
            outcomes.add(0)
            print(f"ok - {label}", flush=True)
        except SkipTest as reason:
            print(f"# skipped: {reason}\nok - {label} # SKIP", flush=True)
        except Exception:
            outcomes.add(1)
            print(f"{traceback.format_exc()}not ok - {label}", flush=True)
    sys.exit(max(outcomes, default=77))
