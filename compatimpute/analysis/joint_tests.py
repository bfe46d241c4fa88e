"""Tests of several parameters at once: the pooled Wald test D1 and likelihood-ratio test D3."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc

from compatimpute._typing import Array
from compatimpute.analysis.identification import join_names
from compatimpute.analysis.rubin import Estimates, compute_between_covariance, compute_observed_df


@dataclass(frozen=True, repr=False)
class JointTest:
    """The result of a pooled test that several parameters are all zero.

    Attributes
    ----------
    method : {"D1", "D3"}
        The Wald test or the likelihood-ratio test.
    terms : tuple of str
        The tested parameters.
    statistic : float
        The F statistic.
    df : tuple of (int, float)
        Its numerator and denominator degrees of freedom.
    riv : float
        The average relative increase in variance due to missing data.
    """

    method: str
    terms: tuple[str, ...]
    statistic: float
    df: tuple[int, float]
    riv: float

    @property
    def pvalue(self) -> float:
        """The probability of a larger statistic if the parameters are all zero."""
        k, denominator = self.df
        # Beyond this the F distribution equals its limit, and is computed less accurately.
        if denominator > 1e10:
            return float(chdtrc(k, k * self.statistic))
        return float(fdtrc(k, denominator, self.statistic))

    def __repr__(self) -> str:
        return (
            f"{self.method} test of {', '.join(self.terms)}: F({self.df[0]}, {self.df[1]:.1f}) "
            f"= {self.statistic:.4g}, p = {self.pvalue:.3g}"
        )


def run_wald_test(tested: Estimates) -> JointTest:
    """Test that all of these parameters are zero."""
    m, k = tested.params.shape
    if (is_undefined := np.isnan(tested.params.mean(axis=0))).any():
        raise ValueError(
            f"Cannot test {join_names(tested.names, is_undefined)}: there is no estimate. "
            "Name the other parameters, or use compare() with the smaller formula."
        )
    df_complete, scale = float(np.min(tested.df_complete)), 1.0
    if tested.is_design_based:  # Korn and Graubard's adjustment, as in Hotelling's test
        if k > df_complete:
            raise ValueError(
                f"Cannot test {k} parameters together: the survey design has {df_complete:g} "
                "degrees of freedom."
            )
        df_complete, scale = df_complete - k + 1, (df_complete - k + 1) / df_complete
    within = tested.cov.mean(axis=0)
    # In standard errors, so that the columns' units cannot make the system look singular.
    std_error = np.sqrt(np.diag(within))
    if not std_error.all() or np.linalg.matrix_rank(within / np.outer(std_error, std_error)) < k:
        raise ValueError(
            f"Cannot test {', '.join(tested.names)} together: one is fixed by the others. "
            "Leave it out."
        )
    params, precision = (
        tested.params / std_error,
        np.linalg.inv(within / np.outer(std_error, std_error)),
    )
    riv = float(np.trace(compute_between_covariance(params) @ precision)) / k
    mean = params.mean(axis=0)
    statistic = scale * float(mean @ precision @ mean) / (k * (1 + riv))
    df = _compute_small_sample_df(k, m, riv, df_complete)
    return JointTest("D1", tested.names, statistic, (k, df), riv)


def run_likelihood_ratio_test(
    at_own: Array, at_pooled: Array, k: int, terms: tuple[str, ...]
) -> JointTest:
    """Pool each imputation's gain in log-likelihood, at its own and at the pooled estimates."""
    m = len(at_own)
    # Both differences are positive in expectation, but not in every sample.
    riv = max(2 * float(np.mean(at_own - at_pooled)) * (m + 1) / (k * (m - 1)), 0.0)
    statistic = max(2 * float(np.mean(at_pooled)), 0.0) / (k * (1 + riv))
    return JointTest("D3", terms, statistic, (k, _compute_large_sample_df(k, m, riv)), riv)


def _compute_large_sample_df(k: int, m: int, riv: float) -> float:
    """Return Li, Raghunathan and Rubin's denominator degrees of freedom."""
    t = k * (m - 1)
    if riv < 1e-10:
        return np.inf
    if t > 4:
        return 4 + (t - 4) * (1 + (1 - 2 / t) / riv) ** 2
    return t * (1 + 1 / k) * (1 + 1 / riv) ** 2 / 2


def _compute_small_sample_df(k: int, m: int, riv: float, df_complete: float) -> float:
    """Return Reiter's small-sample denominator degrees of freedom."""
    t = k * (m - 1)
    if np.isinf(df_complete):
        return _compute_large_sample_df(k, m, riv)
    max_df = float(compute_observed_df(df_complete, 0.0))
    if t <= 4 or max_df <= 4 * (1 + riv * t / (t - 2)):
        # Reiter's expansion is undefined here; combine as Barnard and Rubin do for one parameter.
        return 1 / (1 / _compute_large_sample_df(k, m, riv) + (1 + riv) / max_df)
    a = riv * t / (t - 2)
    df_less_2, df_less_4 = max_df - 2 * (1 + a), max_df - 4 * (1 + a)
    correction = (
        df_less_2 / (1 + a) ** 2
        + 4 * (2 * df_less_2 / df_less_4 + 1) / (1 + a)
        + 4 / df_less_2
        + 8 * (2 * df_less_2 / df_less_4 + 1) / df_less_4
    )
    return 4 + df_less_4 / (1 + a**2 * correction / (t - 4))
