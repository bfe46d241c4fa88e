"""Conjugate posterior draws for a normal linear regression with a ridge prior."""

import numpy as np
from scipy.linalg.lapack import dtrtrs

from compatimpute._typing import Array

MIN_VARIANCE = 1e-10  # of a standardised variance: well above rounding, well below any signal


def compute_ridge_penalty(n_informative: int, n_terms: int) -> float:
    """Return how many rows the prior on standardised coefficients is worth.

    It vanishes when rows far outnumber terms, and takes over when terms outnumber rows.
    """
    n_rows = max(n_informative, 1)
    return max(n_terms * min(1.0, n_terms / n_rows) ** 3, MIN_VARIANCE * n_rows)


def draw_normal_regression(
    moments: Array,
    n_rows: float | Array,
    ridge: float,
    rng: np.random.Generator,
    min_sd: float = 0.0,
    n_draws: int | None = None,
) -> tuple[Array, Array]:
    """Draw from the posterior of a normal linear regression.

    Parameters
    ----------
    moments : ndarray of shape (chains, terms + 1, terms + 1)
        Cross-products of the constant, the regressors and the standardised target.
    n_rows : float or ndarray of shape (chains,)
        The number of rows in ``moments``.
    ridge : float
        The prior's weight in rows, on every coefficient but the constant's.
    rng : numpy.random.Generator
    min_sd : float, default=0.0
        Smaller draws of the error standard deviation are raised to this value.
    n_draws : int, optional
        The number of draws, if ``moments`` has one chain. The default is one for each chain.

    Returns
    -------
    coef : ndarray of shape (draws, terms)
    variance : ndarray of shape (draws,)
    """
    n_draws, n_terms = n_draws or len(moments), moments.shape[1] - 1
    penalty = np.full(n_terms + 1, float(ridge))
    penalty[0], penalty[-1] = 0.0, MIN_VARIANCE * np.max(n_rows)
    # The factor's last row holds the whitened estimate, then the root of the residual squares.
    factor = np.linalg.cholesky(moments + np.diag(penalty))
    df = np.maximum(n_rows - n_terms + min(ridge, n_terms - 1), 2)
    sd = np.maximum(factor[:, -1, -1] / np.sqrt(rng.chisquare(df, n_draws)), min_sd)
    whitened = factor[:, -1, :-1] + sd[:, None] * rng.standard_normal((n_draws, n_terms))
    coef = [
        dtrtrs(lower[:-1, :-1].T, draws.T)[0].T
        for lower, draws in zip(factor, whitened.reshape(len(factor), -1, n_terms), strict=True)
    ]
    return np.concatenate(coef), sd**2
