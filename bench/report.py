"""Turn a saved run into docs/performance.md, its chart and the README's table: `make performance`."""

import json
import re
import statistics
import sys
from collections import defaultdict
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from limits import WORK, share_of_limit
from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
PACKAGES = [
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "torch",
    "jax",
    "onnxruntime",
    "faiss-cpu",
    "pykdtree",
    "lightgbm",
    "xgboost",
    "catboost",
    "rabitqlib",
    "python-glmnet",
]
# The first pattern that a job's name matches gives its family.
FAMILIES = {
    "Softmax and logsumexp": "(log_)?softmax|logsumexp",
    "Cross-entropy and gradient": "(binary_)?cross_entropy",
    "Top-k and sigmoids": "top_k|(log_)?sigmoid|logit",
    "Sampling": "sample",
    "PyTorch autograd": "torch",
    "Soft-kNN": "soft-kNN",
    "Index: filter, file and radius": "index (filter|reopen|radius)",
    "Index: one exact query": "index exact",
    "Index: approximate search": "index recall",
    "Exact kNN": ".*kNN",
    "Learned metric": "learned metric",
    "Lasso paths": "logistic lasso",
    "Logistic regression": "logistic",
    "Neural network": "mlp",
    "Tree": "tree",
    "Boosted trees": "boosting",
    "AutoClassifier": "auto defaults",
    "Calibration and metrics": "calibration|metric:",
    "Matrix product": "gemm",
}


class Result(NamedTuple):
    job: str
    seconds: float
    peer: str
    ratio: float


def read_jobs(run: dict) -> dict[str, dict[str, float]]:
    jobs: dict[str, dict[str, float]] = defaultdict(dict)
    for entry in run["benchmarks"]:
        jobs[entry["group"]][entry["params"]["library"]] = entry["stats"]["median"]
    return jobs


def against_peers(jobs: dict[str, dict[str, float]]) -> dict[str, list[Result]]:
    families: dict[str, list[Result]] = {name: [] for name in FAMILIES}
    for job, seconds in jobs.items():
        peers = [name for name in seconds if not name.startswith(("fastprob", "copy"))]
        if peers and "fastprob" in seconds:
            peer = min(peers, key=seconds.__getitem__)
            family = next(name for name, pattern in FAMILIES.items() if re.match(pattern, job))
            families[family].append(
                Result(job, seconds["fastprob"], peer, seconds[peer] / seconds["fastprob"])
            )
    return {name: results for name, results in families.items() if results}


def figure(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def job_table(results: list[Result]) -> str:
    rows = [[one.job, figure(one.seconds * 1e3), one.peer, f"{figure(one.ratio)}x"] for one in results]
    return table(["Job", "fastprob, ms", "Fastest peer", "Ratio"], rows)


def summary_table(families: dict[str, list[Result]]) -> str:
    rows = []
    for name, results in families.items():
        ratios = [one.ratio for one in results]
        rows.append(
            [name, str(len(ratios)), *(f"{figure(pick(ratios))}x" for pick in (min, statistics.median, max))]
        )
    return table(["Family", "Jobs", "Lowest", "Median", "Highest"], rows)


def loss_table(run: dict, prefix: str) -> str:
    """The test loss and the time of each library, in the jobs whose names start with `prefix`."""
    jobs: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for entry in run["benchmarks"]:
        if entry["group"].startswith(prefix):
            result = entry["extra_info"]["loss"], entry["stats"]["median"]
            jobs[entry["group"].partition(": ")[2]][entry["params"]["library"]] = result
    names = list(next(iter(jobs.values())))

    def cell(loss: float, seconds: float, lowest: float) -> str:
        bold = "**" * (loss == lowest)
        return f"{bold}{loss:.3f}{bold} in {figure(seconds)} s"

    rows = [[job, *(cell(*one[name], min(one.values())[0]) for name in names)] for job, one in jobs.items()]
    return table(["Table", *names], rows)


def own_table(jobs: dict[str, dict[str, float]]) -> str:
    """Each variant of fastprob, such as a tuned fit, beside the job's first."""
    rows = []
    for job, seconds in jobs.items():
        base, *others = [name for name in seconds if name.startswith("fastprob")] or [""]
        rows += [[job, name, base, f"{figure(seconds[name] / seconds[base])}x"] for name in others]
    return table(["Job", "Time of", "Over that of", "Ratio"], rows)


def copy_table(jobs: dict[str, dict[str, float]]) -> str:
    rows = [
        [job, figure(seconds["fastprob"] * 1e3), figure(seconds["copy"] * 1e3)]
        for job, seconds in jobs.items()
        if "copy" in seconds
    ]
    return table(["Job", "fastprob, ms", "Copy, ms"], rows)


def limit_table(jobs: dict[str, dict[str, float]]) -> str:
    rows = [
        [
            work.job,
            work.what,
            f"{figure(work.amount / jobs[work.job]['fastprob'] / 1e9)} G{work.unit}/s",
            f"{share_of_limit(work, jobs):.0%}",
        ]
        for work in WORK
    ]
    return table(["Job", "Least work", "Rate", "Share"], rows)


def machine(run: dict) -> str:
    info, cpu = run["machine_info"], run["machine_info"]["cpu"]
    versions = {one.name.lower().replace("_", "-"): one.version for one in distributions()}
    packages = ", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions)
    return (
        f"{cpu['count']} cores of an {cpu['brand_raw']} (family {cpu.get('family')}), SIMD tier "
        f"`{info['simd_tier']}`, Python {info['python_version']}. Peers: {packages}."
    )


def draw(families: dict[str, list[Result]], path: Path) -> None:
    chart = Figure(figsize=(7.5, 0.8 + 0.3 * len(families)), layout="constrained")
    axes = chart.subplots()
    for row, results in enumerate(families.values()):
        ratios = [one.ratio for one in results]
        axes.plot(ratios, [row] * len(ratios), "o", color="#2a6fbb", alpha=0.45, markeredgewidth=0)
        axes.plot(statistics.median(ratios), row, "|", color="black", markersize=16, markeredgewidth=2)
    axes.axvline(1, color="#b03030", linewidth=1)
    axes.set(xscale="log", xlabel="The fastest peer's time over fastprob's (dots: jobs; bar: median)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(families)), list(families))
    axes.invert_yaxis()
    axes.grid(axis="x", which="both", alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=130)


def fill(path: Path, **sections: str) -> None:
    """Replace what stands between <!-- name --> and <!-- end -->."""
    text = path.read_text()
    for name, content in sections.items():
        before, rest = text.split(f"<!-- {name} -->")
        text = f"{before}<!-- {name} -->\n\n{content}\n\n{rest[rest.index('<!-- end -->') :]}"
    path.write_text(text)


def main(saved_run: str) -> None:
    run = json.loads(Path(saved_run).read_text())
    jobs = read_jobs(run)
    families = against_peers(jobs)
    lost = [one for results in families.values() for one in results if one.ratio < 1]
    draw(families, ROOT / "docs/ratios.png")
    fill(ROOT / "README.md", losses=loss_table(run, "auto defaults"), ratios=summary_table(families))
    fill(
        ROOT / "docs/performance.md",
        machine=machine(run),
        lost=job_table(lost) if lost else "None in this run.",
        jobs="\n\n".join(f"### {name}\n\n{job_table(results)}" for name, results in families.items()),
        limits=limit_table(jobs),
        copies=copy_table(jobs),
        own=own_table(jobs),
    )


if __name__ == "__main__":
    main(sys.argv[1])
