"""Write csrc/simd/coefficients.h: `python tools/make_coefficients.py > csrc/simd/coefficients.h`.

Each polynomial interpolates at Chebyshev nodes, which comes within a small factor of the minimax error.
"""

from collections.abc import Callable

import mpmath as mp
import numpy as np

mp.mp.dps = 60


def interpolate(function: Callable[[mp.mpf], mp.mpf], low: mp.mpf, high: mp.mpf, count: int) -> list[mp.mpf]:
    """The coefficients, highest power first."""
    angles = [mp.pi * (2 * i + 1) / (2 * count) for i in range(count)]
    nodes = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    powers = mp.matrix([[x**power for power in reversed(range(count))] for x in nodes])
    return list(mp.lu_solve(powers, mp.matrix([function(x) for x in nodes])))


def exp_series(degree: int) -> list[mp.mpf]:
    """exp(r) = 1 + r P(r) for |r| <= ln 2 / 2, so that exp(0) is exactly 1."""
    reach = mp.log(2) / 2 * mp.mpf("1.001")
    return [*interpolate(lambda r: mp.expm1(r) / r if r else mp.mpf(1), -reach, reach, degree), mp.mpf(1)]


def atanh_series(count: int) -> list[mp.mpf]:
    """2 atanh(s) = 2 s + s z P(z) for z = s^2 and |s| <= 3 - 2 sqrt(2)."""
    reach = (3 - 2 * mp.sqrt(2)) ** 2
    return interpolate(lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, mp.mpf(0), reach, count)


def macro(name: str, coefficients: list[mp.mpf], dtype: type) -> str:
    literals = [float(dtype(float(value))).hex() for value in coefficients]
    if dtype is np.float32:
        literals = [literal.replace("0000000p", "p") + "f" for literal in literals]
    return f"#define {name} \\\n    " + ", \\\n    ".join(literals)


if __name__ == "__main__":
    print("// Polynomials for exp and log, highest power first. From tools/make_coefficients.py.")
    print("#pragma once\n// clang-format off")
    print(macro("EXP_F32", exp_series(6), np.float32))
    print(macro("QUICK_EXP_F32", exp_series(5), np.float32))
    print(macro("EXP_F64", exp_series(11), np.float64))
    print(macro("ATANH_F32", atanh_series(3), np.float32))
    print(macro("ATANH_F64", atanh_series(7), np.float64))
