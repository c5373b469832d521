"""Fit the polynomials of the CPU back end's vector math, and of the float32 special functions.

Run `python tools/fit_math.py`; it needs mpmath. Each polynomial gets the fewest terms that bring
its error, with the coefficients rounded to the dtype, under its tolerance.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

Real = Any  # mp.mpf
SOURCE = Path(__file__).parents[1] / "src/spile"
PRECISIONS = {"float32": 24, "float64": 53}
NODES = 120
mp.mp.dps = 80


@dataclass(frozen=True)
class Fit:
    """P(v - center) approximates target(v), and the result errs by weight(v) times that."""

    name: str
    meaning: str
    low: float
    high: float
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    tolerance: float = 0.25  # In units of 2 ** -precision, relative to the final result.
    center: float = 0.0


def odd_series(name: str, function: Callable[[Real], Real], limit: float) -> Fit:
    return Fit(
        name.upper(),
        f"{name}(r) = r + r^3 P(r^2)",
        0,
        limit**2,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def exp_remainder(r: Real) -> Real:
    return (mp.expm1(r) - r) / r**2


def erf_inv_ratio(w: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def erfc_scaled(t: Real) -> Real:
    a = 4 * t / (1 - t)
    return mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a)


def fits(precision: int) -> Iterator[Fit]:
    single = precision == 24
    half_ln2, eighth_turn = 0.3467, 0.795
    yield Fit(
        "EXP", "exp(r) = 1 + r + r^2 P(r)", -half_ln2, half_ln2,
        exp_remainder, lambda r: r**2 / mp.exp(r),
    )  # fmt: skip
    yield Fit(
        "EXPM1", "expm1(r) = r + r^2 P(r)", -half_ln2, half_ln2,
        exp_remainder, lambda r: r**2 / abs(mp.expm1(r)), tolerance=0.3,
    )  # fmt: skip
    yield Fit(
        "EXP2", "2^r = 1 + r P(r)", -0.505, 0.505,
        lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r,
    )  # fmt: skip
    if single:
        yield Fit(
            "LOG", "log(1 + f) = f + f^2 P(f)", -0.25, 0.5,
            lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f)), tolerance=0.6,
        )  # fmt: skip
    else:
        yield Fit(
            "LOG_RATIO", "2 atanh(s) = 2 s + s^3 P(s^2)", 0, 0.04,
            lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z / 2,
        )  # fmt: skip
        yield Fit(
            "POW", "2 atanh(s) / ln 2 = 2 s / ln 2 + s^3 P(s^2)", 0, 0.0295,
            lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z / mp.ln2,
            lambda z: mp.ln2 / 4, tolerance=0.3,
        )  # fmt: skip
        yield Fit(
            "SHORT_LOG2", "2 atanh(s) / ln 2 = s P(s^2), to 34 bits", 0, 0.04,
            lambda z: 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) / mp.ln2,
            lambda z: mp.ln2 / 2, tolerance=2**19,
        )  # fmt: skip
        yield Fit(
            "SHORT_EXP2", "2^r = 1 + r P(r), to 28 bits", -0.5, 0.5,
            lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, tolerance=2**25,
        )  # fmt: skip
    yield Fit(
        "CBRT", "cbrt(1 + f) = P(f), to a third of the precision", -0.25, 0.5,
        lambda f: mp.cbrt(1 + f), lambda f: 1 / mp.cbrt(1 + f),
        tolerance=2 ** (2 * precision / 3 - 1),
    )  # fmt: skip
    yield odd_series("sin", mp.sin, eighth_turn)
    yield Fit(
        "COS", "cos(r) = 1 + r^2 P(r^2)", 0, eighth_turn**2,
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)),
    )  # fmt: skip
    yield odd_series("tan", mp.tan, eighth_turn)
    yield odd_series("atan", mp.atan, 1)
    yield odd_series("asin", mp.asin, 0.5)
    yield Fit(
        "ERF", "erf(x) = x + x P(x^2)", 0, 1.125**2,
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
    )  # fmt: skip
    yield Fit(
        "ERF_TAIL", "erf(a) = 1 - P(a - 1.125)^4", 1.125, 4 if single else 6,
        lambda a: mp.root(mp.erfc(a), 4), lambda a: 4 * (mp.erfc(a) + 2.0**-precision) ** 0.75,
        0.4, center=1.125,
    )  # fmt: skip
    yield Fit(
        "ERFC", "erfc(a) exp(a^2) (1 + 2 a) = 1 + t P(t - 0.375), where t = a / (a + 4)",
        0, 0.72 if single else 0.873,
        lambda t: (erfc_scaled(t) - 1) / t, lambda t: t / erfc_scaled(t), 0.4, center=0.375,
    )  # fmt: skip
    yield Fit(
        "ERF_INV", "erf_inv(x) / x = sqrt(pi) / 2 + w P(w - 3), where w = -log(1 - x^2)", 0, 6.25,
        lambda w: (erf_inv_ratio(w) - mp.sqrt(mp.pi) / 2) / w, lambda w: w / erf_inv_ratio(w),
        tolerance=0.6, center=3,
    )  # fmt: skip
    yield Fit(
        "ERF_INV_TAIL", "erf_inv(x) / x = v + P(v - 4), where v = sqrt(w)",
        2.5, 4 if single else 6.01,
        lambda v: erf_inv_ratio(v * v) - v, lambda v: 1 / v, center=4,
    )  # fmt: skip


def erfcx(a: Real) -> Real:
    return mp.erfc(a) * mp.exp(a * a)


def dawson_ratio(z: Real) -> Real:
    x = mp.sqrt(z)
    return mp.sqrt(mp.pi) / 2 * mp.erfi(x) * mp.exp(-z) * (1 + 2 * z) / x


def normal_tail_ratio(u: Real) -> Real:
    return erfcx(3 * u / (1 - u) / mp.sqrt(2)) / 2 / (1 - u)


def ndtri_ratio(w: Real) -> Real:
    with mp.workdps(120):
        return mp.sqrt(2) * erf_inv_ratio(w)


def fresnel_envelope(a: Real) -> Real:
    """What Fresnel's `C + i S` lacks of its limit, without its phase, and times `a`."""
    lack = mp.mpc(0.5 - mp.fresnelc(a), 0.5 - mp.fresnels(a))
    return a * lack / mp.expjpi(a * a / 2)


def on_half_line(name: str, meaning: str, knee: float, function: Callable[[Real], Real]) -> Fit:
    """One polynomial for every `a` from 0 to infinity."""
    target = lambda t: function(knee * t / (1 - t))
    meaning = f"{meaning} = P(a / (a + {knee}) - 0.5)"
    return Fit(name, meaning, 0, 1, target, lambda t: 1 / abs(target(t)), 0.8, center=0.5)


def special_fits(precision: int) -> Iterator[Fit]:
    scaled_bessel = lambda order, a: mp.besseli(order, a) * mp.exp(-a) * mp.sqrt(a + 3)
    yield on_half_line("ERFCX", "erfcx(a) (a + 0.5)", 3, lambda a: erfcx(a) * (a + 0.5))
    yield on_half_line(
        "ERFCX_SLOPE", "erfcx'(a) (a + 1)^2", 3,
        lambda a: 2 * (a * erfcx(a) - 1 / mp.sqrt(mp.pi)) * (a + 1) ** 2,
    )  # fmt: skip
    yield on_half_line("I0E", "i0e(a) sqrt(a + 3)", 3, lambda a: scaled_bessel(0, a))
    yield on_half_line(
        "I1E", "i1e(a) sqrt(a + 3) (a + 1) / a", 3, lambda a: scaled_bessel(1, a) * (a + 1) / a
    )
    yield on_half_line("DAWSN", "With a = x^2, dawsn(x) (1 + 2 a) / x", 6, dawson_ratio)
    yield Fit(
        "FRESNEL_S", "S(x) = x^3 P(x^4)", 0, 1,
        lambda w: mp.fresnels(w**0.25) / w**0.75, lambda w: 2.2, 0.8,
    )  # fmt: skip
    yield Fit(
        "FRESNEL_C", "C(x) = x P(x^4)", 0, 1,
        lambda w: mp.fresnelc(w**0.25) / w**0.25, lambda w: 1.2, 0.8,
    )  # fmt: skip
    for name, part in ("F", mp.im), ("G", mp.re):
        yield Fit(
            f"FRESNEL_{name}", f"Fresnel's auxiliary {name.lower()}(a) a = P(1 / a - 0.5)", 0, 1,
            lambda u, part=part: part(fresnel_envelope(1 / u)), lambda u: 2 * u, 0.8, center=0.5,
        )  # fmt: skip
    yield Fit(  # Rounding a^2 costs a^2 / 2 ulps, so the fit need not be close far out.
        "NDTR", "ndtr(-a) exp(a^2 / 2) / (1 - u) = 0.5 + u P(u), where u = a / (a + 3)", 0, 0.83,
        lambda u: (normal_tail_ratio(u) - 0.5) / u,
        lambda u: u / normal_tail_ratio(u) / (1 + (1.5 * u / (1 - u)) ** 2), 1.5,
    )  # fmt: skip
    yield Fit(
        "NDTRI", "ndtri(p) / (2 p - 1) = P(w - 2), where w = -log(4 p (1 - p))", 0, 4,
        ndtri_ratio, lambda w: 1 / ndtri_ratio(w), 0.8, center=2,
    )  # fmt: skip
    yield Fit(
        "NDTRI_TAIL", "ndtri(p) / (2 p - 1) = v P(1 / v - 0.25), where v = sqrt(w)", 0.098, 0.5,
        lambda u: ndtri_ratio(u**-2) * u, lambda u: 0.75, 0.8, center=0.25,
    )  # fmt: skip


def least_squares(
    points: list[Real], values: list[Real], weights: list[Real], powers: range
) -> Any:
    """The coefficients of these powers that minimise the weighted sum of squared errors."""
    moments, projections, column = [], [], weights
    for _ in range(2 * powers.stop):
        moments.append(mp.fsum(column))
        projections.append(mp.fdot(column, values))
        column = [c * x for c, x in zip(column, points, strict=True)]
    gram = mp.matrix([[moments[i + j] for j in powers] for i in powers])
    return list(mp.lu_solve(gram, [projections[i] for i in powers]))


def solve(fit: Fit, precision: int) -> tuple[list[float], float]:
    """The coefficients, lowest power first, and their error in units of 2 ** -precision."""
    angles = [mp.pi * (k + 0.5) / NODES for k in range(NODES)]
    nodes = [fit.low + (fit.high - fit.low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    points = [v - fit.center for v in nodes]
    values = [fit.target(v) for v in nodes]
    scales = [fit.weight(v) * 2**precision for v in nodes]

    def errors(coefficients: list[Real]) -> list[Real]:
        rows = zip(points, values, scales, strict=True)
        return [abs(sum(c * x**k for k, c in enumerate(coefficients)) - y) * s for x, y, s in rows]

    for count in range(2, 40):
        weights = [s * s for s in scales]
        if max(errors(least_squares(points, values, weights, range(count)))) > 8 * fit.tolerance:
            continue
        for _ in range(12):  # Lawson's iteration turns least squares into least maximum.
            found = errors(least_squares(points, values, weights, range(count)))
            weights = [w * e for w, e in zip(weights, found, strict=True)]
        # Round one coefficient at a time, so that the later ones make up for it.
        rounded, rest = [], values
        for k in range(count):
            exact = least_squares(points, rest, weights, range(k, count))[0]
            with mp.workprec(precision):
                rounded.append(+exact)
            rest = [y - rounded[k] * x**k for x, y in zip(points, rest, strict=True)]
        if (error := max(errors(rounded))) <= fit.tolerance:
            return [float(c) for c in rounded], float(error)
    raise ArithmeticError(f"no polynomial meets the tolerance of {fit.name}")


def write(
    path: str, family: Callable[[int], Iterator[Fit]], dtypes: tuple[str, ...] = (*PRECISIONS,)
) -> None:
    tables: dict[tuple[str, str], list[str]] = {}
    for dtype in dtypes:
        for fit in family(precision := PRECISIONS[dtype]):
            coefficients, error = solve(fit, precision)
            print(f"{fit.name} {dtype}: {len(coefficients)} terms, error {error:.2f}", flush=True)
            numbers = " ".join(f"{c:.9g}," if precision == 24 else f"{c!r}," for c in coefficients)
            rows = textwrap.indent(textwrap.fill(numbers, 92, break_on_hyphens=False), " " * 8)
            tables.setdefault((fit.name, fit.meaning), []).append(f"    {dtype}: (\n{rows}\n    ),")
    parts = [
        '"""Polynomials P, lowest power first. Written by tools/fit_math.py: do not edit."""',
        f"from spile._impl.base.dtypes import {', '.join(dtypes)}",
        "# fmt: off",
    ]
    for (name, meaning), entries in tables.items():
        parts.append("\n".join([f"# {meaning}", f"{name} = {{", *entries, "}"]))
    (SOURCE / path).write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    write("_impl/backends/cpu/math/coefficients.py", fits)
    write("lax/_coefficients.py", special_fits, ("float32",))
