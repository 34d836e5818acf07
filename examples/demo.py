"""A tour of fastprob: a raw table, every classifier, an audit, an index and half-precision logits."""

from time import perf_counter

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import fastprob as fp

fp.show_config()
rng = np.random.default_rng(0)

print("\n1. A table of tumours, with a column turned into text and a tenth of the cells blanked\n")
table, benign = load_breast_cancer(return_X_y=True, as_frame=True)
table["mean area"] = np.where(table["mean area"] > 700, "large", "small")
auto = fp.AutoClassifier().fit(table.mask(rng.random(table.shape) < 0.1), benign)
print(auto.report_)

print("\n2. Handwritten digits: each classifier tunes itself\n")
X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), test_size=0.3, random_state=0)
models = {
    "kNN": fp.KNNClassifier(),
    "soft-kNN": fp.SoftKNNClassifier(),
    "learned metric": fp.SoftKNNClassifier(metric="learned"),
    "tree": fp.TreeClassifier(),
    "boosted trees": fp.BoostedTreesClassifier(),
    "logistic": fp.LogisticRegression(),
    "network": fp.MLPClassifier(),
}
for name, model in models.items():
    start = perf_counter()
    model.fit(X, y)
    print(f"{name:<16}{(perf_counter() - start) * 1000:6.0f} ms to fit")
report = fp.evaluate(models, X_test, y_test)
print(f"\n{report}")

p = fp.predict_distribution(models[report.best], X_test)
hardest = int(p.entropy().argmax())
print(f"\nThe image that {report.best} is least sure of, a {y_test[hardest]}:")
for pixels in X_test[hardest].reshape(8, 8).astype(int):
    print("    " + "".join(2 * " .:-=+*#@"[pixel // 2] for pixel in pixels))
print("Top three:", ", ".join(f"{digit} ({p[hardest](digit):.1%})" for digit in p[hardest].top(3)))

print("\n3. Another library's stored predictions, repaired on half of the rows and judged on the rest\n")
stored = RandomForestClassifier(random_state=0).fit(X, y).predict_proba(X_test)
repaired = fp.Calibrator().fit(stored[::2], y_test[::2]).predict_proba(stored[1::2])
audit = fp.evaluate({"forest": stored[1::2], "repaired": repaired}, None, y_test[1::2])
print(audit)

print("\n4. An exact index that holds its rows as bytes\n")
index, query = fp.NeighborIndex(X.astype(np.uint8)), X_test[[hardest]]
nearest = index.search(query, 5)[1][0]
print("The digits nearest to that image:", y[nearest])
print("Among the even digits alone:     ", y[index.search(query, 5, allowed=y % 2 == 0)[1][0]])
index.remove(nearest)
print("With the first five removed:     ", y[index.search(query, 5)[1][0]])

print("\n5. Random float16 logits for 256 tokens, over a vocabulary of 50,000\n")
logits = (4 * rng.standard_normal((256, 50_000), np.float32)).astype(np.float16)
tokens = fp.sample(logits, temperature=0.8, top_p=0.9, rng=rng)
start = perf_counter()
loss, gradient = fp.cross_entropy_grad(logits, tokens)
milliseconds = (perf_counter() - start) * 1000
print(
    f"Sampled tokens cost {loss:.2f} nats. That and its {gradient.dtype} gradient took {milliseconds:.0f} ms."
)
