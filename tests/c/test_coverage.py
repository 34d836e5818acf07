"""Emulated tiers are checked only from C, so each dispatched kernel needs a test there."""

import re
from pathlib import Path

HERE = Path(__file__).parent


def matches(pattern, paths):
    code = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    return set(re.findall(pattern, re.sub(r"//.*", "", code), re.MULTILINE))


def test_each_dispatched_kernel_is_called_by_a_c_test():
    kernels = matches(r"^FP_\w*KERNEL\((\w+),", (HERE.parents[1] / "csrc").rglob("*.h"))
    assert "fp_softmax" in kernels
    assert not kernels - matches(r"\bfp_\w+", HERE.glob("kernels/*.c"))


def test_each_c_test_is_run():
    defined = matches(r"^void (test_\w+)\(", HERE.glob("kernels/*.c"))
    assert "test_softmax" in defined
    assert defined == matches(r"RUN\((\w+)\)", [HERE / "test_kernels.c"])
