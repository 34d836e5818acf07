"""Logistic regression. Each module calls only those after it:

path, estimator, inference, summary, span, tuning, fitting, working_set, solver, stopping, method,
line_search, proximal_newton, interior, quasi_newton, curvature, planner, objective, columns, rows.
`shard` implements `rows` for arrays in memory, with `scans`.
"""

from fastprob._models.linear.estimator import LogisticRegression
from fastprob._models.linear.path import LogisticPath, logistic_path
from fastprob._models.linear.summary import LogisticSummary

__all__ = ["LogisticPath", "LogisticRegression", "LogisticSummary", "logistic_path"]
