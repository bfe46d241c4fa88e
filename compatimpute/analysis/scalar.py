"""Rubin's rules for one quantity that the user has estimated in each imputation."""

import numpy as np
from numpy.typing import ArrayLike

from compatimpute.analysis.pooled import ModelLabels, Pooled
from compatimpute.analysis.rubin import Estimates, check_df_complete, check_imputation_count


def pool_scalar(
    estimates: ArrayLike, variances: ArrayLike, df_complete: float | None = None
) -> Pooled:
    """Pool one quantity by Rubin's rules.

    Parameters
    ----------
    estimates : array-like of shape (n_imputations,)
        Its estimate in each imputation, on a scale on which it is approximately normal.
    variances : array-like of shape (n_imputations,)
        The squared standard errors of those estimates.
    df_complete : float, default=None
        The complete-data degrees of freedom, for the small-sample correction. None is infinite.

    Returns
    -------
    Pooled
        With one row, named ``"estimate"``.

    Examples
    --------
    >>> pooled = pool_scalar([1.0, 1.2, 1.4], [0.09, 0.10, 0.11])
    >>> pooled.params.round(3).item(), pooled.bse.round(3).item()
    (1.2, 0.392)
    """
    check_df_complete(df_complete)
    params, within = np.asarray(estimates, dtype=float), np.asarray(variances, dtype=float)
    if params.ndim != 1 or params.shape != within.shape:
        raise ValueError(
            "estimates and variances must each have one number per imputation; got the shapes "
            f"{params.shape} and {within.shape}."
        )
    check_imputation_count(len(params))
    if not (is_valid := np.isfinite(params) & np.isfinite(within) & (within >= 0)).all():
        i = is_valid.argmin()
        raise ValueError(
            "estimates must be finite, and variances finite and non-negative; got "
            f"estimates[{i}]={params[i]:g} and variances[{i}]={within[i]:g}."
        )
    scalar = Estimates(("estimate",), params[:, None], within[:, None, None], df_complete or np.inf)
    return Pooled(scalar, ModelLabels("scalar", None))
