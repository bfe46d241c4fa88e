"""Parameter kernels: draw one model's parameters given the completed data."""

import math

import numpy as np

from compatimpute.families import Family
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.state import State
from compatimpute.predictors.base import ParameterSampler

MAX_REFIT_INTERVAL = 4
MAX_CONTRACTION = 0.6  # of a parameter's error, per sweep


def compute_refit_interval(missing_fraction: float) -> int:
    """Return the sweeps between refits, each of which contracts an error by `missing_fraction`."""
    interval = math.log(max(missing_fraction, 1e-9), MAX_CONTRACTION)
    return min(max(int(interval), 1), MAX_REFIT_INTERVAL)


class OutcomeParameterKernel:
    """Draw the outcome model's parameters from the rows in which y is observed."""

    def __init__(self, state: State, family: Family) -> None:
        layout = state.layout
        self.posterior = family.create_posterior(
            *state.get_outcome_data(layout.n_missing_y),
            n_changing=layout.n_incomplete_rows - layout.n_missing_y,
            n_informative=layout.n_rows - layout.n_missing_y,
        )
        self.family, self.n_calls = family, 0
        self.refit_interval = compute_refit_interval(layout.get_missing_fraction())

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        is_refit = self.n_calls % self.refit_interval == 0
        if self.n_calls and not state.layout.n_incomplete_rows:
            is_refit = False  # the data are fixed
        draw = self.posterior.draw if is_refit else self.posterior.redraw
        draws.outcome = draw(*state.get_outcome_data(state.layout.n_missing_y), rng)
        if state.spec.shrinkage is not None:
            draws.outcome = draws.outcome._replace(coef=draws.outcome.coef @ state.spec.shrinkage)
        self.n_calls += 1


class PredictorParameterKernel:
    """Draw the parameters of column j's predictor model."""

    def __init__(self, state: State, start: ParameterDraws, j: int) -> None:
        self.j, self.start = j, start.columns.get(j)
        self.sampler: ParameterSampler | None = None

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        if self.sampler is None:
            self.sampler = state.spec.models[self.j].create_sampler(state.completed, self.start)
        draws.columns[self.j] = self.sampler(state.completed, rng)


class LeaderParameterKernel:
    """Draw the parameters of the model of a collinear pair's leader."""

    def __init__(self, state: State, start: ParameterDraws, pair: tuple[int, int]) -> None:
        self.pair, model = pair, state.spec.leader_models[pair]
        self.sampler = model.create_sampler(state.completed, start.leaders.get(pair))

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        draws.leaders[self.pair] = self.sampler(state.completed, rng)


PARAMETER_KERNELS = OutcomeParameterKernel, PredictorParameterKernel, LeaderParameterKernel
