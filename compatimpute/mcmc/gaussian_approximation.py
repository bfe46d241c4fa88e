"""A multivariate normal approximation, to predict a row's missing regressors from the rest."""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array


@dataclass(frozen=True)
class ConditionalMoments:
    """Regressors with the missing ones at their conditional means, and the covariance of those."""

    matrix: Array  # (regressors, rows)
    pattern: Array  # (rows,)
    groups: list[tuple[Array, Array, Array]]  # patterns, their missing indices, their covariance

    def compute_variance(self, coef: Array, indices: Array, rows: Array) -> Array:
        """Return the variance that the missing regressors add to a linear combination."""
        padded = np.zeros(len(self.matrix))
        padded[indices] = coef
        variance = np.zeros(self.pattern.max() + 1)
        for patterns, missing, covariance in self.groups:
            weights = padded[missing]
            variance[patterns] = np.einsum("pi,pij,pj->p", weights, covariance, weights)
        return np.maximum(variance, 0)[self.pattern[rows]]


@dataclass(frozen=True)
class GaussianApproximation:
    """The regressors' mean and precision. Conditioning on them is linear, with no iteration."""

    mean: Array
    precision: Array

    @classmethod
    def from_moments(cls, moments: Array, prior_rows: float) -> GaussianApproximation:
        """Build from cross-products whose first regressor is the intercept."""
        n_rows = moments[0, 0]
        mean = moments[0] / n_rows
        covariance = moments / n_rows - np.outer(mean, mean)
        covariance[0, 0] = 1
        # A regressor with zero variance must have no effect on new rows.
        is_constant = np.diag(covariance) < 1e-12
        covariance[is_constant], covariance[:, is_constant] = 0, 0
        covariance += np.diag(is_constant + max(prior_rows / n_rows, 1e-9))
        return cls(mean, np.linalg.inv(covariance))

    def condition_on_observed(self, matrix: Array, missing: Array) -> ConditionalMoments:
        """Predict the `missing` entries of a (regressors, rows) matrix."""
        deviations = np.where(missing, 0.0, matrix - self.mean[:, None])
        gradient = self.precision @ deviations
        pattern, first_rows = _label_patterns(missing)
        counts = missing[:, first_rows].sum(axis=0)
        groups = []
        for count in np.unique(counts[counts > 0]):
            patterns, rows = (
                np.flatnonzero(counts == count),
                np.flatnonzero(counts[pattern] == count),
            )
            indices = np.nonzero(missing[:, first_rows[patterns]].T)[1].reshape(-1, count)
            covariance = np.linalg.inv(self.precision[indices[:, :, None], indices[:, None]])
            groups.append((patterns, indices, covariance))
            group_index = np.searchsorted(patterns, pattern[rows])
            cells = indices[group_index], rows[:, None]
            deviations[cells] = -np.einsum("rij,rj->ri", covariance[group_index], gradient[cells])
        return ConditionalMoments(deviations + self.mean[:, None], pattern, groups)


def _label_patterns(mask: Array) -> tuple[Array, Array]:
    """Return a label for each row's pattern, and the first row with each label."""
    packed = np.ascontiguousarray(np.packbits(mask[mask.any(axis=1)], axis=0).T)
    if not packed.size:
        return np.zeros(mask.shape[1], dtype=int), np.zeros(1, dtype=int)
    width = packed.shape[1]
    keys = packed.view(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}")[:, 0]
    _, first_rows, pattern = np.unique(keys, return_index=True, return_inverse=True)
    return pattern, first_rows
