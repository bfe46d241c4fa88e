"""Forward selection of one predictor model's nonlinear terms, scale terms and mixture errors."""

from dataclasses import replace
from functools import reduce

import numpy as np

from compatimpute._typing import Array
from compatimpute.predictors.regressors import Encoder, Feature, NumericEncoder
from compatimpute.selection.collinearity import COLLINEAR_RESIDUAL_VARIANCE
from compatimpute.selection.residuals import compute_non_normality, estimate_robust_sd, project_onto
from compatimpute.selection.spec import ImputationSpec, ModelExtensions

ROWS_PER_TERM = 12
MIN_MIXTURE_ROWS = 30
NON_NORMALITY_CRITICAL_VALUE = 6.5  # divided by the row count; a significance level near 0.005
N_SCREENED_PAIRS = 8
N_SCREENED_COLUMNS = 5
# Smaller effects are ignored, even where they are significant.
MIN_PARTIAL_R2 = 0.002
MIN_NON_NORMALITY = 0.002
MIN_R2_GAIN_IF_COLLINEAR = 0.02
# Missingness that depends on the outcome can remove this much of a tail; terms extrapolate there.
MAX_TAIL_PROPORTION = 0.08


class CandidateTerms:
    """The terms that can be added to predictor models, evaluated on one completed table.

    They are constant beyond the observed range, and over a large range in which the modelled column
    is always missing. Only imputed values would determine them there, and the chains would drift.
    """

    def __init__(self, spec: ImputationSpec, table: Array, missing_mask: Array) -> None:
        self.table, self.missing_mask, self.column_specs = table, missing_mask, spec.columns
        self.exclusion_mask = spec.exclusion_mask
        active, _ = spec.split_active_passive(range(len(table)))
        features = [spec.regressors.features[i - 1] for j in active for i in spec.own_indices[j]]
        self.encoders = [
            replace(e, bounds=spec.columns[e.column].observed_range)
            if isinstance(e, NumericEncoder)
            else e
            for feature in features
            for e in feature.encoders
        ]
        shape = len(self.encoders), table.shape[1]
        self.matrix = np.array([e(table[e.column]) for e in self.encoders]).reshape(shape)
        self.columns = np.array([e.column for e in self.encoders], dtype=int)
        self.is_numeric = np.array([isinstance(e, NumericEncoder) for e in self.encoders], bool)

    def screen_terms(
        self, j: int, target: Array, residual: Array, rows: Array | slice, for_scale: bool
    ) -> tuple[list[tuple[Encoder, ...]], Array]:
        """Return the products of other columns that are worth testing, and their values."""
        usable = np.flatnonzero(~self.exclusion_mask[j, self.columns])
        matrix = self.matrix[usable]
        matrix = matrix[:, rows].clip(*_find_covered_range(matrix, ~self.missing_mask[j]))
        squares = matrix * matrix
        strength = np.abs(matrix @ (target - target.mean())) / np.sqrt(squares.sum(axis=1) + 1e-9)
        ranked = np.argsort(-strength, kind="stable")
        numeric = ranked[self.is_numeric[usable][ranked]][:N_SCREENED_COLUMNS].tolist()
        if for_scale:
            curved = np.abs(squares @ residual) / np.sqrt((squares * squares).sum(axis=1) + 1e-9)
            best = np.argsort(-curved * self.is_numeric[usable], kind="stable")[:2].tolist()
            strongest = ranked[:N_SCREENED_COLUMNS].tolist()
            products = [(a,) for a in strongest] + [(a, a) for a in {*numeric, *best}]
        else:
            products = [(a,) * power for a in numeric for power in (2, 3)]
            products += self._screen_pairs(usable, matrix, squares, residual)
        products = list(dict.fromkeys(products))
        used = {a for product in products for a in product}
        encoders = {a: self._limit_encoder(self.encoders[usable[a]], j) for a in used}
        terms = [tuple(encoders[a] for a in product) for product in products]
        values = [reduce(np.multiply, (matrix[a] for a in product)) for product in products]
        for encoder in [] if for_scale else self._create_untransformed_encoders(usable[numeric]):
            encoder = self._limit_encoder(encoder, j)
            terms.append((encoder,))
            values.append(encoder(self.table[encoder.column][rows]))
        return terms, np.reshape(values, (len(terms), len(target)))

    def create_squares(self, j: int) -> list[Feature]:
        indices = np.flatnonzero(self.is_numeric & (~self.exclusion_mask[j, self.columns]))
        return [_create_feature((self.encoders[a],) * 2, self.matrix[a] ** 2) for a in indices]

    def _limit_encoder(self, encoder: Encoder, j: int) -> Encoder:
        if not isinstance(encoder, NumericEncoder):
            return encoder
        x = self.table[encoder.column]
        is_continuous = x != encoder.point_mass
        is_observed = ~self.missing_mask[j][is_continuous]
        if not is_observed.any():
            return encoder
        bounds = np.ravel(_find_covered_range(x[is_continuous], is_observed))
        return replace(encoder, bounds=tuple(bounds.clip(*encoder.bounds)))

    def _screen_pairs(
        self, usable: Array, matrix: Array, squares: Array, residual: Array
    ) -> list[tuple[int, ...]]:
        norms = squares.sum(axis=1) + 1e-9
        score = np.triu(np.square((matrix * residual) @ matrix.T) / np.outer(norms, norms))
        columns, is_numeric = self.columns[usable], self.is_numeric[usable]
        score[(columns[:, None] == columns) & ~np.outer(is_numeric, is_numeric)] = 0
        best = np.argsort(-score, axis=None, kind="stable")[:N_SCREENED_PAIRS]
        return [divmod(int(flat), len(usable)) for flat in best if score.flat[flat] > 0]

    def _create_untransformed_encoders(self, indices: Array) -> list[Encoder]:
        columns = {int(k): self.column_specs[k] for k in self.columns[indices]}
        return [
            NumericEncoder(k, column.standardizer, column.observed_range)
            for k, column in columns.items()
            if column.transform.name != "identity"
        ]


def _find_covered_range(values: Array, is_observed: Array) -> tuple[Array, Array]:
    """Return the range of (..., rows) values in the observed rows, unless few rows exceed it."""
    observed = values.compress(is_observed, axis=-1)
    low, high = observed.min(axis=-1, keepdims=True), observed.max(axis=-1, keepdims=True)
    below, above = (mask.mean(axis=-1, keepdims=True) for mask in (values < low, values > high))
    return (
        np.where(below > MAX_TAIL_PROPORTION, low, -np.inf),
        np.where(above > MAX_TAIL_PROPORTION, high, np.inf),
    )


def add_requested_squares(
    spec: ImputationSpec, j: int, candidates: CandidateTerms
) -> ModelExtensions:
    """Add all squared terms to a column of kind "flexible", if it has enough observed values."""
    extensions, column = spec.extensions[j], spec.columns[j]
    if column.kind != "flexible" or extensions.nonlinear_terms:
        return extensions
    squares = candidates.create_squares(j)
    if (len(spec.linear_indices[j]) + len(squares)) * ROWS_PER_TERM > column.n_observed:
        return extensions
    return replace(extensions, nonlinear_terms=tuple(squares))


def select_extensions(
    current: ModelExtensions,
    j: int,
    target: Array,
    base: Array,
    candidates: CandidateTerms,
    row_mask: Array,
) -> ModelExtensions:
    """Return the extensions that column j requires in `row_mask`, given its regressors `base`."""
    column, table = candidates.column_specs[j], candidates.table
    if column.point_mass is not None:
        row_mask = row_mask & (table[j] != column.point_mass)
    rows = slice(None) if row_mask.all() else np.flatnonzero(row_mask)
    target, base = target[rows], base[:, rows]
    if len(target) < 4:
        return current
    n_observed = column.n_observed * len(target) // table.shape[1]
    max_terms = min(n_observed, len(target)) // ROWS_PER_TERM - len(base) - len(current.scale_terms)
    added, residual = _select_terms(
        candidates, j, target, base, rows, max_terms * column.is_adaptive
    )
    current = replace(current, nonlinear_terms=(*current.nonlinear_terms, *added))
    if column.is_discrete:
        return current

    ordered = np.sort(residual)
    current = replace(current, error_scale=estimate_robust_sd(ordered))
    if not column.is_adaptive or n_observed < MIN_MIXTURE_ROWS + len(base) or ordered.std() < 1e-3:
        return current
    if not (column.allows_mixture or current.is_mixture):
        return current
    scale_base = np.array([base[0], *(term(table)[rows] for term in current.scale_terms)])
    max_terms = 0 if _is_collinear(residual, target) else max_terms - len(added)
    added, _ = _select_terms(
        candidates, j, np.sqrt(np.abs(residual)), scale_base, rows, max_terms, for_scale=True
    )
    statistic = compute_non_normality(ordered, column.support.step / column.standardizer.sd)
    is_non_normal = statistic > max(NON_NORMALITY_CRITICAL_VALUE / len(ordered), MIN_NON_NORMALITY)
    is_mixture = current.is_mixture or bool(added or is_non_normal)
    return replace(current, scale_terms=(*current.scale_terms, *added), is_mixture=is_mixture)


def _select_terms(
    candidates: CandidateTerms,
    j: int,
    target: Array,
    base: Array,
    rows: Array | slice,
    max_terms: int,
    for_scale: bool = False,
) -> tuple[list[Feature], Array]:
    """Return the terms that forward selection adds to `base`, and the final residuals."""
    residual = target - project_onto(base, target)
    if max_terms < 1 or residual @ residual < 1e-9 * (target @ target):
        return [], residual
    terms, values = candidates.screen_terms(j, target, residual, rows, for_scale)
    # Approximately the largest chi-square among all candidates under the null hypothesis.
    critical_value = 9 + (2 if for_scale else 3.5) * np.log(max(len(candidates.encoders), 2))
    min_partial_r2 = max(critical_value / max(len(target) - len(base), 1), MIN_PARTIAL_R2)
    min_gain = MIN_R2_GAIN_IF_COLLINEAR * len(target) * target.var()
    min_gain *= _is_collinear(residual, target)
    orthogonal = values - project_onto(base, values)
    selected: list[Feature] = []
    while terms and len(selected) < max_terms:
        norms = np.einsum("ij,ij->i", orthogonal, orthogonal) + 1e-6 * len(target)
        gains = np.square(orthogonal @ residual) / norms
        best = int(gains.argmax())
        if gains[best] <= max(min_partial_r2 * (residual @ residual), min_gain):
            break
        selected.append(_create_feature(terms[best], values[best]))
        unit = orthogonal[best] / np.sqrt(norms[best])
        residual = residual - unit * (unit @ residual)
        orthogonal = orthogonal - np.outer(orthogonal @ unit, unit)
    return selected, residual


def _is_collinear(residual: Array, target: Array) -> bool:
    """Return whether the other columns nearly determine this one.

    Small incompatibilities between the models of collinear columns make their chains drift.
    Homoscedastic linear models are mutually compatible, so they are preferred.
    """
    return bool(residual @ residual < COLLINEAR_RESIDUAL_VARIANCE * len(target) * target.var())


def _create_feature(encoders: tuple[Encoder, ...], values: Array) -> Feature:
    return Feature(encoders, float(values.mean()), float(values.std()) or 1.0)
