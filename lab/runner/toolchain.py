# SPDX-License-Identifier: MIT
"""Runs the compiler and Kbuild tools of a later Debian release, on that release's C library.

A kernel's headers record what its compiler can do, so an older one cannot build its modules.
"""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from . import apt
from .arch import HOST, Arch


def _wrap(program: Path, libraries: Path) -> None:
    real = program.rename(program.with_name(f"{program.name}.real"))
    loader = next(libraries.glob("ld-linux*.so.?"))
    command = shlex.join(map(str, [loader, "--library-path", libraries, "--argv0", program, real]))
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)


def _is_program(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF" and ".so" not in path.name


def unpack(index: apt.Index, gcc: str, kbuild: str, arch: Arch, folder: Path) -> Path:
    """Add a compiler such as gcc-14 to a folder that has the kbuild package, and return it."""
    target = arch.triplet.replace("_", "-")
    driver, compiler = f"{gcc}-{target}", f"{gcc.replace('gcc', 'cpp')}-{target}"
    for package in [driver, compiler, *sorted(index.libraries([compiler, kbuild]))]:
        index.unpack(package, folder)
    for pattern in ("usr/bin/*-gcc-*", "usr/libexec/gcc*/**/*", "usr/lib/linux-kbuild*/**/*"):
        for path in list(filter(_is_program, folder.glob(pattern))):
            _wrap(path, folder / "usr/lib" / HOST.triplet)
    # The compiler looks beside its own parts first, and would else take the native assembler.
    parts = next(folder.glob("usr/libexec/gcc*/*/*/cc1")).parent
    for name in ("as", "ld"):
        (parts / name).symlink_to(f"/usr/bin/{arch.tool(name)}")
    return folder / "usr/bin" / arch.tool(gcc)
