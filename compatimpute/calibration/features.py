"""The features of a tilt: functions of the imputed value, times functions of the rest of its row.

Smooth features correct the conditional's shape. Score features are the analysis model's estimating
equations, weighted by the odds of being missing; matching them removes its first-order bias.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.calibration.basis import InterpolatedBasis

MAX_COVARIATES = 6
N_CUBIC_COVARIATES = 4  # whose pairs also multiply the first covariate
MAX_DEGREE = 5  # of the variable's polynomial and the covariates' monomial together
# Standardised inputs are clipped, or a few extreme rows would decide the tilt and receive it.
CLIPPING_LIMIT = 3.0
PROPENSITY_PENALTY = 10.0
# Minimum prior SDs of the features that depend on the variable alone, which all rows determine.
MARGINAL_PRIOR_SD = 0.3
TAIL_PRIOR_SD = 2.0


class TiltFeatures(NamedTuple):
    """Feature i of a candidate is ``functions[owners[i]] * weights[i]``."""

    functions: Array  # (functions, candidates, rows)
    weights: Array  # (features, rows)
    owners: Array  # (features,), increasing
    degrees: Array  # (features,), of the polynomials; 0 for a score feature
    min_prior_sd: Array  # (features,)

    def append_feature(self, function: Array) -> TiltFeatures:
        """Return these features and one more, with (candidates, rows) values."""
        return TiltFeatures(
            np.concatenate([self.functions, function[None]]),
            np.vstack([self.weights, np.ones(function.shape[1])]),
            np.append(self.owners, len(self.functions)),
            np.append(self.degrees, 1),
            np.append(self.min_prior_sd, 0),
        )

    def compute_tilt(self, coef: Array) -> Array:
        """Return the (candidates, rows) log tilt for (chains, features) or (features,) `coef`.

        The rows of several chains follow each other.
        """
        coef = np.atleast_2d(coef)
        is_owner = self.owners == np.arange(len(self.functions))[:, None]
        weights = self.weights.reshape(len(self.weights), len(coef), -1).swapaxes(0, 1)
        totals = ((is_owner * coef[:, None]) @ weights).swapaxes(0, 1)
        return np.einsum("fkr,fr->kr", self.functions, totals.reshape(len(totals), -1))


@dataclass(frozen=True)
class TiltSpec:
    """Which features one variable's tilt has.

    Attributes
    ----------
    basis : InterpolatedBasis
        The functions of the variable itself.
    covariates, centre, scale : ndarray
        The indices of the selected covariates, and their means and standard deviations.
    monomials : ndarray of shape (monomials, 3)
        Triples of selected covariates to multiply; 0 is the constant and 1 the first covariate.
    log_odds : ndarray
        The coefficients of the constant and the covariates in the log odds of being missing.
    """

    basis: InterpolatedBasis
    covariates: Array
    centre: Array
    scale: Array
    monomials: Array
    log_odds: Array

    def standardize_covariates(self, selected: Array) -> Array:
        """Return the constant and then the (covariates, rows) values, standardised and clipped."""
        standard = (selected - self.centre[:, None]) / self.scale[:, None]
        return np.vstack(
            [np.ones(standard.shape[1]), standard.clip(-CLIPPING_LIMIT, CLIPPING_LIMIT)]
        )

    def build_features(
        self, x: Array, covariates: Array, scores: list[tuple[Array, Array]]
    ) -> TiltFeatures:
        """Return the features of (candidates, rows or 1) values `x`.

        `covariates` are the selected ones. Each of `scores` is a (candidates, rows) function and
        its (features, rows or 1) weights, whose products are estimating equations.
        """
        standard = self.standardize_covariates(covariates)
        monomials = standard[self.monomials].prod(axis=1)
        degrees, odds = (self.monomials > 0).sum(axis=1), np.exp(self.log_odds @ standard)
        functions = np.empty((len(self.basis.values) + len(scores), len(x), len(odds)))
        functions[: len(self.basis.values)] = self.basis(x)
        weights, feature_degrees, min_sds = [], [], []
        for degree in self.basis.degrees:
            # A tail indicator, of degree 0, multiplies only the constant and counts as high-order.
            count = degrees.searchsorted(MAX_DEGREE - degree, side="right") if degree else 1
            min_sds.append(np.eye(1, count)[0] * (MARGINAL_PRIOR_SD if degree else TAIL_PRIOR_SD))
            weights.append(monomials[:count])
            feature_degrees.append((degree or MAX_DEGREE) + degrees[:count])
        for index, (function, score_weights) in enumerate(scores, len(self.basis.values)):
            functions[index] = function
            weights.append(score_weights.clip(-CLIPPING_LIMIT, CLIPPING_LIMIT) * odds)
            feature_degrees.append(np.zeros(len(score_weights), dtype=int))
            min_sds.append(np.zeros(len(score_weights)))
        owners = np.repeat(np.arange(len(weights)), list(map(len, weights)))
        return TiltFeatures(
            functions, np.vstack(weights), owners, *map(np.concatenate, (feature_degrees, min_sds))
        )


def select_tilt_spec(
    basis: InterpolatedBasis, x: Array, is_missing: Array, covariates: Array, priority: Array
) -> TiltSpec:
    """Choose among (covariates, rows) by `priority` and by correlation with x or `is_missing`."""
    centre, scale = covariates.mean(axis=1), covariates.std(axis=1)
    varying = np.flatnonzero(scale > 1e-9)
    targets = np.vstack([basis(x)[basis.degrees > 0], is_missing])
    targets -= targets.mean(axis=1, keepdims=True)
    targets /= np.maximum(targets.std(axis=1, keepdims=True), 1e-9) * len(x)
    correlations = (covariates @ targets.T)[varying] / scale[varying, None]
    strength = np.linalg.norm(correlations, axis=1) + priority[varying]
    chosen = varying[np.argsort(-strength, kind="stable")[:MAX_COVARIATES]]
    values = covariates[chosen]
    is_interior = (values > values.min(axis=1)[:, None]) & (values < values.max(axis=1)[:, None])
    is_binary = np.append(False, ~is_interior.any(axis=1))
    monomials = [
        (a, b, c)
        for a, b, c in combinations_with_replacement(range(len(chosen) + 1), 3)
        if (not a or (a == 1 and c <= N_CUBIC_COVARIATES)) and not (is_binary[b] and b in (a, c))
    ]
    spec = TiltSpec(basis, chosen, centre[chosen], scale[chosen], np.array(monomials), np.empty(0))
    return replace(spec, log_odds=_fit_log_odds(spec.standardize_covariates(values), is_missing))


def _fit_log_odds(design: Array, is_missing: Array) -> Array:
    """Return linear discriminant coefficients, for odds that average 1 where x is observed."""
    rate = is_missing.mean()
    gram = design @ design.T * rate * (1 - rate) + PROPENSITY_PENALTY * np.eye(len(design))
    coef = np.linalg.solve(gram, design @ (is_missing - rate))
    coef[0] -= np.log(np.exp(coef @ design)[~is_missing].mean())
    return coef
