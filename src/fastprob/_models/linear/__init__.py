"""Logistic regression. Each module calls only those after it:

estimator, span, tuning, fitting, solver, stopping, method, line_search, proximal_newton, interior,
quasi_newton, curvature, planner, objective, rows, columns. `shard` implements `rows` for arrays in memory.
"""

from fastprob._models.linear.estimator import LogisticRegression

__all__ = ["LogisticRegression"]
