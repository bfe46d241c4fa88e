"""States of the converged chains that can become imputations, and a balanced choice among them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from compatimpute._typing import Array
from compatimpute.estimation import compute_cross_products, compute_linear_predictor
from compatimpute.families import Parameters
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.kernels.parameters import MAX_REFIT_INTERVAL
from compatimpute.mcmc.state import State
from compatimpute.mcmc.tilt import compute_score_residuals


class Snapshot(NamedTuple):
    """Every chain's imputed values and parameters after `sweep_count` monitored sweeps."""

    sweep_count: int
    values: Array  # (chains, missing cells)
    draws: ParameterDraws


def is_snapshot_kept(sweep_count: int, total_sweep_count: int) -> bool:
    """Return whether a sweep is one of 2 to 4 that are evenly spaced in the last half of a run.

    Every kernel runs between two of them. A sweep that is not kept is not kept in a longer run.
    """
    stride = MAX_REFIT_INTERVAL
    while 8 * stride <= total_sweep_count:
        stride *= 2
    return 2 * sweep_count >= total_sweep_count and sweep_count % stride == 0


def thin_snapshots(snapshots: list[Snapshot], interval: int) -> list[Snapshot]:
    """Return the last snapshot, and the earlier ones that are at least `interval` sweeps apart."""
    thinned = snapshots[-1:]
    for snapshot in reversed(snapshots):
        if thinned[-1].sweep_count - snapshot.sweep_count >= interval:
            thinned.append(snapshot)
    return thinned[::-1]


class AnalysisScores:
    """The analysis model's estimating equations at fixed parameters, for the state's rows.

    They are whitened, so that their differences between completed tables are proportional to the
    differences between the tables' estimates, in standard errors.
    """

    def __init__(self, state: State, parameters: Parameters) -> None:
        assert state.outcome is not None  # the parameters are its own
        layout, self.family = state.layout, state.outcome.family
        self.coef, nuisance = self.family.summarise_draws(parameters)
        self.design, y = state.get_outcome_data(layout.n_missing_y, layout.n_incomplete_rows)
        self.terms = self.family.compute_row_statistics(y, nuisance)
        gram = compute_cross_products(state.design[:, :1])[0]
        self.factor = np.linalg.cholesky(gram + np.eye(len(gram)))

    def __call__(self) -> Array:
        """Return the (chains, equations) scores of the state's present values."""
        eta = compute_linear_predictor(self.coef, self.design)
        residuals = compute_score_residuals(self.family, eta, self.terms)
        scores = np.vecdot(self.design[:, :, None], residuals.swapaxes(0, 1))
        whitened = solve_triangular(self.factor, scores.reshape(len(scores), -1), lower=True)
        return whitened.reshape(scores.shape).swapaxes(0, 1).reshape(scores.shape[1], -1)


def select_balanced_subset(statistics: Array, count: int) -> Array:
    """Return the indices of `count` rows of `statistics` whose mean is near the mean of all rows.

    A sample's variance is nearly independent of its mean, so the subset's remains unbiased. One
    row is never chosen by its statistics, since it would then vary too little.
    """
    deviations = statistics - statistics.mean(axis=0)
    order = np.arange(len(deviations))[::-1].copy()
    squared_norms = np.vecdot(deviations, deviations)
    for _ in range(len(order) if 1 < count < len(order) else 0):  # make the best exchange
        inside, outside = order[:count], order[count:]
        total = deviations[inside].sum(axis=0)
        rest = total - deviations[inside]
        errors = np.vecdot(rest, rest)[:, None] + squared_norms[outside]
        errors += 2 * rest @ deviations[outside].T
        removed, added = np.unravel_index(errors.argmin(), errors.shape)
        if errors[removed, added] >= total @ total:
            break
        order[[removed, count + added]] = order[[count + added, removed]]
    return np.sort(order[:count])
