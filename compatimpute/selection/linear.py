"""Build the initial specification, in which every predictor model is linear."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.linalg.lapack import dpstrf

from compatimpute._typing import Array
from compatimpute.constraints import ConstraintSet
from compatimpute.predictors import ColumnSpec
from compatimpute.predictors.regressors import (
    Encoder,
    Feature,
    IndicatorEncoder,
    NumericEncoder,
    Regressors,
)
from compatimpute.selection.disjoint_columns import find_disjoint_pairs
from compatimpute.selection.limits import compute_regressor_bounds
from compatimpute.selection.spec import ImputationSpec, ModelExtensions, OutcomeModel


def build_linear_spec(
    columns: Sequence[ColumnSpec],
    table: Array,
    outcome: OutcomeModel | None = None,
    passive_columns: Collection[int] = (),
    moderators: Collection[int] = (),
    constraints: ConstraintSet | None = None,
    downstream_columns: Collection[int] = (),
    unmoderated: Collection[int] = (),
) -> ImputationSpec:
    """Regress each column of a (columns, rows) table on the other active columns.

    `moderators` also interact with every other column but the `unmoderated`. A column that the user
    specifies as normal is regressed on untransformed columns.
    `downstream_columns` are passive too, but are regressors
    of each other and of the complete columns, whose models only new rows use.
    """
    constraints = constraints or ConstraintSet()
    passive_columns = constraints.find_passive_columns(table).union(
        passive_columns, downstream_columns
    )
    encoders = [_create_encoders(j, column, table[j]) for j, column in enumerate(columns)]
    own_features = [[Feature((encoder,)) for encoder in own] for own in encoders]
    active = [encoder for encoder in chain(*encoders) if encoder.column not in passive_columns]
    products = [
        Feature((first, second))
        for first in active
        if first.column in moderators
        for second in active
        if second.column not in moderators and second.column not in unmoderated
    ]
    is_normal = [column.kind == "normal" and column.is_user_specified for column in columns]
    terms = {False: [Feature((encoder,)) for encoder in active] + products}
    if any(is_normal):
        terms[True] = [Feature((_remove_transform(e, columns),)) for e in active] + products
    regressors = Regressors(len(columns)).add_features(chain(*own_features, *terms.values()))
    indices = {key: regressors.get_indices(features) for key, features in terms.items()}
    spec = ImputationSpec(
        columns=tuple(columns),
        own_indices=tuple(map(regressors.get_indices, own_features)),
        linear_indices=tuple(
            np.append(0, indices[key][~regressors.dependencies[indices[key], j]])
            for j, key in enumerate(is_normal)
        ),
        extensions=tuple(ModelExtensions(is_mixture=c.kind == "flexible") for c in columns),
        regressors=regressors,
        outcome=outcome,
        passive_columns=frozenset(passive_columns),
        constraints=constraints,
        downstream_columns=frozenset(downstream_columns),
        disjoint_pairs=tuple(find_disjoint_pairs(table)),
    )
    linear_indices = list(spec.linear_indices)
    for j in range(len(columns) if downstream_columns else 0):
        if j in downstream_columns or not np.isnan(table[j]).any():
            added = [spec.own_indices[k] for k in sorted(downstream_columns) if k != j]
            linear_indices[j] = np.concatenate([linear_indices[j], *added])
    for j in set(chain(*spec.disjoint_pairs, constraints.domains)):
        is_excluded = regressors.dependencies[:, spec.exclusion_mask[j]].any(axis=1)
        linear_indices[j] = linear_indices[j][~is_excluded[linear_indices[j]]]
    return replace(spec, linear_indices=tuple(linear_indices))


def drop_unidentified_regressors(
    spec: ImputationSpec, matrix: Array, missing_mask: Array
) -> ImputationSpec:
    """Drop the regressors that are linearly dependent in the rows where a column is observed.

    Their coefficients would follow a random walk, as for a level in which the column is always
    missing. `matrix` is one chain's (regressors, rows) matrix.
    """
    total, linear_indices = matrix @ matrix.T, list(spec.linear_indices)
    for j, indices in enumerate(spec.linear_indices):
        missing = matrix.compress(missing_mask[j], axis=1)
        n_observed = matrix.shape[1] - missing.shape[1]
        if len(indices) == 1 or n_observed <= 2 * len(indices):
            continue  # the prior identifies them
        gram = (total - missing @ missing.T)[np.ix_(indices, indices)] / n_observed
        covariance = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:])
        _, order, rank, _ = dpstrf(covariance, tol=1e-9)
        kept = np.sort(order[: rank if covariance.max() >= 1e-9 else 0])
        linear_indices[j] = indices[np.insert(kept, 0, 0)]
    return replace(spec, linear_indices=tuple(linear_indices))


def _create_encoders(j: int, column: ColumnSpec, x: Array) -> list[Encoder]:
    """Return the encoders that represent column j in other columns' models."""

    observed_count = np.count_nonzero(~np.isnan(x))

    def create_indicator(value: float) -> IndicatorEncoder:
        return IndicatorEncoder(j, float(value), np.count_nonzero(x == value) / observed_count)

    if column.is_constant:
        return []
    if column.is_factor and column.values is not None:
        return [create_indicator(value) for value in column.values[1:]]
    # Clipping keeps the regressor finite in new rows, as for a zero in a log-transformed column.
    point_mass = column.point_mass
    numeric = NumericEncoder(j, column.transform, compute_regressor_bounds(column), point_mass)
    return [numeric] if point_mass is None else [numeric, create_indicator(point_mass)]


def _remove_transform(encoder: Encoder, columns: Sequence[ColumnSpec]) -> Encoder:
    if not isinstance(encoder, NumericEncoder) or encoder.transform.name == "identity":
        return encoder
    return NumericEncoder(encoder.column, columns[encoder.column].standardizer)
