"""The likelihood of a linear mixed model, from per-cluster cross-products."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.mixed.covariance import (
    compute_expected_information,
    pack_gradient,
    unpack_symmetric,
)
from compatimpute.mixed.data import ClusteredData


class ProfiledLikelihood:
    """A function of the random-effect covariance divided by the residual variance.

    The coefficients and the residual variance are profiled out. An evaluation does not read the
    rows, and stores its intermediate results as attributes. V is a cluster's covariance of y
    divided by the residual variance.
    """

    fixed_count = 0

    def __init__(self, data: ClusteredData, columns: Array, target: Array, reml: bool) -> None:
        self.random_term_count, self.row_count = data.random_term_count, data.row_count
        self.reml = reml
        stacked = np.vstack([columns, target])
        self.moments = stacked @ stacked.T
        self.random_moments = data.compute_cross_moments(data.random)
        self.cross_moments = data.compute_cross_moments(stacked)
        self.identity = np.eye(self.random_term_count)

    @property
    def df(self) -> int:
        """The divisor of the residual sum of squares."""
        return self.row_count - self.reml * (len(self.moments) - 1)

    def evaluate(self, natural_params: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient."""
        relative_cov = unpack_symmetric(natural_params, self.random_term_count)
        system = self.identity + self.random_moments @ relative_cov
        inverse = np.linalg.inv(system)
        self.precisions = inverse @ self.random_moments  # Z' inv(V) Z
        weighted = inverse @ self.cross_moments  # Z' inv(V) [X y]
        width = len(self.moments)
        moments = self.moments - (
            self.cross_moments.reshape(-1, width).T @ (relative_cov @ weighted).reshape(-1, width)
        )
        diagonal = np.linalg.cholesky(moments).diagonal()
        self.weighted_design = weighted[..., :-1]
        self.unscaled_cov = np.linalg.inv(moments[:-1, :-1])
        self.coefficients = self.unscaled_cov @ moments[:-1, -1]
        self.residual_variance = diagonal[-1] ** 2 / self.df
        scores = weighted[..., -1] - self.weighted_design @ self.coefficients
        self.modes = scores @ relative_cov
        self.score_moments = scores.T @ scores / self.residual_variance
        deviance = np.log(np.linalg.det(system)).sum()
        deviance += self.df * (np.log(2 * np.pi * self.residual_variance) + 1)
        gradient = self.score_moments - self.precisions.sum(axis=0)
        if self.reml:
            deviance += 2 * np.log(diagonal[:-1]).sum()
            projected = self.weighted_design @ self.unscaled_cov
            gradient += np.einsum("cat,cbt->ab", projected, self.weighted_design)
        return -0.5 * deviance, 0.5 * pack_gradient(gradient)

    def compute_covariance_information(self) -> Array:
        """Return the expected information, less the part that the residual variance explains."""
        traces = pack_gradient(self.precisions.sum(axis=0))
        explained = np.outer(traces, traces) / (2 * self.row_count)
        return compute_expected_information(self.precisions) - explained
