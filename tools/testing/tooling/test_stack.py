# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A kernel stack has 16 KiB, and Rust moves big values through it without a word."""

import re
import subprocess

import pytest

from harness import CHECKOUT

FRAME_WARN = 2048
"""What the kernel allows a C function."""


@pytest.mark.parametrize("module", ["mlx5_rs", "ipoib_rs", "pvrdma_rs"])
def test_no_function_has_a_big_frame(module):
    subprocess.run(["make", "modules"], cwd=CHECKOUT, check=True, capture_output=True)
    command = ["qemu/guest/enter", "objdump", "-dC", f"build/modules/{module}.ko"]
    code = subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True, text=True).stdout
    frames = {
        function.partition("\n")[0]: int(frame[1], 16)
        for function in code.split("\n\n")
        if (frame := re.search(r"sub +\$(0x[0-9a-f]{1,5}),%rsp", function))
    }
    assert len(frames) > 50
    assert {name: size for name, size in frames.items() if size > FRAME_WARN} == {}
