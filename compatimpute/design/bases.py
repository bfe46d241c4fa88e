"""Basis expansions of an expression: indicators, polynomials and splines.

A `BasisSpec` stores the arguments written in the formula. Its ``fit`` takes the observed values and
returns a `Basis` that stores only knots, levels or recurrence coefficients.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline, CubicSpline

from compatimpute._typing import Array


class Basis(NamedTuple):
    """Fitted basis functions. ``labels`` is None for the identity basis."""

    expand: Callable[[Array], Any]
    labels: Sequence[Hashable] | None = None
    reference: int | None = None  # index of the level that treatment coding omits
    is_affine: bool = False


@dataclass(frozen=True)
class Identity:
    """The identity basis."""

    n_columns = 1

    def fit(self, x: Array) -> Basis:
        return Basis(_expand_identity, is_affine=True)


@dataclass(frozen=True)
class Indicators:
    """One indicator per level. Without ``levels``, the levels are the numbers observed."""

    levels: tuple[Hashable, ...] | None = None
    reference: Hashable = None

    @property
    def n_columns(self) -> int:
        return 1 if self.levels is None else len(self.levels) - 1

    def fit(self, x: Array) -> Basis:
        codes = np.unique(x) if self.levels is None else np.arange(len(self.levels), dtype=float)
        labels = self.levels or [int(c) if c.is_integer() else c for c in codes.tolist()]
        if self.reference is not None and self.reference not in labels:
            raise ValueError(f"the reference {self.reference!r} is not among {list(labels)[:20]}")
        reference = 0 if self.reference is None else labels.index(self.reference)
        if self.levels is not None and len(labels) == 2:
            return Basis(_expand_binary, labels, reference, is_affine=True)
        return Basis(partial(_expand_indicators, codes), labels, reference)


@dataclass(frozen=True)
class Polynomial:
    """Powers up to ``degree``, orthonormal over the observed values unless ``raw``."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        _check_integer("degree", self.degree, minimum=1)

    @property
    def n_columns(self) -> int:
        return self.degree

    def fit(self, x: Array) -> Basis:
        is_affine = self.degree == 1
        if self.raw:
            expand = partial(_expand_powers, self.degree)
            return Basis(expand, range(self.degree), is_affine=is_affine)
        _check_distinct_count(x, self.degree + 1)
        expand = partial(_expand_orthonormal, x.size**-0.5, _fit_recurrence(x, self.degree))
        return Basis(expand, range(1, self.degree + 1), is_affine=is_affine)


class _Spline:
    """Argument validation and knot selection for spline bases."""

    df: int | None
    knots: tuple[float, ...] | None
    lower_bound: float | None
    upper_bound: float | None
    extrapolation: str

    def _validate(self, min_df: int) -> None:
        if self.df is not None and self.knots is not None:
            raise ValueError("pass df or knots, not both")
        if self.df is not None:
            _check_integer("df", self.df, min_df)
        if self.extrapolation != "extend":
            raise ValueError(f"extrapolation must be 'extend', not {self.extrapolation!r}")

    def _select_knots(self, x: Array, interior_count: int) -> Array:
        """Return the boundary and interior knots; the latter default to quantiles of x."""
        _check_distinct_count(x, 2)
        low = x.min() if self.lower_bound is None else self.lower_bound
        high = x.max() if self.upper_bound is None else self.upper_bound
        if self.knots is None:
            interior = np.quantile(x, np.linspace(0, 1, interior_count + 2)[1:-1])
            return np.r_[low, interior[(interior > low) & (interior < high)], high]
        knots = np.r_[low, np.sort(np.ravel(self.knots)), high]
        if knots[1] <= low or knots[-2] >= high:
            raise ValueError(f"the knots must lie between {low:g} and {high:g}")
        return knots


@dataclass(frozen=True)
class BasisSpline(_Spline):
    """B-splines without an intercept, extrapolated by the boundary polynomials."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    degree: int = 3
    include_intercept: bool = False
    lower_bound: float | None = None
    upper_bound: float | None = None
    extrapolation: str = "extend"

    def __post_init__(self) -> None:
        _check_integer("degree", self.degree, minimum=1)
        self._validate(min_df=self.degree)
        if self.include_intercept:
            raise ValueError("include_intercept must be False; the model has its own intercept")

    @property
    def n_columns(self) -> int:
        return self.df or self.degree + np.size(() if self.knots is None else self.knots)

    def fit(self, x: Array) -> Basis:
        knots = self._select_knots(x, self.n_columns - self.degree)
        knots = np.pad(knots, self.degree, mode="edge")
        size = knots.size - self.degree - 1
        return Basis(BSpline(knots, np.eye(size)[1:], self.degree, axis=1), range(1, size))


@dataclass(frozen=True)
class NaturalSpline(_Spline):
    """Natural cubic splines of ``cr()``, centred so that they have full rank with an intercept."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    constraints: str = "center"
    extrapolation: str = "extend"

    def __post_init__(self) -> None:
        self._validate(min_df=1)
        if self.df is None and self.knots is None:
            raise ValueError("pass df or knots")
        if self.constraints != "center":
            raise ValueError(f"constraints must be 'center', not {self.constraints!r}")

    @property
    def n_columns(self) -> int:
        return self.df or 1 + np.size(() if self.knots is None else self.knots)

    def fit(self, x: Array) -> Basis:
        knots = np.unique(self._select_knots(np.unique(x), self.n_columns - 1))
        cardinal = CubicSpline(knots, np.eye(knots.size), axis=1, bc_type="natural")
        means = _extrapolate(cardinal, knots[0], knots[-1], x).mean(axis=1, keepdims=True)
        centred = np.linalg.qr(means, mode="complete").Q[:, 1:]
        spline = CubicSpline(knots, centred.T, axis=1, bc_type="natural")
        return Basis(partial(_extrapolate, spline, knots[0], knots[-1]), range(1, knots.size))


@dataclass(frozen=True)
class NaturalBSpline(_Spline):
    """The natural cubic spline of R's ``splines::ns``, with the same knots and basis."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    extrapolation: str = "extend"

    def __post_init__(self) -> None:
        self._validate(min_df=1)

    @property
    def n_columns(self) -> int:
        return self.df or 1 + np.size(() if self.knots is None else self.knots)

    def fit(self, x: Array) -> Basis:
        low, *interior, high = self._select_knots(x, 0)
        if self.n_columns > 1 and self.knots is None:
            interior = list(_compute_interior_knots(x, self.n_columns - 1, low, high))
        knots = np.r_[[low] * 4, interior, [high] * 4]
        coefficients = np.eye(knots.size - 4)[1:]
        # The basis spans the null space of the second derivatives at the boundary knots.
        constraints = BSpline(knots, coefficients, 3, axis=1)([low, high], 2)
        null_space = np.linalg.qr(constraints, mode="complete").Q[:, 2:]
        spline = BSpline(knots, null_space.T @ coefficients, 3, axis=1)
        return Basis(partial(_extrapolate, spline, low, high), range(1, self.n_columns + 1))


type BasisSpec = Identity | Indicators | Polynomial | BasisSpline | NaturalSpline | NaturalBSpline


def _compute_interior_knots(x: Array, count: int, low: float, high: float) -> Array:
    """Return quantiles of x; one on a boundary moves an eighth of the way to the next knot."""
    knots = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    for boundary in (low, high):
        others = knots[knots != boundary]
        if not others.size:
            raise ValueError(f"all interior knots equal {boundary:g}; pass knots, or use cr()")
        knots[knots == boundary] += (others[np.abs(others - boundary).argmin()] - boundary) / 8
    return knots


def _expand_identity(x: Array) -> list[Array]:
    return [x]


def _expand_binary(code: Array) -> list[Array]:
    return [1.0 - code, code]


def _expand_indicators(codes: Array, x: Array) -> Array:
    matches = np.equal.outer(codes, x)
    # A missing or unknown value must not be coded as the reference level.
    return matches * np.where(matches.any(axis=0), 1.0, np.nan)


def _expand_powers(degree: int, x: Array) -> list[Array]:
    return [x**power for power in range(1, degree + 1)]


def _fit_recurrence(x: Array, degree: int) -> list[tuple[float, float]]:
    """Return the (shift, norm) coefficients of the orthonormal polynomials' recurrence."""
    steps = []
    previous, current, norm = np.zeros(x.size), np.full(x.size, x.size**-0.5), 0.0
    for _ in range(degree):
        shift = float(x @ current**2)
        residual = (x - shift) * current - norm * previous
        norm = float(np.linalg.norm(residual))
        previous, current = current, residual / norm
        steps.append((shift, norm))
    return steps


def _expand_orthonormal(first: float, steps: list[tuple[float, float]], x: Array) -> list[Array]:
    polynomials: list[Any] = [0.0, first]
    last_norm = 0.0
    for shift, norm in steps:
        polynomials.append(((x - shift) * polynomials[-1] - last_norm * polynomials[-2]) / norm)
        last_norm = norm
    return polynomials[2:]


def _extrapolate(spline: Callable, low: float, high: float, x: Array) -> Array:
    """Evaluate the spline, extended linearly outside [low, high]."""
    clipped = np.clip(x, low, high)
    return spline(clipped) + (x - clipped) * spline(clipped, 1)


def _check_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")


def _check_distinct_count(x: Array, count: int) -> None:
    if np.unique(x).size < count:
        raise ValueError(f"it needs at least {count} distinct observed values")
