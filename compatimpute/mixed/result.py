"""The result of a mixed-model fit."""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.mixed.covariance import unpack_symmetric


@dataclass(frozen=True)
class MixedFit:
    """A mixed model fitted to one table. The first five attributes are those of a plain fit.

    Attributes
    ----------
    params, cov : ndarray
        The fixed effects, then cut-points or nuisance parameters, and their covariance.
    log_likelihood : float
        The maximum of the unrestricted likelihood, for likelihood-ratio tests.
    df_residual : float
        Rows minus parameters: the upper limit of `df`.
    diverged : ndarray of bool
        True for each parameter without a finite estimate.
    variance_params, variance_cov : ndarray
        The packed random-effect covariance, then the residual variance if it is estimated, and
        their asymptotic covariance. Both are finite in a singular fit.
    residual_variance : float or None
        Estimated for a gaussian outcome, that of the latent error for a binary or ordinal one,
        and None for a count.
    modes : ndarray of shape (largest cluster code + 1, random terms)
        Conditional modes of the random effects; 0 for a code without rows.
    cluster_count : int
        The number of clusters that have rows.
    is_singular : bool
        Whether the random-effect covariance is on the boundary of the parameter space.
    random_moments : ndarray of shape (random terms, random terms)
        The mean of z z' over rows.
    cov_perturbations : ndarray of shape (variance parameters, parameters, parameters)
        The change of ``cov`` per standard error of uncorrelated variance parameters.
    restricted_log_likelihood : float or None
        The maximum of the REML likelihood, if that was the criterion.
    """

    params: Array
    cov: Array
    log_likelihood: float
    df_residual: float
    diverged: Array
    variance_params: Array
    variance_cov: Array
    residual_variance: float | None
    modes: Array
    cluster_count: int
    is_singular: bool
    random_moments: Array
    cov_perturbations: Array
    restricted_log_likelihood: float | None = None

    @property
    def random_cov(self) -> Array:
        """The covariance matrix of the random effects."""
        size = self.modes.shape[1]
        return unpack_symmetric(self.variance_params[: size * (size + 1) // 2], size)

    @property
    def df(self) -> Array:
        """Satterthwaite's degrees of freedom of each parameter."""
        return self.compute_contrast_df(np.eye(len(self.params)))

    def compute_contrast_df(self, weights: Array) -> Array:
        """Return Satterthwaite's degrees of freedom of each element of ``weights @ params``."""
        variances = np.vecdot(weights @ self.cov, weights)
        changes = np.vecdot(weights @ self.cov_perturbations, weights)
        inverse_df = 0.5 * ((changes / np.where(variances > 0, variances, 1.0)) ** 2).sum(axis=0)
        return 1 / np.clip(inverse_df, 1 / max(self.df_residual, 1), 1)
