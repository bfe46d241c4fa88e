"""Stored parameter draws after `fit`, and the imputation of new rows from them without MCMC."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import ConstraintSet, UniformSource, complete_rows
from compatimpute.data import Response
from compatimpute.estimation import compute_linear_predictor
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.gaussian_approximation import GaussianApproximation
from compatimpute.mcmc.likelihood import CellLikelihood, build_outcome_likelihood
from compatimpute.predictors import ColumnSpec, Distribution, Draw, RowSubset
from compatimpute.selection import ImputationSpec, OutcomeModel

MAX_CHUNK_ROWS = 20_000
CHUNK_ENTRIES = 20_000_000


def _check_finite(values: Array, j: int) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            f"The imputed values of the column at index {j} overflow, because other values in "
            "their rows are far outside the range that fit saw. Check X for sentinel values."
        )
    return values


def _get_shared_uniforms(uniforms: Array, j: int, n_cells: int) -> Array:
    return uniforms[j, :, None]


@dataclass(frozen=True)
class FittedModel:
    """Posterior draws of every model's parameters. It stores no training rows.

    Other layers use the methods, not `spec` or `draws`. Tables are (columns, rows).
    """

    spec: ImputationSpec
    draws: ParameterDraws
    approximation: GaussianApproximation
    n_burn_in: int  # the sweeps under `spec` before the first imputation
    n_sweeps: int  # those, and the sweeps of initialisation and model selection

    @property
    def outcome(self) -> OutcomeModel | None:
        return self.spec.outcome

    @property
    def cluster_column(self) -> int | None:
        """The index of the grouping column, if there is one."""
        return self.spec.clusters.column if self.spec.clusters else None

    def is_cluster_level(self, j: int) -> bool:
        """Return whether column j is constant within clusters."""
        return self.spec.clusters is not None and j in self.spec.clusters.cluster_level_columns

    @property
    def is_calibratable(self) -> bool:
        return bool(self.spec.calibratable_columns)

    @property
    def rejected_columns(self) -> list[int]:
        """The columns that show lack of fit, less the downstream ones, whose models omit y."""
        rejected = (j for j, c in self.spec.calibrations.items() if c.is_rejected)
        return [j for j in rejected if j not in self.spec.downstream_columns]

    def get_column_spec(self, j: int) -> ColumnSpec:
        return self.spec.columns[j]

    @property
    def constraints(self) -> ConstraintSet:
        return self.spec.constraints

    def get_predictor_kind(self, j: int) -> str:
        """Return the kind of column j's model after selection."""
        return self.spec.models[j].kind

    def get_collinear_columns(self, j: int) -> list[int]:
        return [sum(pair) - j for pair in self.spec.collinear_pairs if j in pair]

    def get_regressor_indices(self, j: int) -> Array:
        """Return the indices, in the regressor matrix, of the terms of column j's model."""
        return self.spec.models[j].regressor_indices

    def get_own_indices(self, j: int) -> Array:
        """Return the indices, in the regressor matrix, of the terms that encode column j."""
        return self.spec.own_indices[j]

    def build_regressor_matrix(self, completed: Array) -> Array:
        """Return the (regressors, ...) matrix of (columns, ...) values."""
        return self.spec.regressors.build_matrix(completed, completed.shape[1:])

    def get_predictor_distribution(self, j: int, completed: Array) -> Distribution:
        """Return column j's distribution given the others, in each row of a completed table."""
        return self.get_distribution_given_regressors(j, self.build_regressor_matrix(completed))

    def get_distribution_given_regressors(self, j: int, matrix: Array) -> Distribution:
        """Return column j's distribution in each row of a regressor matrix."""
        matrix = matrix.reshape(len(matrix), 1, -1)
        rows = RowSubset(matrix, np.arange(matrix.shape[-1]))
        return self.spec.models[j].get_distribution(self._mean_draws[j], rows)

    def get_outcome_likelihood(
        self, j: int, completed: Array, y: Response
    ) -> CellLikelihood | None:
        """Return the outcome's likelihood in column j for each row, at point estimates."""
        if self.outcome is None or self.draws.outcome is None:
            return None
        parameters = self.outcome.family.summarise_draws(self.draws.outcome)
        design = self.outcome.design.compute_matrix(completed[:, None])
        values, rows = (
            dict(enumerate(completed[:, None])),
            RowSubset(design, np.arange(y.row_count)),
        )
        return build_outcome_likelihood(
            self.outcome, parameters, j, values, y.add_chain_axis(), rows
        )

    def compute_outcome_log_probabilities(self, completed: Array, n_levels: int) -> Array:
        """Return a categorical outcome's (levels, rows) log-probabilities, at point estimates."""
        assert self.outcome is not None and self.draws.outcome is not None  # callers check
        coef, nuisance = self.outcome.family.summarise_draws(self.draws.outcome)
        eta = compute_linear_predictor(coef, self.outcome.design.compute_matrix(completed[:, None]))
        return self.outcome.family.compute_log_probabilities(eta, nuisance, n_levels)[:, 0]

    def predict_missing(self, table: Array) -> Array:
        """Complete a table with means or modes given each row's observed values."""
        table = self._complete_constrained(table, None)
        completed = table.copy()
        for rows in self._split_incomplete_rows(table):
            chunk = table.take(rows, axis=1)
            for j, cells, distribution in self._condition_on_observed(chunk, np.isnan(chunk)):
                completed[j, rows[cells]] = _check_finite(distribution.predict_values(), j)
        return completed

    def sample_sequentially(self, table: Array, get_uniforms: UniformSource) -> Array:
        """Draw each row's missing values from left to right, each given the last. Not rounded."""
        completed = self._complete_constrained(table, get_uniforms).copy()
        while chunks := self._split_incomplete_rows(completed):
            for rows in chunks:
                chunk = completed.take(rows, axis=1)
                is_first = np.isnan(chunk).argmax(axis=0) == np.arange(len(chunk))[:, None]
                for j, cells, distribution in self._condition_on_observed(chunk, is_first):
                    uniforms = get_uniforms(j, len(cells))
                    completed[j, rows[cells]] = _check_finite(
                        distribution.compute_quantiles(uniforms), j
                    )
        return completed

    def sample_stratified(
        self, table: Array, n_draws: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield rounded completions from a Latin hypercube sample that all rows share."""
        strata = rng.permuted(np.tile(np.arange(n_draws), (len(table), 3, 1)), axis=-1)
        missing_mask = np.isnan(table)
        missing_mask[list(self.spec.constraints.domains)] = False  # already rounded
        for uniforms in np.moveaxis((strata + rng.random(strata.shape)) / n_draws, -1, 0):
            completed = self.sample_sequentially(table, partial(_get_shared_uniforms, uniforms))
            for x, missing, column in zip(completed, missing_mask, self.spec.columns, strict=True):
                x[missing] = column.round_values(x[missing])
            yield completed

    @cached_property
    def _mean_draws(self) -> dict[int, Draw]:
        return {j: self.spec.models[j].average_draws(d) for j, d in self.draws.columns.items()}

    @cached_property
    def _dependencies(self) -> Array:
        return self.spec.regressors.dependencies.astype(np.float32)

    def _complete_constrained(self, table: Array, get_uniforms: UniformSource | None) -> Array:
        def get_distribution(j: int, rows: Array) -> Distribution:
            requested = np.zeros(rows.shape, dtype=bool)
            requested[j] = True
            return next(self._condition_on_observed(rows, requested))[2]

        spec = self.spec
        return complete_rows(spec.constraints, spec.columns, table, get_distribution, get_uniforms)

    def _split_incomplete_rows(self, table: Array) -> list[Array]:
        missing_mask = np.isnan(table)
        rows = np.flatnonzero(missing_mask.any(axis=0))
        # Each row may need a covariance matrix of its missing regressors.
        max_missing = missing_mask.sum(axis=0).max() * self._dependencies.sum(axis=0).max()
        width = max(min(int(max_missing), len(self._dependencies)), 1)
        size = int(np.clip(CHUNK_ENTRIES // width**2, 100, MAX_CHUNK_ROWS))
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _condition_on_observed(
        self, table: Array, requested: Array
    ) -> Iterator[tuple[int, Array, Distribution]]:
        """Yield each column, its requested rows, and their distribution given observed values."""
        missing = self._dependencies @ np.isnan(table).astype(np.float32) > 0
        matrix = self.build_regressor_matrix(table)
        conditional = self.approximation.condition_on_observed(matrix, missing)
        for j in np.flatnonzero(requested.any(axis=1)).tolist():
            cells, model = np.flatnonzero(requested[j]), self.spec.models[j]
            rows = RowSubset(conditional.matrix[:, None], cells)
            extra_variance = partial(conditional.compute_variance, rows=cells)
            yield j, cells, model.get_distribution(self._mean_draws[j], rows, extra_variance)
