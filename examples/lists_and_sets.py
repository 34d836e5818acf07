"""Top-3 lists and conformal sets, on digits made hard by showing only their upper halves."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastprob as fp

images, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images[:, :32], digits, random_state=0)

lists = fp.LogisticRegression().fit(X, y).predict_list(X_test, 3)
print("Truth in the top 1, 2, 3:", fp.metrics.rank_accuracy(y_test, lists).round(3))
print(f"List score, at 3, 2 and 1 points: {fp.metrics.list_score(y_test, lists):.2f}")

# A set is short where the model is sure, and long where it is not.
conformal = fp.ConformalClassifier(fp.LogisticRegression(), coverage=0.95).fit(X, y)
sets = conformal.predict_set_lists(X_test)
print(f"\nSets for 95% coverage hold the truth in {fp.metrics.rank_accuracy(y_test, sets)[-1]:.1%} of rows.")
print("The guarantee is an average: on this few rows, one split may be off by a few points.")
print("Rows by the size of their set:", dict(enumerate(np.bincount([len(s) for s in sets]).tolist())))

print("\ntruth  top three  set")
for truth, top, labels in zip(y_test[:8], lists, sets, strict=False):
    print(f"{truth:<7}{top!s:<11}{labels}")
