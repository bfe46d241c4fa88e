"""Rubin's rules for the variances, correlations and ICC of a mixed model.

One singular fit has a log SD of minus infinity, which would determine a mean of log SDs. So the
covariance matrices are averaged, and each quantity is linearised at that average on the scale of
its interval.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.analysis.rubin import check_imputation_count, combine_estimates
from compatimpute.mixed import MixedFit, transform_to_unconstrained
from compatimpute.mixed.covariance import get_triangle_indices, pack_gradient


def pool_variance_components(
    fits: Sequence[MixedFit], random_names: Sequence[str], alpha: float = 0.05
) -> pd.DataFrame:
    """Pool the variance components of one model's fits to several imputations.

    Parameters
    ----------
    fits : sequence of MixedFit
        One fit for each imputation.
    random_names : sequence of str
        The name of each random term.
    alpha : float
        Intervals have coverage ``1 - alpha``.

    Returns
    -------
    DataFrame
        Columns ``estimate``, ``lower``, ``upper`` and ``fmi``. The rows are ``var(term)``,
        ``corr(term, term)``, ``var(Residual)`` for a gaussian outcome, and ``ICC`` for all but
        counts. The ICC is on the latent scale for a binary or ordinal outcome. With random slopes
        it uses the variance of z'b averaged over rows.
    """
    check_imputation_count(len(fits))
    size = fits[0].modes.shape[1]
    if len(random_names) != size:
        raise ValueError(f"random_names must have {size} names; got {list(random_names)}.")
    pooler = _ComponentPooler(fits, alpha)
    rows, columns = get_triangle_indices(size)
    mean, identity = pooler.mean, np.eye(len(pooler.mean))
    components = {}
    for name, index in zip(random_names, np.flatnonzero(rows == columns), strict=True):
        components[f"var({name})"] = pooler.pool_variance(mean[index], identity[index])
    unconstrained, jacobian = transform_to_unconstrained(mean, size)
    for index in np.flatnonzero(rows != columns):
        name = f"corr({random_names[columns[index]]}, {random_names[rows[index]]})"
        components[name] = pooler.pool_correlation(unconstrained[index], jacobian[index])
    weights = pack_gradient(np.mean([fit.random_moments for fit in fits], axis=0))
    residual_variance = fits[0].residual_variance
    cluster_variance = weights @ mean[: len(weights)]
    if len(mean) > len(weights):
        residual_variance = mean[-1]
        weights = np.append(weights, -cluster_variance / residual_variance)
        components["var(Residual)"] = pooler.pool_variance(mean[-1], identity[-1], is_residual=True)
    if residual_variance is not None:
        pooled = pooler.pool_variance(
            cluster_variance / residual_variance, weights / residual_variance
        )
        pooled[:3] /= 1 + pooled[:3]
        components["ICC"] = pooled
    return pd.DataFrame.from_dict(
        components, orient="index", columns=["estimate", "lower", "upper", "fmi"]
    ).rename_axis("component")


class _ComponentPooler:
    """Pools a function of the variance parameters, given its value and gradient at their mean."""

    def __init__(self, fits: Sequence[MixedFit], alpha: float) -> None:
        self.params = np.array([fit.variance_params for fit in fits])
        self.covs = np.array([fit.variance_cov for fit in fits])
        self.mean, self.alpha = self.params.mean(axis=0), alpha
        self.cluster_df, self.residual_df = fits[0].cluster_count - 1, fits[0].df_residual

    def pool_variance(self, value: float, gradient: Array, is_residual: bool = False) -> Array:
        """Return the estimate, an interval that is symmetric in log(variance + shift), and fmi.

        In a balanced design, variance + shift is the mean square between clusters, whose standard
        error is sqrt(2 / df) of its value. Unlike log(variance), its log is finite at 0.
        """
        df = self.residual_df if is_residual else self.cluster_df
        within = gradient @ self.covs.mean(axis=0) @ gradient
        total = value if is_residual else max(value, np.sqrt(within * df / 2))
        offsets, fmi = self._compute_offsets(gradient / total, df)
        return np.append(np.maximum(value + total * np.expm1(offsets), 0.0), fmi)

    def pool_correlation(self, fisher_z: float, gradient: Array) -> Array:
        """Return the estimate, an interval that is symmetric in Fisher's z, and fmi."""
        if not np.isfinite(gradient).all():
            return np.array([np.tanh(fisher_z), -1.0, 1.0, np.nan])
        offsets, fmi = self._compute_offsets(gradient, self.cluster_df)
        return np.append(np.tanh(fisher_z + offsets), fmi)

    def _compute_offsets(self, gradient: Array, df: float) -> tuple[Array, Array]:
        """Return the offsets of the estimate and both interval limits from the value, and fmi."""
        combined = combine_estimates(
            (self.params - self.mean) @ gradient, self.covs @ gradient @ gradient, df
        )
        return np.array([0.0, *combined.compute_interval(self.alpha)]), combined.fmi
