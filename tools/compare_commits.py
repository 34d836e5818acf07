"""Time fastprob's benchmark jobs at two commits, and fail if one has become slower: `make compare`.

    python tools/compare_commits.py OLD NEW [pytest's arguments]

Both commits are built, and run the working tree's bench/ by turns, so that any drift falls on both.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent
TURNS = 4  # Between equal builds, all of one's times lie above all of the other's once in 70.
TOLERATED_RATIO = 1.1  # Medians move by about this much between runs on a shared virtual machine.

Times = dict[str, list[float]]


def built(revision: str) -> Path:
    """Return a folder that holds fastprob as of that commit. It is kept for the next comparison."""
    command = ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    folder = ROOT / "build" / "compare" / commit
    if not folder.exists():
        with tempfile.TemporaryDirectory() as work:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-deps"]
            subprocess.run(
                [*install, "--target", work, f"git+{ROOT.resolve().as_uri()}@{commit}"], check=True
            )
            shutil.copytree(work, folder)
    return folder


def add_times(times: Times, build: Path, selection: list[str]) -> None:
    """Add each job's median time. A job that fails, as one newer than the build does, adds none."""
    with tempfile.TemporaryDirectory() as work:
        saved = Path(work, "run.json")
        options = [
            "--without-peers",
            "--benchmark-only",
            "--benchmark-max-time=0.2",
            f"--benchmark-json={saved}",
        ]
        command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *options, *selection]
        run = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(build)}, stdout=subprocess.PIPE, text=True
        )
        print(f"{build.name[:7]}: {run.stdout.strip().splitlines()[-1].strip('= ')}", flush=True)
        for entry in json.loads(saved.read_text() or '{"benchmarks": []}')["benchmarks"]:
            times[f"{entry['group']} ({entry['params']['library']})"].append(entry["stats"]["median"])


def is_slower(old: list[float], new: list[float]) -> bool:
    """Say whether every new time is above every old one, and their medians differ by more than the noise."""
    return min(new) > max(old) and statistics.median(new) > TOLERATED_RATIO * statistics.median(old)


def faults(old: Times, new: Times) -> list[str]:
    found = []
    for job, before in old.items():
        if job not in new:
            found.append(f"no longer runs: {job}")
        elif is_slower(before, new[job]):
            found.append(
                f"{statistics.median(new[job]) / statistics.median(before):.2f} times as slow: {job}"
            )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("selection", nargs=argparse.REMAINDER, help="bench, by default")
    args = parser.parse_args()
    old: Times = defaultdict(list)
    new: Times = defaultdict(list)
    sides = [(old, built(args.old)), (new, built(args.new))]
    for turn in range(TURNS):
        for times, build in reversed(sides) if turn % 2 else sides:
            add_times(times, build, args.selection or ["bench"])
    if not old:
        parser.error(f"no selected job ran at {args.old}")
    print("\nNew time over old")
    for job in sorted(old.keys() & new.keys()):
        print(f"{statistics.median(new[job]) / statistics.median(old[job]):8.2f}  {job}")
    found = faults(old, new)
    print("", *found or [f"None of {len(old)} jobs has become slower."], sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
