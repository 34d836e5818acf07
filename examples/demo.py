"""Fit every classifier with its defaults on scikit-learn's handwritten digits, and compare them."""

from time import perf_counter

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastprob as fp

fp.show_config()
X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), test_size=0.3, random_state=0)
models = {
    "constant": fp.ConstantClassifier(),
    "kNN": fp.KNNClassifier(),
    "soft-kNN": fp.SoftKNNClassifier(),
    "tree": fp.TreeClassifier(),
    "logistic": fp.LogisticRegression(),
    "MLP": fp.MLPClassifier(),
    "embedding": fp.EmbeddingClassifier(),
    "conformal": fp.ConformalClassifier(fp.LogisticRegression(), coverage=0.99),
}

print(f"\nFitting on {len(X):,} images of 8 x 8 pixels")
for name, model in models.items():
    start = perf_counter()
    model.fit(X, y)
    milliseconds = (perf_counter() - start) * 1000
    tuned = [key for key, value in model.get_params(deep=False).items() if value == "auto"]
    choices = ", ".join(
        f"{key}={getattr(model, f'{key}_'):.3g}" for key in tuned if hasattr(model, f"{key}_")
    )
    print(f"{name:<10}{milliseconds:8.1f} ms  {choices}".rstrip())

report = fp.evaluate(models, X_test, y_test)
print(f"\n{report}")

sets = models["conformal"].predict_set(X_test)
held = sets[range(len(y_test)), y_test].mean()
print(
    f"\nSets for 99% coverage hold the truth in {held:.1%}, with {sets.sum(1).mean():.2f} digits on average."
)

p = fp.predict_distribution(models[report.best], X_test)
hardest = int(p.entropy().argmax())
print(f"\nThe image that {report.best} is least sure of, a {y_test[hardest]}:")
for pixels in X_test[hardest].reshape(8, 8).astype(int):
    print("    " + "".join(2 * " .:-=+*#@"[pixel // 2] for pixel in pixels))
print("Top three:", ", ".join(f"{digit} ({p[hardest](digit):.1%})" for digit in p[hardest].top(3)))
