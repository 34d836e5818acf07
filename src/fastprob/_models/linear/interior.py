"""The minimum of a quadratic plus an L1 penalty, in a dozen factorizations however ill-conditioned it is.

This is Mehrotra's primal-dual interior-point method. x is split as `parts[0] - parts[1]`, and its multiplier
z keeps the `slacks` lasso - z and lasso + z positive. At the minimum, each part or its slack is 0.
"""

import numpy as np

from fastprob._models.linear.curvature import Cholesky
from fastprob._validation.checks import Doubles

_SIGNS = np.array([[1.0], [-1.0]])
_MOST_STEPS, _GAP = 40, 1e-11


def minimize_lasso(blocks: Doubles, lasso: Doubles, start: Doubles, gradient: Doubles) -> Doubles:
    """`blocks` holds the padded Hessian, and `gradient` is the quadratic's at `start`."""
    order, held = len(start), lasso > 0
    x, hessian = start.copy(), blocks[0, :order, :order]
    slacks = np.tile(lasso[held], (2, 1))
    first_gap = np.mean(lasso[held] * np.abs(x[held]) + np.minimum(lasso, np.abs(gradient))[held]) + _GAP
    parts = np.maximum(_SIGNS * x[held], 0) + first_gap / slacks

    def direction(targets: Doubles | float) -> tuple[Doubles, Doubles, Doubles, float]:
        """Return Newton's step toward parts * slacks = targets, and the share that keeps both positive."""
        pull = (_SIGNS * targets / slacks).sum(axis=0) - x[held]
        wanted = -residual
        wanted[held] += stiffness[held] * pull
        move = factor.solve(wanted)
        slack_move = _SIGNS * stiffness[held] * (pull - move[held])
        part_move = (targets - parts * slack_move) / slacks - parts
        fastest_fall = -min((part_move / parts).min(), (slack_move / slacks).min())
        return move, part_move, slack_move, 0.99 / max(fastest_fall, 0.99)

    for _ in range(_MOST_STEPS):
        if not (gap := float((parts * slacks).sum())) > _GAP:
            break
        residual, stiffness = gradient + np.einsum("ij,j->i", hessian, x - start), np.zeros(order)
        residual[held] += (slacks[1] - slacks[0]) / 2
        stiffness[held] = 1 / (parts / slacks).sum(axis=0)
        factor = Cholesky(blocks.copy(), stiffness)
        _, part_move, slack_move, share = direction(0.0)
        left = ((parts + share * part_move) * (slacks + share * slack_move)).sum() / gap
        move, part_move, slack_move, share = direction(left**3 * gap / parts.size - part_move * slack_move)
        x += share * move
        parts, slacks = parts + share * part_move, slacks + share * slack_move
    x[held] *= np.abs(x[held]) > slacks.min(axis=0) / lasso[held]
    return x
