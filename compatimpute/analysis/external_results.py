"""Pool the fitted results of other libraries, such as statsmodels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.analysis.identification import emit_warnings, flag_unidentified
from compatimpute.analysis.pooled import ModelLabels, Pooled
from compatimpute.analysis.rubin import Estimates, check_df_complete, check_imputation_count


class _Fit(NamedTuple):
    names: tuple[str, ...]
    params: Array
    cov: Array
    aliased: Array
    diverged: Array


def pool(results: Iterable[Any], df_complete: float | None = None) -> Pooled:
    """Pool one fit for each imputation by Rubin's rules.

    Parameters
    ----------
    results : iterable
        Two or more fits of the same model, each with ``params`` and ``cov_params()``, as
        statsmodels' results have. Parameters are matched by name, and pooled on the scale that
        the fit reports. ``MixedLM``'s variance components are pooled as variances.
    df_complete : float, default=None
        The complete-data degrees of freedom, for the small-sample correction; ``numpy.inf``
        disables it. None uses each fit's ``df_resid``, or the event count less the parameter
        count for ``PHReg``. With cluster-robust errors it is at most the cluster count less one.

    Returns
    -------
    Pooled
        The pooled estimates.
    """
    check_df_complete(df_complete)
    results = [results] if hasattr(results, "params") else list(results)
    check_imputation_count(len(results))
    first, *others = (_read_fit(result) for result in results)
    fits = [first, *(_align_fit(fit, first.names, i) for i, fit in enumerate(others, start=1))]
    _, params, cov, aliased, diverged = (np.array(field) for field in zip(*fits, strict=True))
    if (df_complete := df_complete or min(map(_get_complete_df, results))) <= 0:
        raise ValueError(f"A fit has {df_complete:g} degrees of freedom. Fit a smaller model.")
    estimates = Estimates(first.names, params, cov, float(df_complete))
    estimates, notes = flag_unidentified(estimates, aliased, diverged)
    emit_warnings(notes, stacklevel=2)
    model = getattr(results[0], "model", results[0])
    return Pooled(estimates, ModelLabels(_get_family_name(model), _get_formula(model)), notes=notes)


def _read_fit(result: Any) -> _Fit:
    if not (hasattr(result, "params") and hasattr(result, "cov_params")):
        raise TypeError(
            f"Each fit needs params and cov_params(), which a {type(result).__name__} lacks. "
            "Pass fitted results, such as sm.OLS(y, X).fit()."
        )
    cov = result.cov_params()
    params = _label_params(result, cov)
    if np.shape(cov) != (len(params), len(params)):
        raise ValueError(
            f"A fit has {len(params)} params, but its cov_params() has shape {np.shape(cov)}."
        )
    names = tuple(map(_format_name, params.index))
    if len(set(names)) < len(names):
        raise ValueError(f"A fit's terms must have distinct names; got {list(names)}.")
    if isinstance(cov, pd.DataFrame) and set(cov.index) == set(params.index):
        cov = cov.loc[params.index, params.index]
    values, cov = params.to_numpy(dtype=float), np.asarray(cov, dtype=float)
    if hasattr(result, "cov_re_unscaled"):
        values, cov = _rescale_variance_components(result, values, cov)
    return _Fit(names, values, cov, *_find_unidentified(result, values, np.diag(cov)))


def _rescale_variance_components(result: Any, params: Array, cov: Array) -> tuple[Array, Array]:
    """Convert MixedLM's ratios to the residual variance into variances, by the delta method.

    The residual variance is profiled out, so it varies both with the ratios and given them.
    """
    model, is_ratio = result.model, np.arange(len(params)) >= result.k_fe

    def compute_scale(packed: Array) -> float:
        parts = result.params_object.from_packed(packed, model.k_fe, model.k_re, False, True)
        return float(model.get_scale(parts.fe_params, parts.cov_re, parts.vcomp))

    gradient, scale = np.zeros(len(params)), compute_scale(params)
    for j in np.flatnonzero(is_ratio & (np.diag(cov) > 0)):
        step = 1e-5 * np.sqrt(cov[j, j]) * (np.arange(len(params)) == j)
        gradient[j] = (compute_scale(params + step) - scale) / step[j]
    ratios, factors = params * is_ratio, np.where(is_ratio, result.scale, 1.0)
    jacobian = np.diag(factors) + np.outer(ratios, gradient)
    scale_variance = 2 * scale**2 / (result.nobs - result.reml * result.k_fe)
    return params * factors, jacobian @ cov @ jacobian.T + scale_variance * np.outer(ratios, ratios)


def _label_params(result: Any, cov: Any) -> pd.Series:
    """Return the parameters as one Series; a table of them has a column for each equation."""
    params = result.params
    if isinstance(params, pd.Series):
        return params
    if isinstance(cov, pd.DataFrame) and len(cov) == np.size(params):
        by_term = isinstance(params, pd.DataFrame) and set(params.index) == set(cov.index.unique(0))
        return pd.Series(np.ravel(params, order="C" if by_term else "F"), cov.index)
    n_terms, *equations = np.shape(params)
    terms = getattr(getattr(result, "model", None), "exog_names", None)
    if terms is None or len(terms) != n_terms:
        terms = [f"x{j}" for j in range(n_terms)]
    if equations:
        terms = [(k + 1, term) for k in range(equations[0]) for term in terms]
    return pd.Series(np.ravel(params, order="F"), pd.Index(terms))


def _format_name(key: Any) -> str:
    """Format (category, term) as the multinomial family does."""
    if not isinstance(key, tuple):
        return str(key)
    return f"{key[-1]}[{', '.join(map(str, key[:-1]))}]"


def _find_unidentified(result: Any, params: Array, variances: Array) -> tuple[Array, Array]:
    """Return which parameters are aliased, and which have no finite estimate."""
    aliased = np.zeros(len(params), dtype=bool)
    diverged = ~(np.isfinite(params) & np.isfinite(variances) & (variances >= 0))
    exog = getattr(getattr(result, "model", None), "exog", None)
    if not isinstance(exog, np.ndarray) or exog.ndim != 2 or not 0 < exog.shape[1] <= len(params):
        return aliased, diverged
    # The coefficients come first, equation by equation; ancillary parameters follow.
    n_equations = np.shape(result.params)[1] if np.ndim(result.params) == 2 else 1
    terms = np.tile(np.arange(exog.shape[1]), n_equations)[: len(params)]
    coefficients = slice(len(terms))
    is_collinear, unit_variances = _summarize_design(exog.astype(float))
    aliased[coefficients] = is_collinear[terms]
    if getattr(result, "scale", None) == 1:  # the linear predictor has no units
        # Under separation the rows carry almost no information, and a standard error is huge.
        is_flat = variances[coefficients] > 1e3 * unit_variances[terms]
        is_large = variances[coefficients] * _compute_typical_steps(exog)[terms] ** 2 > 1e3
        diverged[coefficients] |= (
            is_flat & is_large & (variances[coefficients] > 4 * params[coefficients] ** 2)
        )
    return aliased, diverged


def _summarize_design(exog: Array) -> tuple[Array, Array]:
    """Return which columns are collinear, and the diagonal of the inverse of X'X.

    A pseudoinverse divides an effect among collinear columns, so none of them is identified.
    """
    norms = np.linalg.norm(exog, axis=0)
    norms[norms == 0] = 1.0
    _, singular_values, vectors = np.linalg.svd(np.linalg.qr(exog / norms, mode="r"))
    rank = int((singular_values > 1e-13 * singular_values[0]).sum())
    inverse = ((vectors[:rank] / singular_values[:rank, None]) ** 2).sum(axis=0) / norms**2
    return (vectors[rank:] ** 2).sum(axis=0) > 1e-10, inverse


def _compute_typical_steps(exog: Array) -> Array:
    """Return each column's median distance from its median among the rows that differ from it."""
    distances = np.abs(exog - np.median(exog, axis=0)).T
    return np.array([np.median(row[row > 0]) if row.any() else 1.0 for row in distances])


def _align_fit(fit: _Fit, names: tuple[str, ...], fit_index: int) -> _Fit:
    if differing := sorted(set(fit.names) ^ set(names)):
        raise ValueError(
            f"Fits 0 and {fit_index} have different terms: {differing} are in only one of them. "
            "Fit the same model to every imputation."
        )
    order = pd.Index(fit.names).get_indexer(names)
    cov = fit.cov[np.ix_(order, order)]
    return _Fit(names, fit.params[order], cov, fit.aliased[order], fit.diverged[order])


def _get_complete_df(result: Any) -> float:
    """Return the smallest of the limits that rows, events and clusters set on a fit."""
    model = getattr(result, "model", None)
    limits = [getattr(result, name, None) for name in ("df_resid", "df_resid_inference")]
    if hasattr(model, "surv"):  # PHReg
        limits.append(np.count_nonzero(result.model.status) - len(result.params))
    # The sandwich estimators of PHReg and GEE do not set df_resid_inference.
    is_sandwich = hasattr(model, "surv") or (
        hasattr(model, "cov_struct") and result.cov_type != "naive"
    )
    if is_sandwich and result.model.groups is not None:
        limits.append(len(np.unique(result.model.groups)) - 1)
    return min((float(limit) for limit in limits if limit is not None), default=np.inf)


def _get_family_name(model: Any) -> str:
    family = getattr(model, "family", None)
    return type(model).__name__ + ("" if family is None else f" ({type(family).__name__})")


def _get_formula(model: Any) -> str | None:
    formula = getattr(model, "formula", None)
    return None if formula is None else str(formula)
