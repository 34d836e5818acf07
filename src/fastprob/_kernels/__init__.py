"""The kernels as functions of arrays: argument checks and layouts here, arithmetic in C."""

from fastprob._kernels.elementwise import log_sigmoid, logit, sigmoid
from fastprob._kernels.head import linear_cross_entropy_grad, linear_cross_entropy_loss
from fastprob._kernels.losses import (
    binary_cross_entropy_grad,
    binary_cross_entropy_loss,
    cross_entropy_grad,
    cross_entropy_loss,
)
from fastprob._kernels.normalize import log_softmax, logsumexp, softmax, softmax_entropy
from fastprob._kernels.sampling import sample
from fastprob._kernels.selection import top_k

__all__ = [
    "binary_cross_entropy_grad",
    "binary_cross_entropy_loss",
    "cross_entropy_grad",
    "cross_entropy_loss",
    "linear_cross_entropy_grad",
    "linear_cross_entropy_loss",
    "log_sigmoid",
    "log_softmax",
    "logit",
    "logsumexp",
    "sample",
    "sigmoid",
    "softmax",
    "softmax_entropy",
    "top_k",
]
