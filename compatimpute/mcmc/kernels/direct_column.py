"""The kernel of a mostly missing or skipped column that enters the outcome model additively.

Data augmentation contracts an error only by the missing fraction per sweep, since the parameters
are fitted to the previous imputations. Here they are fitted to the observed rows, so successive
draws are nearly independent. The outcome enters through its score r at the linear predictor
without the column: to first order in the slope b, the likelihood multiplies the column's density
by exp(b * x * r), which makes r a regressor. For a normal column and outcome, that is exact.
"""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation import compute_cross_products, compute_linear_predictor
from compatimpute.families import Parameters
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.kernels.parameters import MAX_REFIT_INTERVAL
from compatimpute.mcmc.likelihood import mask_coefficients
from compatimpute.mcmc.state import State
from compatimpute.predictors import CompletedData, RowSubset
from compatimpute.predictors.base import ParameterSampler
from compatimpute.selection import OutcomeModel

N_INITIAL_REFITS = 3


@dataclass(frozen=True)
class _RowsWithScores(RowSubset):
    """Rows of a matrix whose last terms are their `scores`. Stacking them would copy both."""

    scores: Array

    def compute_linear_predictor(self, coef: Array, terms: Array | slice = slice(None)) -> Array:
        own, last = np.split(coef, [-len(self.scores)], axis=-1)
        indices = np.arange(len(self.matrix) + len(self.scores))[terms][: own.shape[-1]]
        eta = super().compute_linear_predictor(own, indices)
        return eta + compute_linear_predictor(last, self.scores)


class DirectColumnKernel:
    """Regress column j on its regressors and the outcome's scores, and draw its missing cells."""

    def __init__(self, state: State, outcome: OutcomeModel, j: int) -> None:
        layout, spec = state.layout, state.spec
        self.j, self.outcome = j, outcome
        self.rows = layout.find_observed_rows(j)
        # The scores follow the regressors that the model uses.
        self.n_regressors = int(max(*spec.linear_indices[j], *spec.own_indices[j])) + 1
        self.score_indices = self.n_regressors + np.arange(outcome.family.n_predictors)
        self.model = spec.build_direct_model(j, self.score_indices)
        self.sampler: ParameterSampler | None = None
        self.observed: CompletedData
        self.n_calls, self.score_weight = 0, 1.0

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        assert draws.outcome is not None  # its kernel runs first
        j, n_chains = self.j, state.layout.n_chains
        if self.model.column_spec is not state.spec.columns[j]:  # its support has been truncated
            self.model = state.spec.build_direct_model(j, self.score_indices)
        scores = self._compute_scores(state, draws.outcome)
        # The observed rows change only through the other columns' imputed values.
        if self.n_calls < N_INITIAL_REFITS or self.n_calls % MAX_REFIT_INTERVAL == 0:
            self.observed = self._collect_observed_rows(state, scores)
            if state.spec.is_for_prediction:
                self.score_weight = self._estimate_score_weight(state)
        self.n_calls += 1
        self.sampler = self.sampler or self.model.create_sampler(self.observed)
        draw = self.sampler(self.observed, rng)
        for batch in state.layout.batches[j]:
            if batch.has_y:
                rows = batch.select_rows(state.matrix[: self.n_regressors])
                own_scores = scores.take(batch.rows - state.layout.n_missing_y, axis=2)
                stacked = _RowsWithScores(rows.matrix, rows.indices, self.score_weight * own_scores)
                distribution = self.model.get_distribution(draw, stacked)
            else:
                rows = batch.select_rows(state.matrix)
                distribution = state.spec.models[j].get_distribution(draws.columns[j], rows)
            x = distribution.sample(rng).reshape(n_chains, -1)
            state.write_values(j, batch, state.read_values(j, batch) | {j: x})

    def _compute_scores(self, state: State, parameters: Parameters) -> Array:
        """Return the standardised (predictors, chains, rows with y) scores."""
        family, (design, y) = self.outcome.family, state.get_outcome_data(state.layout.n_missing_y)
        eta = compute_linear_predictor(mask_coefficients(self.outcome, parameters, self.j), design)
        terms = family.compute_row_statistics(y, parameters.nuisance)
        directions = np.eye(len(eta))[..., None, None]
        scores = np.array(
            [family.compute_directional_derivatives(eta, d, terms)[0] for d in directions]
        )
        return scores / np.maximum(scores.std(axis=2, keepdims=True), np.finfo(float).tiny)

    def _estimate_score_weight(self, state: State) -> float:
        """Return the factor 1 - 2 / F for the column's dependence on the outcome, or 0.

        Few rows estimate it, and their noise would be copied into all the others.
        """
        own, others = state.spec.own_indices[self.j], state.spec.linear_indices[self.j]
        indices = np.concatenate([others, own, self.score_indices])
        moments = self.observed.moments[0][np.ix_(indices, indices)]
        # Each row of the factor has the sums of squares that the earlier terms explain in turn.
        factor = np.linalg.cholesky(moments + np.eye(len(indices)))
        squares = np.square(factor[-len(self.score_indices) :, len(others) :]).sum(axis=0)
        explained, residual = squares[: len(own)].sum(), squares[len(own) :].sum()
        df = len(self.rows) - len(others) - len(own)
        if df <= 0 or not explained:
            return 0.0
        return max(1 - 2 * (residual / df) / (explained / len(own)), 0.0)

    def _collect_observed_rows(self, state: State, scores: Array) -> CompletedData:
        rows = self.rows
        matrix = np.empty((self.n_regressors + len(scores), scores.shape[1], len(rows)))
        head, tail = np.split(matrix, [self.n_regressors])
        state.matrix[: self.n_regressors].take(rows, axis=2, out=head, mode="clip")
        scores.take(rows - state.layout.n_missing_y, axis=2, out=tail, mode="clip")
        values, moments = state.values[self.j].take(rows, axis=1), compute_cross_products(matrix)
        return CompletedData({self.j: values}, matrix, moments, len(rows), state.layout.n_chains)
