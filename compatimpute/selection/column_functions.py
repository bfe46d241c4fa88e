"""Detect columns that are exact functions of one other: recodings, bands and transformations."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import ColumnDomain, Definition
from compatimpute.constraints.expressions import (
    format_linear_form,
    make_scaled,
    make_step_function,
)
from compatimpute.data import Column
from compatimpute.design.expression import (
    Expression,
    evaluate,
    make_column,
    make_constant,
    make_node,
    substitute_columns,
)
from compatimpute.design.terms import is_numeric
from compatimpute.selection.linear_identities import (
    MAX_RELATIVE_TOLERANCE,
    MIN_EXPECTED_VIOLATIONS,
    DomainSource,
    find_tolerance,
    get_rounding_error,
    iter_linear_fits,
    simplify_number,
)

MAX_SAMPLE_ROWS = 400
MAX_ROUGHNESS = 0.2  # the change between rows adjacent in the source, relative to random rows
MAX_SOURCES_PER_COLUMN = 3
MAX_BANDS = 101
MIN_REGULAR_THRESHOLDS = 4

# Each family of curves is a linear combination of these functions of the source.
BASES: list[list[str | float]] = [
    ["log"],
    ["exp"],
    ["sqrt"],
    ["log1p"],
    [-1],
    [2],
    [1, 2],
    [3],
    ["abs"],
    ["expit"],
    [1, 2, 3],
]


class _Pair(NamedTuple):
    """The rows in which a source and a target are both observed, sorted by the source."""

    source: Expression
    source_name: str
    x: Array
    target: Array
    source_domain: ColumnDomain
    target_domain: ColumnDomain


def find_function_candidates(table: Array, indices: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield (target, source) pairs in which the target varies little along the sorted source."""
    rows = np.random.default_rng(0).permutation(table.shape[1])[:MAX_SAMPLE_ROWS]
    sample = table[np.ix_(indices, rows)]
    low, high = np.fmin.reduce(sample, axis=1), np.fmax.reduce(sample, axis=1)
    scaled = ((sample.T - low) / np.where(high > low, high - low, np.nan)).astype(np.float32)

    def compute_mean_change(ordered: Array, is_used: Array | slice) -> Array:
        changes = np.abs(ordered[1:] - ordered[:-1])[is_used]
        n_pairs = (changes == changes).sum(axis=0)
        return np.where(n_pairs > 3, np.fmax(changes, 0).sum(axis=0), np.inf) / (n_pairs + 1e-9)

    roughness = np.full((len(indices), len(indices)), np.inf)
    for k, x in enumerate(sample):
        order = np.argsort(x, kind="stable")[: np.count_nonzero(x == x)]
        # A source with many ties needs no smoothness: only equal values must agree.
        is_tied = np.diff(x[order]) == 0
        is_used = is_tied if is_tied.sum() > len(order) / 2 else slice(None)
        roughness[:, k] = compute_mean_change(scaled[order], is_used)
    np.fill_diagonal(roughness, np.inf)
    is_smooth = roughness < MAX_ROUGHNESS * compute_mean_change(scaled, slice(None))[:, None]
    for i in np.flatnonzero(is_smooth.any(axis=1)).tolist():
        for k in np.argsort(roughness[i], kind="stable")[:MAX_SOURCES_PER_COLUMN]:
            if is_smooth[i, k]:
                yield indices[i], indices[k]


def fit_column_function(
    table: Array,
    columns: Sequence[Column],
    pair: tuple[int, int],
    names: Mapping[int, str],
    get_domain: DomainSource,
) -> Definition | None:
    """Return column j as a function of column k, if that holds wherever both are observed."""
    j, k = pair
    rows = np.flatnonzero(~np.isnan(table[j] + table[k]))
    rows = rows[np.argsort(table[k, rows], kind="stable")]
    data = _Pair(
        make_column(k), names[k], table[k, rows], table[j, rows], get_domain(k), get_domain(j)
    )
    if len(rows) < MIN_EXPECTED_VIOLATIONS:
        return None
    if is_numeric(columns[j]) and is_numeric(columns[k]) and (curve := _fit_curve(data)):
        expression, text, tolerance = curve
        return Definition(j, expression, f"{names[j]} = {text}", False, *tolerance)
    if steps := _fit_step_function(data, is_number=columns[j].levels is None):
        return Definition(j, steps, f"{names[j]} is a function of {names[k]}")
    return None


def _iter_bases(pair: _Pair) -> Iterator[dict[str, Expression]]:
    name, source = pair.source_name, pair.source
    for basis in BASES:
        yield dict(
            (f"{term}({name})", make_node(term, source))
            if isinstance(term, str)
            else (
                f"{name}**{term}".removesuffix("**1"),
                make_node("power", source, make_constant(term)),
            )
            for term in basis
        )
    # The rate of an exponential and the exponent of a power law are slopes on the log scale.
    rows = np.flatnonzero(pair.target > 0)
    for text, operand in [(name, source), (f"log({name})", make_node("log", source))]:
        x = evaluate(operand, {source.value: pair.x[rows]})
        if len(rows) == len(pair.x) and np.isfinite(x).all():
            slope = next(iter_linear_fits(np.log(pair.target), x[None], [0])).coef[0]
            yield {f"exp({slope:g} * {text})": make_node("exp", make_scaled(operand, slope))}


@np.errstate(all="ignore")  # a basis that is undefined or overflows is skipped
def _fit_curve(pair: _Pair) -> tuple[Expression, str, tuple[float, bool]] | None:
    target, error = pair.target, get_rounding_error(pair.target_domain)
    n_distinct = min(len(np.unique(pair.x)), len(np.unique(target)))
    # Noise changes the direction of the target in most rows; a curve does so rarely.
    signs = np.sign(changes := np.diff(target))[np.abs(changes) > 2.01 * error]
    if n_distinct < 5 or np.count_nonzero(np.diff(signs)) > 2:
        return None
    for basis in _iter_bases(pair):
        terms = np.array([evaluate(term, {pair.source.value: pair.x}) for term in basis.values()])
        sd = terms.std(axis=1)
        if n_distinct < len(terms) + 4 or not (np.isfinite(sd) & (sd > 0)).all():
            continue
        for form in iter_linear_fits(target, terms, list(range(len(terms)))):
            coef = np.array(list(form.coef.values()))
            residuals = target - form.intercept - coef @ terms
            magnitude = np.abs(target).max() + (np.abs(coef) @ np.abs(terms)).max()
            tolerance = find_tolerance(residuals, magnitude, [error])
            if tolerance and tolerance.value < MAX_RELATIVE_TOLERANCE * target.std():
                expression = substitute_columns(
                    form.to_expression(), dict(enumerate(basis.values()))
                )
                return expression, format_linear_form(form, dict(enumerate(basis))), tolerance
    return None


def _fit_step_function(pair: _Pair, is_number: bool) -> Expression | None:
    """Return a lookup table for a source with few values, or else one interval for each level."""
    x, target, values = pair.x, pair.target, pair.source_domain.values
    changes = np.flatnonzero(np.diff(target))
    counts = np.unique(target, return_counts=True)[1]
    n_distinct = 1 + np.count_nonzero(np.diff(x))
    is_lookup = values is not None and len(values) == n_distinct
    is_banded = len(changes) == len(counts) - 1 and not pair.source_domain.is_categorical
    n_free_rows = len(x) - (len(counts) if is_banded else n_distinct)
    expected_violations = n_free_rows * (1 - np.square(counts / len(x)).sum())
    if (x[changes] == x[changes + 1]).any() or expected_violations < MIN_EXPECTED_VIOLATIONS:
        return None
    levels = target[np.append(changes, -1)]
    if is_banded and is_number and (regular := _fit_regular_steps(pair, changes, levels)):
        return regular
    # Interpolation is safe only if the levels repeat, so that they are bands and not a curve.
    if not (is_lookup or is_banded and len(counts) <= min(MAX_BANDS, n_distinct / 2)):
        return None
    if pair.source_domain.values is None and _has_unobserved_range(pair):
        return None
    thresholds = np.array(
        list(map(_select_threshold, x[changes].tolist(), x[changes + 1].tolist(), strict=True))
    )
    return make_step_function(pair.source, thresholds, levels)


def _has_unobserved_range(pair: _Pair) -> bool:
    """Return whether the source extends far beyond the rows in which the target is observed."""
    low, high = pair.source_domain.observed_range
    return bool(np.ptp(pair.x) < 0.1 * (high - low))


def _select_threshold(below: float, above: float) -> float:
    """Return a threshold beside the roundest number between two values, as a person would cut."""
    width = above - below
    for unit in 10.0 ** np.ceil(np.log10(width)) * np.array([1000, 100, 10, 5, 1, 0.5, 0.1]):
        cut = np.rint((below + above) / 2 / unit) * unit
        if below - 1e-6 * width <= cut <= above + 1e-6 * width:
            break
    return float(np.clip(cut, below + 1e-4 * width, above - 1e-4 * width))


def _fit_regular_steps(pair: _Pair, changes: Array, levels: Array) -> Expression | None:
    """Return rounding to equal steps, such as ``10 * floor(age / 10)``, which extrapolates."""
    if len(changes) < MIN_REGULAR_THRESHOLDS:
        return None
    below, above = pair.x[changes], pair.x[changes + 1]
    height = pair.target_domain.step * np.sign(levels[-1] - levels[0])
    if not height or np.ptp(indices := np.rint(pair.target / height)) < MIN_REGULAR_THRESHOLDS:
        return None
    width = np.polyfit(indices[changes + 1], (below + above) / 2, 1, w=1 / (above - below))[0]
    width = simplify_number(float(width), 0.02 * abs(width))
    offsets = pair.x - width * indices
    if not np.ptp(offsets) < width:
        return None
    origin = make_constant(_select_threshold(offsets.max() - width, offsets.min()))
    scaled = make_node("divide", make_node("subtract", pair.source, origin), make_constant(width))
    return make_scaled(make_node("floor", scaled), float(height))


def rank_as_target(pair: tuple[int, int], table: Array, preferred: Collection[int]) -> tuple:
    """Order pairs so that, of two columns that determine each other, the better target is first."""
    j, k = pair
    follows_source = (np.isnan(table[j]) >= np.isnan(table[k])).all()
    return j in preferred, not follows_source, -j
