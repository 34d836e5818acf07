"""The classifiers that keep their training rows: kNN and soft-kNN."""

from fastprob._knn.classifiers import KNNClassifier, SoftKNNClassifier

__all__ = ["KNNClassifier", "SoftKNNClassifier"]
