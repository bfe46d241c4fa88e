"""Find pairs of nearly collinear columns, such as weight and BMI given height."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from compatimpute._typing import Array
from compatimpute.selection.spec import ImputationSpec, Pair

COLLINEAR_RESIDUAL_VARIANCE = 0.1  # as a proportion of the column's variance
MIN_CORRELATION = np.sqrt(1 - COLLINEAR_RESIDUAL_VARIANCE)
MIN_ROWS_PER_REGRESSOR = 3  # with fewer, large partial correlations occur by chance


def add_collinear_pairs(
    spec: ImputationSpec, moments: Array, missing_mask: Array
) -> ImputationSpec:
    """Return `spec` with the pairs to draw jointly; the column with more values is the leader."""
    unused = spec.passive_columns - spec.downstream_columns
    indices = [i[:0] if j in unused else i for j, i in enumerate(spec.own_indices)]
    pairs, missing_mask = dict(spec.collinear_pairs), missing_mask.copy()
    missing_mask[list(spec.constraints.domains)] = False  # the pair kernel ignores the rules
    for pair in find_collinear_pairs(moments, indices, missing_mask):
        j, k = sorted(pair, key=lambda j: -spec.columns[j].n_values)
        block = np.append(spec.get_regressor_indices(j, excluded_column=k), indices[j][0])
        pairs[j, k] = _compute_precision(moments, block)[-1, -1] ** -0.5
    return replace(spec, collinear_pairs=frozendict(pairs))


def find_collinear_pairs(
    moments: Array, indices: Sequence[Array], missing_mask: Array
) -> list[Pair]:
    """Return a spanning tree of each collinear group, weighted by shared missing rows.

    `indices` gives each column's regressors in `moments`; `missing_mask` is (columns, rows).
    """
    columns = [j for j in np.flatnonzero(missing_mask.any(axis=1)).tolist() if len(indices[j])]
    used = np.concatenate([[0], *indices]).astype(int)
    if len(columns) < 2 or moments[0, 0] < MIN_ROWS_PER_REGRESSOR * len(used):
        return []
    # Whitened column by column, each block's singular values are canonical partial correlations.
    precision = _compute_precision(moments, used)
    ends = np.cumsum([len(indices[j]) for j in columns])
    spans = [slice(end - len(indices[j]), end) for j, end in zip(columns, ends, strict=True)]
    whitener = np.zeros((ends[-1], len(used)))
    for j, span in zip(columns, spans, strict=True):
        own = np.searchsorted(used, indices[j])
        whitener[span, own] = np.linalg.inv(np.linalg.cholesky(precision[np.ix_(own, own)]))
    partial, starts = whitener @ precision @ whitener.T, [span.start for span in spans]
    upper_bound = np.sqrt(np.add.reduceat(np.add.reduceat(partial**2, starts), starts, axis=1))
    n_shared = np.zeros_like(upper_bound)
    for a, b in np.argwhere(np.triu(upper_bound > MIN_CORRELATION, 1)):
        if np.linalg.norm(partial[spans[a], spans[b]], 2) > MIN_CORRELATION:
            n_shared[a, b] = np.count_nonzero(missing_mask[columns[a]] & missing_mask[columns[b]])
    if not n_shared.any():
        return []
    edges = np.transpose(minimum_spanning_tree(-n_shared).nonzero())
    return [(columns[a], columns[b]) for a, b in edges]


def _compute_precision(moments: Array, indices: Array) -> Array:
    """Invert the mean cross-products of standardised regressors, which may be singular."""
    block = moments[np.ix_(indices, indices)] / moments[0, 0]
    return np.linalg.inv(block + 1e-9 * np.eye(len(indices)))
