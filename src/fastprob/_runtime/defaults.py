"""The SIMD tier and the number of threads that a process starts with."""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fastprob._native import runtime


def default_tier(environment: Mapping[str, str]) -> str:
    tiers = runtime.tiers()
    tier = environment.get("FASTPROB_SIMD", "").strip().lower() or tiers[-1]
    if tier not in tiers:
        raise ValueError(
            f"FASTPROB_SIMD={tier!r} is not a SIMD tier of this CPU, which has {', '.join(tiers)}. "
            "Name one of these, or unset it for the fastest."
        )
    return tier


def default_threads(environment: Mapping[str, str], root: Path = Path("/")) -> int:
    if own := environment.get("FASTPROB_NUM_THREADS", "").strip():
        if not _is_count(own):
            raise ValueError(f"FASTPROB_NUM_THREADS must be a whole number of at least 1, not {own!r}.")
        return int(own)
    # OpenMP takes a list, outermost level first. The variable is not ours, so a bad value is no error.
    shared = environment.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if _is_count(shared):
        return int(shared)
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *_cpu_quotas(root)])


def _is_count(text: str) -> bool:
    return text.isdecimal() and int(text) > 0


def _cpu_quotas(root: Path) -> Iterator[int]:
    """Yield each cgroup quota that binds this process, in CPUs rounded up."""
    for folder, files in _cgroups(root):
        with suppress(OSError):  # A cgroup without the CPU controller has no such files.
            quota, period = " ".join((folder / name).read_text() for name in files).split()
            if _is_count(quota):  # No limit is "max" or -1.
                yield math.ceil(int(quota) / int(period))


def _cgroups(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield the folder of this process's cgroup and of each ancestor, with the files that hold its quota."""
    memberships = []
    with suppress(OSError):
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # In a container, the mount itself is often the cgroup that `path` names.
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            yield root / mount / group, files
