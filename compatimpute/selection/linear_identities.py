"""Detect linear identities among numeric columns, such as a total or a set of indicators."""

from collections.abc import Callable, Collection, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from compatimpute._typing import Array
from compatimpute.constraints import ColumnDomain, Definition
from compatimpute.constraints.expressions import LinearForm, format_linear_form

MAX_SAMPLE_ROWS = 1000
MIN_EXTRA_ROWS = 20  # jointly observed rows beyond the number of columns in an identity
MAX_SCREENED_VARIANCE = 0.3  # unexplained, from pairwise correlations, which are inexact
MAX_RESIDUAL_VARIANCE = 0.01  # unexplained, in complete rows
MIN_T_SQUARED = 30
MAX_RELATIVE_TOLERANCE = 0.3  # in standard deviations of the identity's smallest term
MAX_ROUNDED_STEP = 0.35  # in standard deviations; coarser columns are exact counts or codes
# An exact relation is accepted if, without it, at least this many rows would violate it.
MIN_EXPECTED_VIOLATIONS = 25

type DomainSource = Callable[[int], ColumnDomain]


class Tolerance(NamedTuple):
    value: float
    is_rounded: bool


def find_tolerance(
    residuals: Array, magnitude: float, rounding_errors: list[float]
) -> Tolerance | None:
    """Return the smallest error that explains the residuals: float64, float32 or rounding."""
    float_errors = [1e-13 * magnitude, 3e-7 * magnitude]
    for index, value in enumerate(float_errors + [e + float_errors[1] for e in rounding_errors]):
        if np.abs(residuals).max(initial=0) <= value:
            return Tolerance(value, index >= len(float_errors))
    return None


def get_rounding_error(domain: ColumnDomain) -> float:
    return domain.precision / 2 if domain.precision < MAX_ROUNDED_STEP * domain.sd else 0.0


def simplify_number(value: float, error: float) -> float:
    """Return a fraction with a small denominator, or a short decimal, within `error` of `value`."""
    fractions = (float(Fraction(value).limit_denominator(limit)) for limit in (1, 4, 12, 100))
    decimals = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((x for x in (*fractions, *decimals) if abs(x - value) <= error), value)


def find_linear_identities(
    table: Array,
    names: Mapping[int, str],
    get_domain: DomainSource,
    independent: Collection[int],
    preferred: Collection[int],
) -> Iterator[Definition]:
    """Yield identities among the columns in `names` of a (columns, rows) table.

    The dependent column is never in `independent`, and avoids `preferred` where it is arbitrary.
    """
    columns = np.array(list(names), dtype=int)
    rows = np.random.default_rng(0).permutation(table.shape[1])[:MAX_SAMPLE_ROWS]
    sample = table[np.ix_(columns, rows)]
    is_varying = np.fmax.reduce(sample, axis=1) > np.fmin.reduce(sample, axis=1)
    columns, sample = columns[is_varying], sample[is_varying]
    if len(columns) < 2:
        return
    sample /= np.nanmax(np.abs(sample), axis=1, keepdims=True)  # or squares could overflow
    sample -= np.nanmean(sample, axis=1, keepdims=True)
    sample /= np.nanstd(sample, axis=1, keepdims=True)
    search = _Search(sample)
    for k in np.argsort(search.unexplained, kind="stable").tolist():
        while search.is_available[k] and search.unexplained[k] < MAX_SCREENED_VARIANCE:
            if (support := search.find_support(k)) is None:
                break
            members = columns[support].tolist()
            definition = _fit_identity(table, members, names, get_domain, independent, preferred)
            if definition is None:
                break
            search.remove_column(int(np.flatnonzero(columns == definition.column)[0]))
            yield definition


class _Search:
    """Finds the columns of an identity in a standardised sample that may have no complete row."""

    def __init__(self, sample: Array) -> None:
        self.is_observed, self.sample = ~np.isnan(sample), np.nan_to_num(sample)
        observed = self.is_observed.astype(float)
        counts = np.maximum(observed @ observed.T, 1)
        means = self.sample @ observed.T / counts
        variances = np.maximum(np.square(self.sample) @ observed.T / counts - means**2, 1e-9)
        covariance = self.sample @ self.sample.T / counts - means * means.T
        eigenvalues, vectors = np.linalg.eigh(covariance / np.sqrt(variances * variances.T))
        # Pairwise correlations need not be positive definite.
        floor = max(-eigenvalues[0], 1e-3)
        self.precision = vectors / np.maximum(eigenvalues, floor) @ vectors.T
        self.is_available = np.ones(len(sample), dtype=bool)

    @property
    def unexplained(self) -> Array:
        return 1 / np.maximum(np.diag(self.precision), 1e-9)

    def remove_column(self, k: int) -> None:
        self.is_available[k] = False
        self.precision -= np.outer(self.precision[k], self.precision[k]) / self.precision[k, k]

    def find_support(self, k: int) -> Array | None:
        """Return column k and a minimal set of columns that almost determines it, if any."""
        strength = np.abs(self.precision[k]) * np.sqrt(self.unexplained)
        strength[k] = np.inf
        order = np.argsort(-strength, kind="stable")
        order = order[self.is_available[order]]
        is_complete = np.logical_and.accumulate(self.is_observed[order])
        n_extra = is_complete.sum(axis=1) - np.arange(1, len(order) + 1)
        # More columns leave fewer complete rows, in which a rare indicator may be constant.
        for min_rows in (MIN_EXTRA_ROWS, n_extra[0] // 4):
            n_columns = np.count_nonzero(n_extra >= max(min_rows, MIN_EXTRA_ROWS))
            if n_columns > 1:
                block = self.sample[order[:n_columns]].compress(is_complete[n_columns - 1], axis=1)
                if len(selected := _select_regressors(block)):
                    return order[[0, *selected]]
            if n_extra[-1] >= n_extra[0] // 4:
                break
        return None


def _select_regressors(block: Array) -> Array:
    """Return the indices of the rows of `block` that explain its first, or none."""
    block = block - block.mean(axis=1, keepdims=True)
    gram = block @ block.T / block.shape[1]
    if gram[0, 0] < 1e-9 or gram[1:, 1:].max() < 1e-9:
        return np.empty(0, dtype=int)
    _, pivots, rank, _ = dpstrf(gram[1:, 1:], tol=1e-9)
    selected = pivots[:rank]
    inverse = np.linalg.inv(gram[np.ix_(selected, selected)])
    coef = inverse @ gram[selected, 0]
    variance = max(gram[0, 0] - coef @ gram[selected, 0], 1e-11)
    if variance > MAX_RESIDUAL_VARIANCE * gram[0, 0]:
        return selected[:0]
    threshold = MIN_T_SQUARED * variance / (block.shape[1] - rank)
    is_kept = np.ones(rank, dtype=bool)
    while is_kept.any():  # backward elimination
        losses = np.where(is_kept, coef**2 / np.maximum(np.diag(inverse), 1e-300), np.inf)
        if losses[weakest := losses.argmin()] > threshold:
            break
        pivot = inverse[weakest] / inverse[weakest, weakest]
        coef, inverse = coef - pivot * coef[weakest], inverse - np.outer(pivot, inverse[weakest])
        is_kept[weakest] = False
    return selected[is_kept]


def _fit_identity(
    table: Array,
    members: list[int],
    names: Mapping[int, str],
    get_domain: DomainSource,
    independent: Collection[int],
    preferred: Collection[int],
) -> Definition | None:
    """Return the identity among `members`, if it holds in every row where they are observed."""
    members = sorted(members)
    missing_mask = np.isnan(table[members])
    block = table[members].compress(~missing_mask.any(axis=0), axis=1)
    mean, sd = block.mean(axis=1), block.std(axis=1)
    if not (np.isfinite(sd) & (sd > 0)).all():
        return None
    standard = (block - mean[:, None]) / sd[:, None]
    weights = np.linalg.eigh(standard @ standard.T)[1][:, 0]
    # The rows at each column's mode say nothing about its coefficient.
    n_varying = (block != np.median(block, axis=1, keepdims=True)).sum(axis=1)
    if np.sort(n_varying)[-2:].sum() < MIN_EXPECTED_VIOLATIONS or n_varying.min() < 2:
        return None

    def rank_as_dependent(i: int) -> tuple:
        is_alone = np.count_nonzero(weights * weights[i] > 0) == 1
        is_largest = abs(weights[i]) > 0.999 * np.abs(weights).max()
        is_total = len(members) > 2 and is_alone and is_largest and block.min() >= 0
        follows_others = (missing_mask[i] >= missing_mask).all()
        is_numeric = not get_domain(members[i]).is_categorical
        return is_numeric, is_total, follows_others, members[i] not in preferred, i

    candidates = [i for i, j in enumerate(members) if j not in independent]
    if not candidates:
        return None
    i = max(candidates, key=rank_as_dependent)
    j, sources = members[i], members[:i] + members[i + 1 :]
    x, others = block[i], np.delete(block, i, axis=0)
    errors = np.array([get_rounding_error(get_domain(k)) for k in sources])
    for form in iter_linear_fits(x, others, sources):
        coef = np.array(list(form.coef.values()))
        own_error, terms = get_rounding_error(get_domain(j)), coef[:, None] * others
        tolerance = find_tolerance(
            x - form.intercept - terms.sum(axis=0),
            np.abs(x).max() + np.abs(terms).max(axis=1).sum(),
            [own_error, own_error + np.abs(coef) @ errors],
        )
        if tolerance and tolerance.value < MAX_RELATIVE_TOLERANCE * terms.std(axis=1).min():
            description = f"{names[j]} = {format_linear_form(form, names)}"
            return Definition(j, form.to_expression(), description, False, *tolerance)
    return None


def iter_linear_fits(x: Array, others: Array, keys: list[int]) -> Iterator[LinearForm]:
    """Yield the regression of x on `others`, first with simplified coefficients."""
    mean, sd = others.mean(axis=1), others.std(axis=1)
    standard = (others - mean[:, None]) / sd[:, None]
    inverse = np.linalg.pinv(standard @ standard.T, hermitian=True)
    coef = inverse @ (standard @ (x - x.mean())) / sd
    noise = max((x - coef @ others).std(), 1e-13 * np.abs(x).max())
    errors = 4 * noise * np.sqrt(np.abs(np.diag(inverse))) / sd
    simplified = np.array(list(map(simplify_number, coef.tolist(), errors.tolist(), strict=True)))
    for slopes in (simplified, coef):
        residuals = x - slopes @ others
        midrange = float(residuals.max() + residuals.min()) / 2
        for intercept in dict.fromkeys(
            [simplify_number(midrange, max(noise, float(np.ptp(residuals)))), midrange]
        ):
            yield LinearForm(dict(zip(keys, slopes.tolist(), strict=True)), intercept)
