# SPDX-License-Identifier: MIT
"""Builds the guest's user space: the product, the libcuda stand-in, init and each --program."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from . import apt, cache, sources
from .arch import Arch
from .host import JOBS, ROOT, LabError, Log, output

_CFLAGS = ["-O2", "-g", "-Wall", "-pthread"]
_OUR_CFLAGS = [*_CFLAGS, "-Wextra", "-Werror"]
_INCLUDES = ("include", "lab/cuda", "lab/gpu", "lab/qemu")
_TEST_FOLDERS = ("tests", "examples")


def suite() -> str:
    """The host compiles the guest's programs, so the guest's C library must be no older."""
    version = tuple(map(int, platform.libc_ver()[1].split(".")[:2]))
    return apt.BASE_SUITE if version <= (2, 36) else "trixie"


def _jansson(arch: Arch) -> str:
    """Return a pkg-config file that links the guest's JSON library into the command."""
    usr = apt.unpack(apt.Archive(suite(), arch.debian), "libjansson-dev") / "usr"
    return (
        "Name: Jansson\nDescription: The guest's\nVersion: 2.14\n"
        f"Cflags: -I{usr}/include\nLibs: {usr}/lib/{arch.triplet}/libjansson.a\n"
    )


def _cross_file(arch: Arch) -> str:
    return (
        f"[binaries]\nc = '{arch.tool('gcc')}'\nar = '{arch.tool('ar')}'\n"
        f"strip = '{arch.tool('strip')}'\npkgconfig = 'pkgconf'\n"
        f"[host_machine]\nsystem = 'linux'\ncpu_family = '{arch.cpu}'\ncpu = '{arch.cpu}'\n"
        "endian = 'little'\n"
    )


def _configure(arch: Arch, top: Path, log: Log) -> None:
    """Set up top/build, afresh if a build file has changed: Meson keeps old default options."""
    stamp = top / "configured"
    jansson = _jansson(arch)
    build_files = sources.under("meson.build", "meson*options*")
    state = cache.digest([jansson, sources.fingerprint(build_files)])
    if stamp.exists() and stamp.read_text() == state:
        return
    stamp.unlink(missing_ok=True)
    shutil.rmtree(top / "build", ignore_errors=True)
    command = ["meson", "setup", "--prefix=/usr", "--libdir=lib", "-Dtests=true", "build", "source"]
    (top / "jansson.pc").write_text(jansson)
    command += ["-Djson=enabled", f"-Dpkg_config_path={top}"]
    if not arch.native:
        (top / "cross.ini").write_text(_cross_file(arch))
        command.append("--cross-file=cross.ini")
    log.run(command, cwd=top)
    stamp.write_text(state)


def _copy_tests(build: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for folder in _TEST_FOLDERS:
        for path in (build / folder).rglob("*"):
            if path.is_file() and os.access(path, os.X_OK) and ".so" not in path.name:
                shutil.copy(path, target)


def product(arch: Arch, tests: bool) -> Path:
    """Return a root folder with the product installed in it, and with its tests if asked."""
    if not (ROOT / "meson.build").exists():
        raise LabError("this checkout has no meson.build; pass --bare to do without the product")
    unused = sources.under("lab/runner/*", "lab/guest/*", "lab/kernel/*", "lab/qemu/*.c")
    files = {name: path for name, path in sources.under("*").items() if name not in unused}
    title = f"building the product's user space{' and tests' * tests} for {arch.name}"

    def build(result: Path, log: Log) -> None:
        apt.install([*arch.toolchain, "meson", "ninja-build", "pkgconf"])
        with cache.workspace("meson", [arch, str(ROOT)], title, keep=8) as top:
            sources.mirror(files, top / "source")
            _configure(arch, top, log)
            log.run(["ninja", f"-j{JOBS}", "all", *["guest-tests"] * tests], cwd=top / "build")
            log.run(["meson", "install", "--no-rebuild", "--destdir", result], cwd=top / "build")
            if tests:
                _copy_tests(top / "build", result / "usr/bin")

    return cache.entry("product", [arch, tests, sources.fingerprint(files)], title, build, keep=24)


def _compile(arch: Arch, name: str, inputs: object, arguments: Sequence[str | Path]) -> Path:
    def build(folder: Path, log: Log) -> None:
        apt.install(arch.toolchain)
        sys.stderr.write(log.run([arch.tool("gcc"), "-o", folder / name, *arguments]))

    flags = [word for word in arguments if str(ROOT) not in str(word) and isinstance(word, str)]
    title = f"compiling {name} for {arch.name}"
    return cache.entry("program", [arch, name, inputs, flags], title, build, keep=256) / name


def init(arch: Arch) -> Path:
    files = sources.under("lab/guest/*.[ch]")
    units = [path for path in files.values() if path.suffix == ".c"]
    return _compile(arch, "init", sources.fingerprint(files), [*_OUR_CFLAGS, *units])


def libcuda(arch: Arch) -> Path | None:
    units = sources.under("lab/cuda/*.c").values()
    if not units:
        return None
    files = sources.under("lab/cuda/*", "lab/gpu/*.h", "lab/qemu/gpu*.h")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", f"-I{ROOT}/lab/gpu"]
    return _compile(
        arch, "libcuda.so.1", sources.fingerprint(files), [*_OUR_CFLAGS, *flags, *units]
    )


def extension(arch: Arch, headers: Sequence[Path], library: Path) -> Path:
    """Compile the Python package's C part against these folders of Python's headers."""
    files = sources.under(
        "python/native/*", "lib/list.h", "include/peerdma*.h", "include/peerdma/*"
    )
    units = sources.under("python/native/*.c").values()
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/include"]
    flags += [f"-idirafter{folder}" for folder in headers]
    return _compile(
        arch, "_native.so", sources.fingerprint(files), [*_CFLAGS, *flags, *units, library]
    )


def program(arch: Arch, source: Path, libraries: Sequence[Path]) -> Path:
    """Compile a --program file against these shared libraries."""
    apt.install(arch.toolchain)
    flags = [*_CFLAGS, *(f"-I{ROOT / name}" for name in _INCLUDES)]
    rule = output([arch.tool("gcc"), *flags, "-MM", "-MT", "x", source])
    read = [Path(name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    inputs = [path.read_bytes() for path in [*read, *libraries]]
    link: list[str | Path] = ["-Wl,--as-needed", *libraries, "-ldl", "-lm"]
    return _compile(arch, source.stem, inputs, [*flags, source, *link])
