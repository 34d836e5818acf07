"""What the benchmark suites share.

A benchmark is parametrized by `library`, through `peers.libraries`, and hands its call to `race`:

    @libraries("fastprob", "pytorch")
    def test_softmax(race, library):
        race("softmax 4096x1000", call, elements=x.size, bytes=2 * x.nbytes)

The job's name becomes the group, so in a saved run the entries of one group differ only in
`params["library"]`. The counts go to `extra_info`, and the report turns them into rates.
"""

import time
from collections import defaultdict

import pytest

from fastprob._native import runtime

# Idle threads of OpenMP, OpenBLAS and ONNX Runtime spin for up to a fifth of a second before they sleep.
SETTLE_SECONDS = 0.3

_finished = []


def pytest_addoption(parser):
    parser.addoption("--without-peers", action="store_true", help="time only fastprob")


def pytest_collection_modifyitems(config, items):
    def library_of(item):
        return item.callspec.params.get("library", "fastprob") if hasattr(item, "callspec") else "fastprob"

    if config.getoption("--without-peers"):
        items[:] = [item for item in items if library_of(item).startswith("fastprob")]


@pytest.fixture
def race(benchmark, pytestconfig):
    """Time `call` as this library's entry in `job`, and return its result.

    Keywords count the work of one call: `elements`, `bytes`, `queries`, `rows`. `rounds` fixes the number of
    calls, for slow ones.
    """

    def run(job, call, *, rounds=None, **counts):
        benchmark.group = job
        benchmark.extra_info.update(counts)
        if benchmark.disabled:
            return benchmark(call)
        if not pytestconfig.getoption("--without-peers"):
            time.sleep(SETTLE_SECONDS)
        if not rounds:
            call()  # compiles, and starts threads
        result = benchmark.pedantic(call, rounds=rounds) if rounds else benchmark(call)
        _finished.append((job, benchmark.params["library"], benchmark.stats["median"], counts))
        return result

    return run


def _rate(count, unit, seconds):
    if unit == "bytes":
        return f"{count / seconds / 1e9:8.3g} GB/s"
    rate = count / seconds
    prefix, size = next(
        pair for pair in [("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1)] if rate >= pair[1] or not pair[0]
    )
    return f"{rate / size:8.3g}{prefix:1} {unit}/s"


def pytest_terminal_summary(terminalreporter):
    jobs = defaultdict(list)
    for job, library, seconds, counts in _finished:
        jobs[job].append((seconds, library, counts))
    if jobs:
        terminalreporter.section("throughput, from the median time")
    for job, entries in jobs.items():
        terminalreporter.line(job, bold=True)
        entries.sort(key=lambda entry: entry[0])
        for seconds, library, counts in entries:
            rates = "".join(_rate(count, unit, seconds) for unit, count in counts.items())
            terminalreporter.line(
                f"  {library:24}{seconds * 1e3:10.4g} ms{seconds / entries[0][0]:8.2f}x{rates}"
            )


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["simd_tier"] = runtime.get_tier()
