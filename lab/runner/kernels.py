# SPDX-License-Identifier: MIT
"""The guest kernels. Debian's are unpacked into the cache, never installed."""

from __future__ import annotations

import lzma
import re
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from . import apt, cache, sanitizer, toolchain
from .arch import ARM64, HOST, X86_64, Arch
from .host import LabError, Log, UsageError

DEFAULT = "6.12"

# What init needs before it can reach the host, where the kernel does not have it built in.
BOOT_MODULES = ["virtio_pci", "virtio_console"]
SHARE_MODULES = ["9pnet_virtio", "9p"]
_SPARE_MODULES = [
    "nvme",
    "e1000e",
    "vfat",
    "nls_cp437",
    "nls_ascii",
    "nls_utf8",
    "udmabuf",
    "virt-dma",
    "regmap-mmio",
    "videobuf2-v4l2",
    "vivid",
]


@dataclass(frozen=True)
class _Flavour:
    suite: str
    meta: str  # what follows linux-image- and linux-headers- in the meta-packages' names
    arches: tuple[Arch, ...] = (X86_64, ARM64)
    own_compiler: bool = False


_DEBIAN = {
    "5.10": _Flavour("bullseye", "{arch}"),
    "6.1": _Flavour("bookworm", "{arch}"),
    "6.12": _Flavour("bookworm", "6.12-{arch}"),
    "6.12-16k": _Flavour("bookworm", "6.12-{arch}-16k", (ARM64,)),
    "newest": _Flavour("trixie-backports", "{arch}", own_compiler=True),
}
NAMES = [*_DEBIAN, "debug"]


@dataclass(frozen=True)
class Kernel:
    """A cache entry with the files image and release, and the folders headers and modules."""

    name: str
    arch: Arch
    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / "image"

    @property
    def headers(self) -> Path:
        return (self.folder / "headers").resolve()

    @property
    def compiler(self) -> str:
        own = self.folder / "compiler"
        return str(own.resolve()) if own.exists() else self.arch.tool("gcc")

    @property
    def release(self) -> str:
        return (self.folder / "release").read_text().strip()

    @property
    def stock_modules(self) -> list[Path]:
        return sorted((self.folder / "modules").glob("*.ko"))


def module_name(path: Path | str) -> str:
    """Return the name under which the kernel knows a module file."""
    return Path(path).name.split(".")[0].replace("-", "_")


def _keep_modules(tree: Path, target: Path) -> None:
    """Copy out, uncompressed, the modules that the guest gets and those that they need."""
    available = {module_name(path): path for path in [*tree.rglob("*.ko"), *tree.rglob("*.ko.xz")]}
    wanted = [module_name(name) for name in BOOT_MODULES + SHARE_MODULES + _SPARE_MODULES]
    target.mkdir()
    while wanted:
        path = available.pop(wanted.pop(), None)
        if path:
            code = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
            (target / path.name.removesuffix(".xz")).write_bytes(code)
            for field in re.findall(rb"\0(?:depends=|softdep=pre: )([^\0]+)", code):
                wanted += map(module_name, re.split("[, ]", field.decode()))
    shutil.copy(next(tree.rglob("modules.builtin")), target)


def _write_x86_image(packed: Path, image: Path, log: Log) -> None:
    """Take the ELF out of a bzImage. QEMU enters it directly, which saves a second of emulation."""
    data = packed.read_bytes()
    offset, length = struct.unpack_from("<II", data, 0x248)
    start = (data[0x1F1] + 1) * 512 + offset
    payload = data[start : start + length - 4]  # the last word is the unpacked size
    if payload.startswith(b"\xfd7zXZ"):
        image.write_bytes(lzma.decompress(payload))
    else:
        apt.install(["zstd"])
        image.with_suffix(".zst").write_bytes(payload)
        log.run(["zstd", "--decompress", "--rm", image.with_suffix(".zst")])


def _pick(names: list[str], prefix: str) -> str:
    for name in names:
        if name.startswith(prefix):
            return name
    raise LabError(f"Debian's kernel packages have changed: no {prefix}* among {', '.join(names)}")


def _unpack_image(index: apt.Index, meta: str, kernel: Kernel, log: Log) -> None:
    files = kernel.folder / "unpacked"
    files.mkdir()
    package = _pick(index.depends(f"linux-image-{meta}"), "linux-image-")
    release = package.removeprefix("linux-image-")
    # Newer releases split the image package into several.
    for part in [package, *(name for name in index.depends(package) if name.endswith(release))]:
        index.unpack(part, files)
    packed = next(path for path in files.rglob("vmlinuz*") if not path.is_symlink())
    if kernel.arch == X86_64:
        _write_x86_image(packed, kernel.image, log)
    else:
        packed.rename(kernel.image)
    _keep_modules(files, kernel.folder / "modules")
    (kernel.folder / "release").write_text(release)
    shutil.rmtree(files)


def _unpack_headers(index: apt.Index, meta: str, folder: Path) -> list[str]:
    """Unpack the headers, and return the packages that they depend on."""
    package = _pick(index.depends(f"linux-headers-{meta}"), "linux-headers-")
    needs = index.depends(package)
    for part in (package, _pick(needs, "linux-headers-")):
        index.unpack(part, folder)
    headers = folder / "usr/src" / package
    makefile = headers / "Makefile"
    makefile.write_text(re.sub(r"(?<=[ =])/usr/src/", f"{folder}/usr/src/", makefile.read_text()))
    # With this file present, Kbuild wants pahole to add type information to every module.
    (headers / "vmlinux").unlink(missing_ok=True)
    (folder / "headers").symlink_to(headers)
    return needs


def _unpack_tools(index: apt.Index, needs: list[str], kernel: Kernel) -> None:
    kbuild = _pick(needs, "linux-kbuild-")
    index.unpack(kbuild, kernel.folder)
    if _DEBIAN[kernel.name].own_compiler:
        gcc = _pick(needs, "gcc-").removesuffix("-for-host")
        compiler = toolchain.unpack(index, gcc, kbuild, kernel.arch, kernel.folder)
        (kernel.folder / "compiler").symlink_to(compiler)


def _debian(name: str, arch: Arch) -> Kernel:
    flavour = _DEBIAN[name]
    meta = flavour.meta.format(arch=arch.debian)

    def build(folder: Path, log: Log) -> None:
        kernel = Kernel(name, arch, folder)
        with apt.Archive(flavour.suite, arch.debian).open(log) as index:
            _unpack_image(index, meta, kernel, log)
            needs = _unpack_headers(index, meta, folder)
        with apt.Archive(flavour.suite, HOST.debian).open(log) as index:
            _unpack_tools(index, needs, kernel)

    inputs = [flavour.suite, meta, BOOT_MODULES, SHARE_MODULES, _SPARE_MODULES]
    title = f"unpacking Debian's kernel {name} for {arch.name}"
    return Kernel(name, arch, cache.entry("kernel", inputs, title, build, keep=16))


def _debug() -> Kernel:
    title = "building the sanitizer kernel"

    def build(folder: Path, log: Log) -> None:
        with sanitizer.built(source(), folder / "headers", log) as objects:
            # Entered as an ELF, it would run instrumented code before KASAN is set up.
            shutil.copy(objects / "arch/x86/boot/bzImage", folder / "image")
            shutil.copy(objects / "include/config/kernel.release", folder / "release")
            _keep_modules(objects, folder / "modules")

    inputs = [sanitizer.settings(), sanitizer.EDITS, _SPARE_MODULES]
    return Kernel("debug", X86_64, cache.entry("kernel", inputs, title, build, keep=16))


def check(name: str, arch: Arch) -> None:
    arches = _DEBIAN[name].arches if name in _DEBIAN else (X86_64,)
    if arch not in arches:
        raise UsageError(f"--kernel {name} needs --arch {arches[0].name}")


def get(name: str, arch: Arch) -> Kernel:
    return _debian(name, arch) if name in _DEBIAN else _debug()


def make_arguments(kernel: Kernel) -> list[str]:
    """Return what make needs, besides -C and M=, to build modules for a kernel on this host."""
    apt.install([*kernel.arch.toolchain, "libelf1"])
    return [
        f"ARCH={kernel.arch.name}",
        f"CROSS_COMPILE={kernel.arch.tool('')}",
        f"CC={kernel.compiler}",
        "CONFIG_DEBUG_INFO_BTF_MODULES=",
    ]


def source() -> Path:
    """Return the source tree of the default kernel."""
    package = f"linux-source-{DEFAULT}"

    def build(folder: Path, log: Log) -> None:
        apt.install(["xz-utils"])
        with apt.Archive().open(log) as index:
            index.unpack(package, folder)
        log.run(["tar", "-xf", folder / f"usr/src/{package}.tar.xz", "--no-same-owner"], cwd=folder)
        shutil.rmtree(folder / "usr")

    return cache.entry("linux-source", [package], f"unpacking {package}", build, keep=1) / package
