"""The least work of some jobs, beside the rates that the same run reached."""

from typing import NamedTuple


class Work(NamedTuple):
    job: str
    what: str
    amount: float
    unit: str


LOGITS = 256 * 50_257
SENTENCES = 110_000 * 384
# The job and the library whose speed stands for the machine's, and the amount that they get through.
RATES = {
    "FLOP": ("gemm 2048x2048x2048 float32", "numpy", 2 * 2048**3),
    "B": ("log_softmax 256x50257 float32", "copy", 8 * LOGITS),
}
WORK = [
    Work("log_softmax 256x50257 float32", "One read and one write", 8 * LOGITS, "B"),
    Work("log_softmax 256x50257 bfloat16", "One read and one write", 4 * LOGITS, "B"),
    Work("cross_entropy_grad 256x50257 float32", "One read and one write", 8 * LOGITS, "B"),
    Work(
        "torch linear_cross_entropy 1024x768x50257 float32", "Three products", 6 * 1024 * 768 * 50_257, "FLOP"
    ),
    Work(
        "soft-kNN fit and predict: sentences 110000x384, 45 classes, 2000 queries",
        "One product",
        2 * SENTENCES * 2000,
        "FLOP",
    ),
    Work(
        "euclidean kNN with build: gaussian 100000x128, 2000 queries, k=8",
        "One product",
        2 * 100_000 * 128 * 2000,
        "FLOP",
    ),
    Work(
        "index exact: sentences 110000x384, 100 single queries",
        "A read of each row's 112 bytes of codes",
        100 * 110_000 * 112,
        "B",
    ),
    Work("logistic fit: sentences 110000x384, 2 classes", "A single read of the rows", 4 * SENTENCES, "B"),
    Work(
        "mlp fit: sentences, layers 384-100-45, 3 epochs of 20000 rows",
        "Two products for the first layer, three for the second",
        3 * 20_000 * (4 * 384 * 100 + 6 * 100 * 45),
        "FLOP",
    ),
]


def share_of_limit(work: Work, jobs: dict[str, dict[str, float]]) -> float:
    job, library, amount = RATES[work.unit]
    return (work.amount / jobs[work.job]["fastprob"]) / (amount / jobs[job][library])
