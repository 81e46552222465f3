# SPDX-License-Identifier: MIT
"""Debian's programs for the guest. They are large, so the guest mounts them and copies nothing."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from . import apt, cache
from .arch import Arch
from .host import Log

# The guest's own loader must meet the C library that it was built with.
_OF_THE_GUEST = {"libc6", "libgcc-s1"}


def root(suite: str, arch: Arch, names: Sequence[str], userland: Path) -> Path:
    """Return a folder whose usr has these packages, and the libraries that they need."""

    def build(folder: Path, log: Log) -> None:
        with apt.Archive(suite, arch.debian).open(log) as index:
            index.unpack_all({*names, *index.libraries(names)} - _OF_THE_GUEST, folder)
        libraries = folder / "usr/lib" / arch.triplet
        for place in (folder, userland):
            if (place / "lib" / arch.triplet).exists():
                shutil.copytree(place / "lib" / arch.triplet, libraries, True, dirs_exist_ok=True)
        # An installation would link these as alternatives.
        for path in [*libraries.glob("blas/*.so.?"), *libraries.glob("lapack/*.so.?")]:
            (libraries / path.name).symlink_to(path.relative_to(libraries))

    title = f"unpacking {', '.join(names)} for the guest"
    return cache.entry(
        "guest-programs", [suite, arch, sorted(names), userland], title, build, keep=6
    )
