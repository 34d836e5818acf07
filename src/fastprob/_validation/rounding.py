"""How far from 1 probabilities may sum, given the precision that they were stored in."""

import numpy as np

from fastprob._validation.checks import Doubles

# Significant bits of bfloat16 and float16, decimal places, and significant digits.
_BITS, _PLACES, _DIGITS = (8, 11), (2, 3, 4, 5, 6), (3, 4)
# A row that is off by a tenth or more is refused, however coarse its numbers.
_MOST_ERROR = 0.099
_FLOAT32_ERROR = 2.0**-23


def rounding_error(rows: Doubles) -> float:
    """Bound what rounding has done to each row's sum, or return 0 if the values do not look rounded.

    The values tell and not the dtype, since a file or a cast loses that.
    """
    values, n_classes = rows[rows > 0], rows.shape[1]
    fractions = np.frexp(values)[0]
    leading = 10 ** (np.log10(values) % 1)
    bounds = [
        # Two roundings of half a unit each: a softmax in that type rounds its sum too.
        *(2.0 ** (1 - bits) for bits in _BITS if not (np.ldexp(fractions, bits) % 1).any()),
        *(n_classes / 2 / 10**places for places in _PLACES if _are_whole(values * 10**places)),
        *(5 / 10**digits for digits in _DIGITS if _are_whole(leading * 10 ** (digits - 1))),
    ]
    return min(max(bounds, default=0) * (1 + 1e-4), _MOST_ERROR)  # A sum may lie right on its bound.


def _are_whole(values: Doubles) -> bool:
    return bool((abs(values - np.rint(values)) <= _FLOAT32_ERROR * values).all())
