# SPDX-License-Identifier: MIT
"""The guest's Python: Debian's interpreter and NumPy, and the checkout's package."""

from __future__ import annotations

import shutil
from pathlib import Path

from . import apt, cache, programs, sources
from .arch import HOST, Arch
from .host import JOBS, Log

_OTHER_PACKAGES = ("python3-numpy",)
_SITE = "usr/lib/python3/dist-packages"
# Every boot copies all files into the guest's memory.
_UNWANTED = shutil.ignore_patterns("test", "tests", "f2py", "distutils", "include", "*.a", "*.pyi")
# What the interpreter, ctypes and NumPy link, apart from the C library.
_LIBRARIES = ("blas", "expat", "ffi", "gfortran", "lapack", "quadmath", "stdc++", "z")


def _unpack(suite: str, arch: Arch) -> Path:
    def build(folder: Path, log: Log) -> None:
        with apt.Archive(suite, arch.debian).open(log) as index:
            python = next(name for name in index.depends("python3") if name.startswith("python3."))
            packages = [f"{python}-minimal", f"lib{python}-stdlib", *_OTHER_PACKAGES]
            index.unpack_all({*packages, *index.libraries(packages)}, folder)

    title = f"unpacking Python and NumPy ({suite}, {arch.debian})"
    return cache.entry("package", [suite, arch, _OTHER_PACKAGES], title, build, keep=24)


def _interpreter(files: Path) -> Path:
    return next(files.glob("usr/bin/python3.*[0-9]"))


def _compile(suite: str, root: Path, log: Log) -> None:
    """Write bytecode with the guest's version of Python, since an emulated one takes seconds."""
    files = _unpack(suite, HOST)
    folders = [files / top / HOST.triplet for top in ("lib", "usr/lib")]
    loader = next(path for folder in folders for path in folder.glob("ld-linux*.so.?"))
    python = [str(loader), "--library-path", ":".join(map(str, folders)), str(_interpreter(files))]
    # The guest's files have no dates.
    flags = [f"-qj{JOBS}", "--invalidation-mode=unchecked-hash", "-s", str(root), "-p", "/"]
    log.run([*python, "-BSm", "compileall", *flags, root], env={"PYTHONHOME": f"{files}/usr"})


def system(suite: str, arch: Arch) -> Path:
    """Return a root folder with python3, its standard library and NumPy."""

    def build(root: Path, log: Log) -> None:
        files = _unpack(suite, arch)
        python = _interpreter(files)
        for name in (f"usr/lib/{python.name}", f"{_SITE}/numpy"):
            shutil.copytree(
                files / name, root / name, ignore=_UNWANTED, ignore_dangling_symlinks=True
            )
        for name in _LIBRARIES:
            for path in files.glob(f"**/lib{name}.so.?"):
                shutil.copy(path, root / "usr/lib")
        (root / "usr/bin").mkdir()
        shutil.copy(python, root / "usr/bin/python3")
        _compile(suite, root, log)

    inputs = [suite, arch, Path(__file__).read_bytes()]
    return cache.entry("python", inputs, f"preparing Python for {arch.name}", build, keep=4)


def _headers(suite: str, arch: Arch) -> list[Path]:
    version = _interpreter(_unpack(suite, arch)).name
    include = apt.unpack(apt.Archive(suite, arch.debian), f"lib{version}-dev") / "usr/include"
    return [include / version, include]


def package(suite: str, arch: Arch, library: Path) -> Path:
    """Return a root folder with the peerdma package, which loads the guest's libpeerdma."""
    files = sources.under("python/peerdma/*.py")
    extension = programs.extension(arch, _headers(suite, arch), library)

    def build(root: Path, log: Log) -> None:
        sources.mirror({name.removeprefix("python/"): files[name] for name in files}, root / _SITE)
        shutil.copy(extension, root / _SITE / "peerdma")
        _compile(suite, root, log)

    inputs = [suite, extension, sources.fingerprint(files)]
    title = f"building the Python package for {arch.name}"
    return cache.entry("python-package", inputs, title, build, keep=24)
