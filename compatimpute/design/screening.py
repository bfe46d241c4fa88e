"""Selection of the default formula's pairwise interactions by score tests."""

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np
from scipy.special import chdtrc

from compatimpute._typing import Array
from compatimpute.data.column import Column
from compatimpute.design.building import build_imputation_design
from compatimpute.design.formula import Formula, build_additive_formula, build_formula

type Pair = tuple[int, int]

# Above it, data augmentation mixes slowly, and the column is in no interaction that is tested.
MOSTLY_MISSING_FRACTION = 0.5
_ROWS_PER_COEFFICIENT = 10
# Coefficients of interactions: all are included up to the first limit, significant ones up to the
# second. Further products add little to the fit, and their collinearity slows the chains.
_MAX_UNTESTED_COEFFICIENTS = 15
_MAX_COEFFICIENTS = 30
_MAX_INTERACTIONS = 10
_ALPHA = 0.05  # familywise
_MIN_PAIRS = 5  # an interaction, two main effects and an intercept leave 1 df
_MIN_EFFECTIVE_ROWS = 20  # by the product's leverages; fewer make the fit depend on single rows
_MAX_CANDIDATES = 600  # design columns whose products are screened
_N_RETESTED = 30  # interactions that pass from the screening to the robust tests
_SAMPLE_CELLS, _SAMPLE_ROWS = 200_000, 5000


def screen_interactions(
    columns: Sequence[Column],
    observed: Array,
    targets: Array,
    n_predictors: int = 1,
    exclude: Collection[int] = (),
) -> Formula:
    """Return main effects with all pairwise interactions, if few, or else the significant ones.

    Parameters
    ----------
    columns : sequence of Column
    observed : array of shape (rows, columns)
        The table, with NaN for missing values.
    targets : array of shape (t, rows)
        Numeric summaries of the outcome, NaN where it is missing.
    n_predictors : int
        The outcome model's number of coefficients per design column.
    exclude : collection of int
        Indices of the columns to leave out.

    Returns
    -------
    Formula
    """
    additive = build_additive_formula(columns, exclude)
    rows = np.flatnonzero(np.isfinite(targets).all(axis=0))
    if len(additive.terms) < 2 or rows.size < _MIN_PAIRS:
        return additive
    widths = np.array([term.n_columns for term in additive.terms])
    n_main = 1 + int(widths.sum())
    sample = _subsample_rows(rows, n_main)
    design = build_imputation_design(additive, columns, observed[sample], exclude)
    tests = _PairTests(design.compute_matrix(observed[sample].T)[1:], widths, targets[:, sample])
    # An interaction needs both columns observed; use the two lowest observed proportions.
    proportions = np.sort(np.isfinite(observed[sample]).mean(axis=0))
    n_rows = round(rows.size * proportions[:2].prod())
    pairs = _select_pairs(tests, widths, n_rows / _ROWS_PER_COEFFICIENT, n_predictors)
    products = [additive.terms[a] * additive.terms[b] for a, b in sorted(pairs)]
    return build_formula([*additive.terms, *products], columns)


def _subsample_rows(rows: Array, n_columns: int) -> Array:
    size = max(_SAMPLE_ROWS, _SAMPLE_CELLS // n_columns)
    if rows.size <= size:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


class _PairTests:
    """Score tests for the products of pairs of main effects."""

    def __init__(self, basis: Array, widths: Array, targets: Array) -> None:
        self._mask = np.isfinite(basis)
        self._basis = np.where(self._mask, basis, 0.0)
        self._term_ids = np.repeat(np.arange(widths.size), widths)
        is_sparse = 1 - self._mask.mean(axis=1) > MOSTLY_MISSING_FRACTION
        self.mostly_missing = set(self._term_ids[is_sparse].tolist())
        self.residuals, self._effects = _fit_ridge(self._basis, targets)

    def rank_pairs(self) -> list[Pair]:
        """Return the estimable interactions, strongest first by the homoscedastic test."""
        candidates = np.sort(np.argsort(-self._effects, kind="stable")[:_MAX_CANDIDATES])
        basis, mask, term_ids = (a[candidates] for a in (self._basis, self._mask, self._term_ids))
        scores, estimable = _compute_scores(basis, mask, self.residuals)
        terms = np.unique(term_ids)
        membership = np.equal.outer(terms, term_ids).astype(float)
        df = membership @ estimable @ membership.T
        left, right = np.nonzero(np.triu(df, 1))
        statistics = (membership @ scores @ membership.T).max(axis=0)[left, right]
        # The statistic ranks the p-values that underflow.
        order = np.lexsort((-statistics, chdtrc(df[left, right], statistics)))
        return list(zip(terms[left[order]].tolist(), terms[right[order]].tolist(), strict=True))

    def build_directions(self, pair: Pair) -> Array:
        """Return orthonormal rows that span the interaction, orthogonal to its main effects.

        They are zero where a factor is missing, and empty if few rows have all the leverage.
        """
        first, second = (self._term_ids == term for term in pair)
        is_observed = self._mask[first | second].all(axis=0)
        a, b = self._basis[first] * is_observed, self._basis[second] * is_observed
        products, margins = (a[:, None] * b).reshape(-1, a.shape[1]), np.vstack([is_observed, a, b])
        tolerance = 1e-7 * np.vdot(products, products)
        products -= products @ margins.T @ np.linalg.pinv(margins @ margins.T, 1e-10) @ margins
        eigenvalues, eigenvectors = np.linalg.eigh(products @ products.T)
        kept = eigenvalues > tolerance
        directions = (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).T @ products
        leverage = np.square(directions).sum(axis=0)
        is_supported = len(directions) >= _MIN_EFFECTIVE_ROWS * leverage @ leverage
        return directions if is_supported else directions[:0]

    def compute_robust_test(self, directions: Array) -> tuple[float, float]:
        """Return the p-value and minus the statistic, with a sandwich variance of the score."""
        contributions = directions * self.residuals[:, None]
        scores, variance = contributions.sum(axis=2), contributions @ contributions.mT
        variance += 1e-12 * np.eye(len(directions))
        statistic = np.vecdot(scores, np.linalg.solve(variance, scores[..., None])[..., 0]).max()
        return len(self.residuals) * chdtrc(len(directions), statistic), -statistic


def _select_pairs(tests: _PairTests, widths: Array, budget: float, n_predictors: int) -> list[Pair]:
    """Select all pairs if they are few; else, one at a time, those that the robust test supports.

    ``budget`` is the number of coefficients that the rows can support.
    """
    ranked = tests.rank_pairs()
    sizes = {(a, b): widths[a] * widths[b] * n_predictors for a, b in ranked}
    available = budget - (1 + widths.sum()) * n_predictors
    if not ranked or sum(sizes.values()) <= min(
        available, _MAX_UNTESTED_COEFFICIENTS * n_predictors
    ):
        return ranked
    # Reserve coefficients for strong interactions, whatever the number of main effects.
    available = min(max(available, budget / 5, n_predictors), _MAX_COEFFICIENTS * n_predictors)
    eligible = (p for p in ranked if sizes[p] <= available and tests.mostly_missing.isdisjoint(p))
    shortlist = islice(eligible, _N_RETESTED)
    candidates = {pair: d for pair in shortlist if len(d := tests.build_directions(pair))}
    selected: list[Pair] = []
    # A strong interaction makes correlated ones significant, so fit it and retest the others.
    while candidates and len(selected) < _MAX_INTERACTIONS:
        results = {pair: tests.compute_robust_test(d) for pair, d in candidates.items()}
        best = min(results, key=results.__getitem__)
        if results[best][0] >= _ALPHA / len(ranked):
            break
        selected.append(best)
        available -= sizes[best]
        directions = candidates.pop(best)
        tests.residuals = tests.residuals - tests.residuals @ directions.T @ directions
        candidates = {pair: d for pair, d in candidates.items() if sizes[pair] <= available}
    return selected


def _fit_ridge(basis: Array, targets: Array) -> tuple[Array, Array]:
    """Return the ridge residuals of ``targets``, and each column's largest absolute coefficient."""
    centred = targets - targets.mean(axis=1, keepdims=True)
    scale = np.abs(centred).max(axis=1, keepdims=True)
    centred = centred / np.where(scale > 0, scale, 1.0)
    p, n = basis.shape
    # The ridge is negligible with many rows, and leaves a residual with more columns than rows.
    coef = np.linalg.solve(basis @ basis.T + p**2 / n * np.eye(p), basis @ centred.T)
    return centred - coef.T @ basis, np.abs(coef).max(axis=1)


def _compute_scores(basis: Array, observed_mask: Array, residuals: Array) -> tuple[Array, Array]:
    """Return score statistics (t, p, p) for all products ``a * b``, and the estimable mask.

    Each product is tested on the rows where both factors are observed, after removing its
    regression on 1, a and b there. Entry [a, b] of every matrix below belongs to that pair.
    """
    ones, squares = observed_mask.astype(float), basis**2
    count = ones @ ones.T
    n = np.maximum(count, 1)
    a, ab = basis @ ones.T / n, basis @ basis.T / n
    var_a, cov = squares @ ones.T / n - a**2, ab - a * a.T
    with_a = squares @ basis.T / n - ab * a
    determinant = var_a * var_a.T - cov**2
    estimable = (count >= _MIN_PAIRS) & (determinant > 1e-12) & (var_a > 1e-9) & (var_a.T > 1e-9)
    slope = (with_a * var_a.T - with_a.T * cov) / np.where(estimable, determinant, 1.0)
    total = squares @ squares.T / n
    variance = total - ab**2 - slope * with_a - slope.T * with_a.T
    estimable &= variance > 1e-7 * total
    scores = np.zeros((len(residuals), *count.shape))
    for score, r in zip(scores, residuals, strict=True):
        weighted = basis * r
        mean = (ones * r) @ ones.T / n
        along_a = slope * (weighted @ ones.T / n - mean * a)
        covariance = weighted @ basis.T / n - mean * ab - along_a - along_a.T
        noise = variance * ((ones * r**2) @ ones.T / n - mean**2)
        np.divide(n * covariance**2, noise, out=score, where=estimable & (noise > 0))
    return scores, estimable
