# SPDX-License-Identifier: MIT
"""lab/setup: the lab's downloads and builds, for Makefiles and tests."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence

from . import apt, build, kernels, litepcie, options, qemu, roots
from .arch import ARCHES, HOST
from .main import guarded


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab/setup", description="Fetch or build, never boot.")
    add = parser.add_subparsers(dest="verb", required=True, metavar="VERB").add_parser

    packages = add("packages", help="install the Debian packages that this host lacks")
    packages.add_argument("names", metavar="NAME", nargs="+")

    unpack = add("unpack", help="unpack Debian packages into the cache; print the folder")
    unpack.add_argument("--arch", default=HOST.debian, help="Debian's name for one, or source")
    unpack.add_argument("--component", default="main")
    unpack.add_argument("suite", metavar="SUITE")
    unpack.add_argument("names", metavar="PACKAGE", nargs="+")

    root = add("root", help="make a minimal Debian system; print its tar file")
    root.add_argument("suite", metavar="SUITE")
    root.add_argument("names", metavar="PACKAGE", nargs="*")

    options.add_kernel_options(add("headers", help="print a kernel's build folder"))
    options.add_kernel_options(add("kbuild", help="print make's arguments for building modules"))
    add("source", help=f"print the folder of Linux {kernels.DEFAULT}'s source")
    for verb, summary in (
        ("qemu-tree", "print the folder that has QEMU's source/ and build/"),
        ("qemu-flags", "print the flags that compile a device model"),
    ):
        add(verb, help=summary).add_argument("--arch", choices=ARCHES, default="x86_64")
    add("litepcie", help="print the folders of LitePCIe's packages, and of the default gateware")
    add("build", help="build all that lab/run needs, given its options")
    return parser


def _kernel(args: argparse.Namespace) -> kernels.Kernel:
    kernels.check(args.kernel, ARCHES[args.arch])
    return kernels.get(args.kernel, ARCHES[args.arch])


def _setup(argv: Sequence[str]) -> int:
    if argv and argv[0] == "build":
        build.everything(options.parse(argv[1:], needs_command=False))
        return 0
    args = _parser().parse_args(argv)
    if args.verb == "packages":
        apt.install(args.names)
    elif args.verb == "unpack":
        arch = ARCHES[args.arch].debian if args.arch in ARCHES else args.arch
        print(apt.unpack(apt.Archive(args.suite, arch, args.component), *args.names))
    elif args.verb == "root":
        print(roots.tarball(args.suite, args.names))
    elif args.verb == "headers":
        print(_kernel(args).headers)
    elif args.verb == "kbuild":
        kernel = _kernel(args)
        print(shlex.join(["-C", str(kernel.headers), *kernels.make_arguments(kernel)]))
    elif args.verb == "source":
        print(kernels.source())
    elif args.verb == "litepcie":
        print(litepcie.packages(), litepcie.gateware(litepcie.Card()), sep="\n")
    elif args.verb == "qemu-tree":
        print(qemu.tree(ARCHES[args.arch]))
    else:
        print(shlex.join(qemu.model_flags(ARCHES[args.arch])))
    return 0


def main() -> int:
    return guarded(_setup)
