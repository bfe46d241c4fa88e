"""The statistics whose convergence is monitored."""

from collections.abc import Iterable

import numpy as np

from compatimpute._typing import Array
from compatimpute.families import Parameters
from compatimpute.mcmc.draws import OUTCOME, ParameterDraws
from compatimpute.mcmc.kernels.parameters import OutcomeParameterKernel
from compatimpute.mcmc.schedule import get_column_interval
from compatimpute.mcmc.state import State
from compatimpute.mcmc.sweep import Kernel
from compatimpute.mixed.covariance_sampling import get_standard_deviations
from compatimpute.predictors.continuous import ContinuousModel

MAX_ROWS = 5000  # for the standard errors of the moments


class Monitor:
    """Posterior draws of incomplete columns' moments and error SDs, and of outcome parameters.

    Draws are used because a drift that is small relative to the posterior is negligible.
    """

    def __init__(self, state: State, kernels: Iterable[Kernel]) -> None:
        spec, n_rows = state.spec, state.layout.n_rows
        means = [(j, 0, index) for j in state.layout.missing_rows for index in spec.own_indices[j]]
        squares = [(j, index, index) for j, _, index in means if not spec.columns[j].is_factor]
        self.columns, self._first, self._second = np.array(means + squares, int).reshape(-1, 3).T
        sample = state.matrix[:, 0, :: 1 + n_rows // MAX_ROWS]
        self._sd = (sample[self._first] * sample[self._second]).std(axis=1) / np.sqrt(n_rows)
        effects = spec.clusters.effect_columns if spec.clusters else {}
        self._effect_columns = [j for j in state.layout.missing_rows if j in effects]
        # A nearly collinear column's error variance is the last parameter to converge.
        self._normal_columns = [
            j
            for j in state.layout.missing_rows
            if isinstance(spec.models[j], ContinuousModel)
            and not (spec.models[j].is_iterative or j in spec.direct_columns or spec.clusters)
            and get_column_interval(spec, j) == 1
            and j not in spec.constraints.definitions
        ]
        self.columns = np.array([*self.columns, *self._normal_columns, *self._effect_columns], int)
        posteriors = (k.posterior for k in kernels if isinstance(k, OutcomeParameterKernel))
        self._posterior = next(posteriors, None)

    def sample_statistics(
        self, state: State, draws: ParameterDraws, rng: np.random.Generator
    ) -> Array:
        """Return the (chains, quantities) statistics; `columns` labels the leading ones."""
        moments = state.moments[:, self._first, self._second] / state.layout.n_rows
        parts = [moments + self._sd * rng.standard_normal(moments.shape)]
        parts += [np.log(draws.columns[j].sd) for j in self._normal_columns]
        for j in self._effect_columns:  # the SD between clusters
            parts.append(np.sqrt(np.linalg.trace(draws.covariances[j]))[:, None])
        if state.outcome and draws.outcome and OUTCOME in draws.covariances:
            sd, (coef, nuisance) = (
                get_standard_deviations(draws.covariances[OUTCOME]),
                draws.outcome,
            )
            parameters = Parameters(coef[..., : -sd.shape[1]], nuisance)
            parts += [state.outcome.family.get_monitored_parameters(parameters), sd]
        if state.outcome and draws.outcome and self._posterior is not None:
            parameters = self._posterior.draw_independent(draws.outcome, rng)
            parts.append(state.outcome.family.get_monitored_parameters(parameters))
        return np.concatenate(parts, axis=1)
