# SPDX-License-Identifier: MIT
"""Builds the Python package for pip (PEP 517): the modules, their glue, and a libpeerdma."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import platform
import re
import shlex
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MACHINES = ("x86_64", "aarch64")
SOURCES = ("pyproject.toml", "meson.build", "COPYING", "LICENSES", "include", "lib", "python")


def _version() -> str:
    found = re.search(r"^ *version: '(.*)'", (ROOT / "meson.build").read_text(), re.MULTILINE)
    if not found:
        raise SystemExit("meson.build names no version")
    return found[1]


def _metadata() -> bytes:
    return (
        f"Metadata-Version: 2.1\nName: peerdma\nVersion: {_version()}\n"
        "Summary: DMA between PCIe devices and GPU memory\nLicense: MIT\nRequires-Python: >=3.9\n"
    ).encode()


def _shared_object(*arguments: str | Path) -> bytes:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-std=gnu11", "-O2", "-fPIC", "-shared", "-D_GNU_SOURCE"]
    flags += shlex.split(os.environ.get("CFLAGS", ""))
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.so")
        try:
            subprocess.run([*compiler, *flags, "-o", result, *arguments], check=True)
        except FileNotFoundError:
            raise SystemExit(f"there is no {compiler[0]}; install a C compiler or set CC") from None
        return result.read_bytes()


def _library(machine: str) -> bytes:
    foreign = [f"copy-{other}.c" for other in MACHINES if other != machine]
    sources = (path for path in ROOT.glob("lib/**/*.c") if path.parent.name != "gdrapi")
    return _shared_object(
        *sorted(path for path in sources if path.name not in foreign),
        f"-I{ROOT}/include",
        f'-DPEERDMA_VERSION="{_version()}"',
        f"-Wl,--version-script={ROOT}/lib/libpeerdma.map",
        "-pthread",
        "-ldl",
    )


def _record(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    machine = platform.machine()
    if platform.system() != "Linux" or machine not in MACHINES:
        raise SystemExit("peerdma runs on Linux, on x86-64 and arm64")
    stem, tag = f"peerdma-{_version()}", f"py3-none-linux_{machine}"
    package, info = ROOT / "python/peerdma", f"{stem}.dist-info"

    modules = [*sorted(package.glob("*.py")), package / "py.typed"]
    files = {f"peerdma/{path.name}": path.read_bytes() for path in modules}
    files["peerdma/libpeerdma.so.0"] = _library(machine)
    files["peerdma/libglue.so"] = _shared_object(ROOT / "python/glue.c")
    files[f"{info}/LICENSE"] = (ROOT / "LICENSES/MIT").read_bytes()
    files[f"{info}/METADATA"] = _metadata()
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: peerdma\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    records = "".join(_record(name, data) for name, data in files.items())
    files[f"{info}/RECORD"] = f"{records}{info}/RECORD,,\n".encode()

    name = f"{stem}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    stem = f"peerdma-{_version()}"
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for name in SOURCES:
            archive.add(
                ROOT / name,
                f"{stem}/{name}",
                filter=lambda entry: None if "__pycache__" in entry.name else entry,
            )
        info = tarfile.TarInfo(f"{stem}/PKG-INFO")
        info.size = len(_metadata())
        archive.addfile(info, io.BytesIO(_metadata()))
    return f"{stem}.tar.gz"
