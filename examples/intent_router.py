"""An intent router: build, save and reopen an index, filter by tenant, add, forget, and say "none of these".

The embeddings are synthetic: each intent is a direction, and its sentences scatter around it.
"""

import tempfile
from pathlib import Path

import numpy as np

import fastprob as fp

rng = np.random.default_rng(0)
directions = rng.standard_normal((60, 64))  # The last ten intents are out of scope.


def embed(intents: np.ndarray) -> np.ndarray:
    return (directions[intents] + rng.standard_normal((len(intents), 64))).astype(np.float32)


intents, tenants = rng.integers(50, size=20_000), rng.integers(20, size=20_000)
sentences = embed(intents)

with tempfile.TemporaryDirectory() as folder:
    index = fp.NeighborIndex(sentences, metric="cosine")
    index.prepare()  # So that no query pays for a build.
    index.save(Path(folder) / "intents.index")

    index = fp.NeighborIndex.load(Path(folder) / "intents.index")  # Mapped, and shared between processes.
    query = embed(np.array([7]))
    _, found = index.search(query, 3, allowed=tenants == 3)
    print("Tenant 3's nearest sentences to one of intent 7:", found[0], "of intents", intents[found[0]])

    (number,) = index.add(query)
    print("Added as row", number, "and found as row", index.search(query, 1)[1].item())
    index.remove([number])
    print("Removed again. The nearest is row", index.search(query, 1)[1].item())
    del index  # Windows cannot delete a mapped file.

router = fp.SoftKNNClassifier(metric="cosine").fit(sentences, intents)
router.partial_fit(embed(np.full(300, 50)), np.full(300, 50))  # A new intent.
router.forget(np.flatnonzero(tenants == 19))  # A tenant leaves.

truth = rng.integers(60, size=1000)
queries, in_scope = embed(truth), truth <= 50
answers, is_known = router.predict(queries), router.familiarity(queries) >= 0.05
accuracy = (answers == truth)[in_scope & is_known].mean()
lost, rejected = (~is_known[in_scope]).mean(), (~is_known[~in_scope]).mean()
print(f"\n'None of these' for {rejected:.0%} of queries out of scope, and for {lost:.0%} of those in scope.")
print(f"Of the others in scope, {accuracy:.1%} are routed right.")
