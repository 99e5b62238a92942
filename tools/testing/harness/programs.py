# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Our own programs for the guests."""

import functools
import os
import subprocess

from .process import CHECKOUT


@functools.cache
def program(name: str) -> str:
    """Builds it if need be, and returns its path in a guest."""
    subprocess.run(["make", "-s", f"build/{name}"], cwd=CHECKOUT, check=True)
    return f"/src/build/{name}"


@functools.cache
def kernel_module(name: str, kernel: str = "debian") -> str:
    """The same for FOLDER/NAME.ko, which fits only the kernel that it was built for."""
    folder, file = name.split("/")
    built = f"/src/build/{folder}-{kernel}"
    command = "qemu/guest/build-modules", f"M=/src/tools/testing/programs/{folder}", f"MO={built}"
    environment = os.environ | {"IBRS_KERNEL": "" if kernel == "debian" else kernel}
    subprocess.run(command, cwd=CHECKOUT, env=environment, check=True)
    return f"{built}/{file}"
