"""The classifiers that keep their training rows: kNN and soft-kNN."""

from fastprob._models.knn.base import Votes
from fastprob._models.knn.classifiers import KNNClassifier, SoftKNNClassifier
from fastprob._models.knn.metric.learner import MetricLearner
from fastprob._models.knn.transformer import NeighborsTransformer

__all__ = ["KNNClassifier", "MetricLearner", "NeighborsTransformer", "SoftKNNClassifier", "Votes"]
