"""Runs code in a fresh interpreter, for tests that fork, take signals, or depend on what is imported."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
unsanitized = pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer has its own allocator")


def run_child(code, *arguments, **variables):
    """Return what `code` prints. It may import the tests' helpers, and fastprob's variables start unset."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("FASTPROB_", "OMP_NUM"))}
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    child = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code), *map(str, arguments)],
        env={**environment, "PYTHONPATH": os.pathsep.join(paths), **variables},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert child.returncode == 0, f"exit code {child.returncode}\n{child.stdout}\n{child.stderr}"
    return child.stdout.strip()
