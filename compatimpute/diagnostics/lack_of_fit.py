"""Lack-of-fit tests of a regression: omitted terms, heteroscedasticity and non-normality."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.diagnostics.scores import (
    OmittedTerm,
    Regressors,
    Residuals,
    find_strongest_term,
)
from compatimpute.selection import compute_non_normality

MAX_OMITTED_TERMS = 3
MAX_RESIDUAL = 4.0  # so that one outlier is not reported as non-normality
# Smaller departures are not reported, however many rows can detect them.
MIN_SPREAD_RATIO = 1.3
MIN_NON_NORMALITY = 0.015


class Heteroscedasticity(NamedTuple):
    """The ratio of the residuals' spread at high values of a term to that at low values."""

    regressor: int
    is_quadratic: bool
    ratio: float
    z: float

    def describe(self, name: str) -> str:
        sides = ("far from its mean", "near its mean") if self.is_quadratic else ("high", "low")
        wide, narrow = sides if self.ratio > 1 else sides[::-1]
        return (
            f"its residuals spread {max(self.ratio, 1 / self.ratio):.1f} times as widely where "
            f"{name} is {wide} as where it is {narrow} (z = {self.z:.1f})"
        )


@dataclass(frozen=True)
class LackOfFitTests:
    """Score tests of one model against candidate regressors, at significance level `alpha`."""

    regressors: Regressors
    alpha: float
    excluded_column: int = -2

    def find_omitted_terms(self, residuals: Residuals, min_effect_size: float) -> list[OmittedTerm]:
        """Return the omitted terms, by forward selection."""
        found: list[OmittedTerm] = []
        while len(found) < MAX_OMITTED_TERMS:
            omitted = find_strongest_term(
                residuals, self.regressors, self.alpha, excluded_column=self.excluded_column
            )
            if omitted is None or omitted.effect_size < min_effect_size:
                break
            found.append(omitted)
            residuals = omitted.residuals
        return found

    def test_spread(
        self, residuals: Residuals, observed_fraction: float = 1.0
    ) -> Heteroscedasticity | None:
        """Return the strongest heteroscedasticity, if it is significant and large.

        Imputed values have the model's variance, so the threshold scales with `observed_fraction`.
        """
        magnitude = np.abs(_standardize(residuals.score))
        ones = np.ones_like(magnitude)
        magnitudes = replace(residuals, score=_standardize(magnitude), weight=ones, base=ones[None])
        omitted = find_strongest_term(
            magnitudes,
            self.regressors,
            self.alpha,
            excluded_column=self.excluded_column,
            max_degree=2,
            pairs=False,
        )
        if omitted is None:
            return None
        ratio = _compute_spread_ratio(magnitude, self.regressors.evaluate(omitted.product))
        if max(ratio, 1 / ratio) < MIN_SPREAD_RATIO**observed_fraction:
            return None
        return Heteroscedasticity(omitted.product[0], len(omitted.product) == 2, ratio, omitted.z)


def describe_non_normality(residuals: Residuals) -> str | None:
    """Describe residuals that are clearly not normal, by Shapiro and Francia's statistic."""
    ordered = np.sort(_standardize(residuals.score))
    if not ordered.any(axis=1).all():
        return None
    statistic = np.mean([compute_non_normality(table, step=0) for table in ordered])
    if statistic < max(7 / ordered.shape[1], MIN_NON_NORMALITY):
        return None
    unclipped = _standardize(residuals.score, np.inf)
    skewness, kurtosis = np.mean(unclipped**3), np.mean(unclipped**4) - 3
    shape = "have heavy tails" if kurtosis > 0.5 else "are flat, heaped or have several peaks"
    if abs(skewness) > 0.4:
        shape = f"are skewed to the {'right' if skewness > 0 else 'left'}"
    return f"its residuals {shape} (skewness {skewness:.1f}, excess kurtosis {kurtosis:.1f})"


def _standardize(values: Array, limit: float = MAX_RESIDUAL) -> Array:
    centered = values - values.mean(axis=1, keepdims=True)
    scaled = centered / (centered.std(axis=1, keepdims=True) + 1e-300)
    return np.clip(scaled, -limit, limit)


def _compute_spread_ratio(magnitude: Array, term: Array) -> float:
    """Compare the term's outer quartiles, or the sides of its mean if they coincide."""
    low, high = np.quantile(term, [0.25, 0.75])
    if low == high:
        low = high = term.mean()
    return float((magnitude[term >= high].mean() + 1e-9) / (magnitude[term <= low].mean() + 1e-9))
