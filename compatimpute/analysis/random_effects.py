"""The random-effects term of an analysis model: its validation, and comparisons between models."""

from collections.abc import Iterable, Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.identification import find_aliased_columns
from compatimpute.data import Column, Response
from compatimpute.design import Formula
from compatimpute.families import Family
from compatimpute.mixed import MixedFit, compute_mixed_log_likelihood


def read_cluster_codes(values: Array, columns: Sequence[Column], j: int) -> Array:
    """Return each row's cluster code, after checking that column j is complete."""
    labels = values[:, j]
    if missing_count := np.isnan(labels).sum():
        raise ValueError(
            f"The grouping column {columns[j].name!r} must be complete; it has "
            f"{missing_count} missing value(s). Drop those rows, or give them labels."
        )
    return np.unique(labels, return_inverse=True)[1]


def find_unspanned_random_terms(formula: Formula, other: Formula) -> list[str]:
    """Describe the random terms of `other` that the imputation model of `formula` lacks."""
    if other.random is None:
        return []
    if formula.random is None or formula.cluster_index != other.cluster_index:
        return [f"random effects for {other.columns[other.cluster_index or 0].name!r}"]
    names = formula.random.without_auxiliaries().find_unspanned_terms(other.random)
    return [f"a random slope of {name}" for name in names]


def is_random_design_nested(smaller: Response, larger: Response) -> bool:
    """Whether the larger model has the smaller one's clusters, and spans its random terms."""
    if smaller.random_design is None or smaller.cluster is None:
        return True
    if larger.random_design is None or larger.cluster is None:
        return False
    aliased = find_aliased_columns(np.vstack([larger.random_design, smaller.random_design]), False)
    is_spanned = aliased[len(larger.random_design) :].all()
    return bool(is_spanned and np.array_equal(smaller.cluster, larger.cluster))


def compute_pooled_log_likelihoods(
    family: Family,
    fits: Sequence[MixedFit],
    tables: Iterable[tuple[Array, Response]],
    has_intercept: bool,
) -> Array:
    """Return each table's log-likelihood at the mean of the fits' parameters."""
    params = np.mean([fit.params for fit in fits], axis=0)
    variance_params = np.mean([fit.variance_params for fit in fits], axis=0)
    values = [
        compute_mixed_log_likelihood(
            family,
            matrix,
            *get_random_arrays(y),
            y,
            params,
            variance_params,
            has_intercept=has_intercept,
        )
        for matrix, y in tables
    ]
    return np.array(values)


def compute_parameter_df(fits: Sequence[MixedFit], aliased: Array) -> Array:
    """Return each parameter's Satterthwaite degrees of freedom, averaged over the fits."""
    df = np.full(aliased.shape, float(fits[0].df_residual))
    df[~aliased] = np.concatenate([fit.df for fit in fits])
    return df.mean(axis=0)


def get_random_arrays(y: Response) -> tuple[Array, Array]:
    """Return a response's random design and cluster codes."""
    if y.random_design is None or y.cluster is None:
        raise ValueError(
            "This estimator does not support random effects. Use Imputations.pool, or remove the "
            "term with | from the formula."
        )
    return y.random_design, y.cluster
