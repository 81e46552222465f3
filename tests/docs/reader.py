# SPDX-License-Identifier: MIT
"""What a reader of the manual has: files of their own, and an installed peerdma."""

import shutil
import subprocess
from pathlib import Path

from pages import ROOT
from runner import arch, kernels, modules

ARCH = arch.HOST.name
MAKE_KEY = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout KEY -out CERTIFICATE"


def install_library(build):
    """Returns the folder of pkg-config's files."""
    root = Path("root").resolve()
    command = ["meson", "install", "--quiet", "--no-rebuild", "-C", build, "--destdir", root]
    subprocess.run(command, check=True)
    files = list(root.rglob("peerdma*.pc"))
    for path in files:
        path.write_text(path.read_text().replace("prefix=/", f"prefix={root}/", 1))
    return files[0].parent


def install_modules():
    """Makes kernel/ what /lib/modules/RELEASE is, for the guest's kernel."""
    kernel = kernels.get(kernels.DEFAULT, arch.HOST)
    shutil.copytree(ROOT / "include/kernel", "kernel/peerdma/include")
    shutil.copytree(ROOT / "include/peerdma", "kernel/peerdma/include/peerdma")
    built = modules.product(kernel, None)
    shutil.copy(built / "Module.symvers", "kernel/peerdma")
    shutil.copytree(built, "kernel/updates")
    Path("kernel/build").symlink_to(kernel.headers)


def find_python():
    """The one on the PATH may not be the one that Debian's packages serve."""
    found = subprocess.run(["python3", "-c", "import numpy, pip"], capture_output=True)
    return "/usr/bin/python3" if found.returncode else "python3"


def lay_out(build):
    """Fills the current folder, and returns the environment of the host's commands."""
    shutil.copytree(ROOT / "tests/docs/yours", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "tests/compat/nvp2p-driver", "nvp2p-driver")
    Path("film.raw").write_bytes(bytes(1920 * 1080 * 2))
    subprocess.run(["cc", "program.c", "-o", "program", "-ldl"], check=True)
    subprocess.run(MAKE_KEY.split(), check=True, capture_output=True)
    install_modules()
    return {
        "ROOT": str(ROOT),
        "BUILD": str(build),
        "PKG_CONFIG_PATH": str(install_library(build)),
        "PYTHON": find_python(),
        "CFLAGS": "-O0",
    }
