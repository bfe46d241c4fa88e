"""Score tests for omitted terms, pooled over several completed tables.

Imputed values follow the model, so they reduce power but cause no false positives. The mean score
has the variance of one table's score, less about the between-imputation variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from compatimpute._typing import Array

MAX_CANDIDATES = 10
MIN_VARIANCE = 0.6  # a few tables measure the variance between them only roughly

Product = tuple[int, ...]


class Regressors:
    """Standardized (regressors, tables, rows) values, with the source column of each."""

    def __init__(self, matrix: Array, columns: Sequence[int]) -> None:
        centered = matrix - matrix.mean(axis=(1, 2), keepdims=True)
        sd = centered.std(axis=(1, 2), keepdims=True)
        self.matrix = centered / np.where(sd > 1e-9, sd, np.inf)
        self.columns = np.array(columns, dtype=int)
        first = matrix[:, 0]
        inside = (first > first.min(axis=1)[:, None]) & (first < first.max(axis=1)[:, None])
        self.is_nonbinary = inside.any(axis=1)
        self.mean = self.matrix.mean(axis=1)
        self._powers = np.cumprod([self.mean] * 3, axis=0)
        self._square_sums = np.vecdot(self._powers, self._powers) + 1e-9

    def evaluate(self, product: Product) -> Array:
        return self.matrix[list(product)].prod(axis=0)

    def select_candidates(
        self, score: Array, excluded_column: int, max_degree: int, pairs: bool
    ) -> tuple[list[Product], int]:
        """Return the strongest powers and products by marginal score, and the number screened."""
        usable, score = self.columns != excluded_column, score.mean(axis=0)
        kinds: list[tuple[Array, Array]] = []
        for degree in range(1, max_degree + 1):
            indices = np.flatnonzero(usable & (self.is_nonbinary | (degree == 1)))
            strength = np.square(self._powers[degree - 1] @ score) / self._square_sums[degree - 1]
            kinds.append((np.tile(indices, (degree, 1)).T, strength[indices]))
        if pairs:
            differ = np.outer(usable, usable) & (self.columns[:, None] < self.columns)
            kinds.append(
                (np.argwhere(differ), np.square((self.mean * score) @ self.mean.T)[differ])
            )
        best = [
            tuple(product)
            for products, strength in kinds
            for product in products[np.argsort(-strength)[:MAX_CANDIDATES]].tolist()
        ]
        return best, sum(len(products) for products, _ in kinds)


@dataclass(frozen=True)
class Residuals:
    """Each row's score and information in a linear predictor, as (tables, rows).

    `base` contains the model's (terms, tables, rows) regressors, and `imputed_fraction` is the
    fraction of rows that depend on an imputed value.
    """

    score: Array
    weight: Array
    base: Array
    imputed_fraction: float

    @property
    def effective_rows(self) -> float:
        """The effective row count, which is small if a few rows dominate the information."""
        squares = np.square(self.score[0])
        return min(len(squares), 3 * squares.sum() ** 2 / (squares @ squares + 1e-300))


class OmittedTerm(NamedTuple):
    """An omitted term; `effect_size` approximates its partial R-squared."""

    product: Product
    z: float
    effect_size: float
    residuals: Residuals


def compute_pooled_variance(between: Array, n_tables: int, imputed_fraction: float) -> Array:
    """Return the variance of a mean of standardised scores, given their variance about it."""
    return np.maximum(1 - between * (n_tables > 1), max(1 - imputed_fraction, MIN_VARIANCE))


def find_strongest_term(
    residuals: Residuals,
    regressors: Regressors,
    alpha: float,
    *,
    excluded_column: int = -2,
    max_degree: int = 3,
    pairs: bool = True,
) -> OmittedTerm | None:
    """Return the power or product with the largest score statistic, if it is significant."""
    products, candidate_count = regressors.select_candidates(
        residuals.score, excluded_column, max_degree, pairs
    )
    if not products:
        return None
    partial_terms = _residualize(
        np.stack([regressors.evaluate(product) for product in products], 1), residuals
    )
    score, weight, squares = (
        residuals.score[..., None],
        residuals.weight[..., None],
        partial_terms * partial_terms,
    )
    totals, information = (partial_terms @ score)[..., 0], (squares @ weight)[..., 0] + 1e-300
    # The larger of the two variances is robust to outliers and heteroscedasticity.
    z = totals / np.sqrt(np.maximum(information, (squares @ (score * score))[..., 0]))
    pooled = z.mean(axis=0) / np.sqrt(
        compute_pooled_variance(z.var(axis=0), len(z), residuals.imputed_fraction)
    )
    # A cube is correlated with the simpler terms, so its statistic is penalized.
    best = int((np.abs(pooled) * [0.8 if len(p) > 2 else 1 for p in products]).argmax())
    if abs(pooled[best]) < -ndtri(alpha / candidate_count / 2):
        return None
    column, slope = partial_terms[:, best], (totals / information)[:, best, None]
    adjusted = replace(
        residuals,
        score=residuals.score - residuals.weight * slope * column,
        base=np.concatenate([residuals.base, column[None]]),
    )
    effect_size = pooled[best] ** 2 / residuals.effective_rows
    return OmittedTerm(products[best], float(abs(pooled[best])), float(effect_size), adjusted)


def _residualize(terms: Array, residuals: Residuals) -> Array:
    """Regress (tables, terms, rows) on the base; return residuals, zero for spanned terms."""
    base = residuals.base.swapaxes(0, 1)
    weighted = base * residuals.weight[:, None]
    gram = weighted @ base.mT
    gram += np.eye(base.shape[1]) * (1e-10 * np.trace(gram.mean(axis=0)) + 1e-300)
    partial_terms = terms - np.linalg.solve(gram, weighted @ terms.mT).mT @ base
    return (
        partial_terms
        * (np.vecdot(partial_terms, partial_terms) > 1e-6 * np.vecdot(terms, terms))[..., None]
    )
