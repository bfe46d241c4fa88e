"""Cell kernels that move several missing values of a row at one observed dependent value."""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtr

from compatimpute._typing import Array
from compatimpute.constraints import Restriction
from compatimpute.constraints.linear_system import LinearSystem
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.kernels.collinear_pair import compute_log_likelihood
from compatimpute.mcmc.kernels.constrained import (
    BoundConstraints,
    get_prior,
    read_columns,
    satisfies_restrictions,
)
from compatimpute.mcmc.layout import Batch
from compatimpute.mcmc.state import State
from compatimpute.predictors import DiscreteDistribution, Distribution, PointMassMixture

N_MOVES = 3
STEP_SCALES = np.array([0.3, 1.0, 2.0])  # in standard deviations of the narrowest column
POINT_MASS_PROBABILITY = 0.3  # of a proposal that moves one column to its point mass
N_NEWTON_STEPS = 6


def build_equation_kernels(
    state: State, bound: BoundConstraints
) -> list[LinearEquationKernel | CurveKernel]:
    linear = [LinearEquationKernel(state, bound, s) for s in state.spec.constraints.linear_systems]
    curves = [
        r for r in bound.restrictions if r.constraint.is_equation and not r.constraint.linear_form
    ]
    return [*linear, *(CurveKernel(state, bound, restriction) for restriction in curves)]


class LinearEquationKernel:
    """Metropolis steps along the null space of a linear system, as from one part to another."""

    def __init__(self, state: State, bound: BoundConstraints, system: LinearSystem) -> None:
        self.bound, targets = bound, system.get_targets(bound.restrictions)
        rows = np.flatnonzero((system.count_unknowns(bound.table, targets) > 1).any(axis=0))
        self.first, self.count = np.zeros((2, bound.table.shape[1]), dtype=int)
        directions: list[Array] = []
        for solution in system.solve(bound.table, targets, rows):
            self.first[solution.rows], self.count[solution.rows] = (
                len(directions),
                len(solution.directions),
            )
            padded = np.zeros((len(solution.directions), len(system.columns)))
            padded[:, solution.unknowns] = solution.directions
            directions.extend(padded)
        matrix = np.reshape(directions, (-1, len(system.columns)))
        self.directions = matrix[:, matrix.any(axis=0)].T
        self.columns = system.columns[matrix.any(axis=0)].tolist()
        self.batches = list(state.layout.split_rows(np.flatnonzero(self.count)))

    @np.errstate(all="ignore")  # an invalid proposal gives NaN, which is rejected
    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        for batch in self.batches * N_MOVES:
            self._run_step(state, draws, batch, rng)

    def _run_step(
        self, state: State, draws: ParameterDraws, batch: Batch, rng: np.random.Generator
    ) -> None:
        domains = [state.spec.constraints.domains[j] for j in self.columns]
        old = read_columns(state, self.columns, batch)
        x = np.array([old[j] for j in self.columns])
        shape = x.shape[1:]
        d = self.directions[
            :, self.first[batch.rows] + rng.integers(self.count[batch.rows], size=shape)
        ]
        is_moved = d != 0
        steps, sd = np.array([[domain.step, domain.sd] for domain in domains]).T[..., None, None]
        scale = np.where(is_moved, sd / np.abs(d), np.inf).min(axis=0) * rng.choice(
            STEP_SCALES, shape
        )
        # Distances are multiples of `unit`, the coarsest grid among the moved columns.
        unit = np.maximum(np.where(is_moved, steps / np.abs(d), 0).max(axis=0), 1e-6 * scale)
        normal = scale * rng.standard_normal(shape)
        distance = np.copysign(np.ceil(np.abs(normal) / unit) * unit, normal)

        point_masses = np.array([state.spec.columns[j].point_mass for j in self.columns], float)
        point_masses = np.where(is_moved, point_masses[:, None, None], np.nan)
        n_point_masses = (~np.isnan(point_masses)).sum(axis=0)
        jump_probability = POINT_MASS_PROBABILITY * (n_point_masses > 0)
        chosen = (rng.random(x.shape) - np.isnan(point_masses)).argmax(axis=0, keepdims=True)
        jump = np.take_along_axis((point_masses - x) / d, chosen, axis=0)[0]
        is_jump = rng.random(shape) < jump_probability
        distance = np.where(is_jump, jump, distance)
        moved = [
            domain.remove_float_error(
                x[i]
                + np.where(
                    is_jump,
                    shift,
                    domain.round_values(shift) if not domain.is_categorical else shift,
                )
            )
            for i, (domain, shift) in enumerate(zip(domains, distance * d, strict=True))
        ]
        new = np.where(is_moved, moved, x)
        new = np.where(np.abs(new - point_masses) < 1e-9 * sd, point_masses, new)

        walk = ndtr((unit - np.abs(distance)) / scale) - ndtr(-np.abs(distance) / scale)
        forward, backward = (
            (1 - jump_probability) * walk
            + jump_probability * (end == point_masses).sum(axis=0) / np.maximum(n_point_masses, 1)
            for end in (new, x)
        )
        proposal = dict(zip(self.columns, new, strict=True))
        widths = dict(zip(self.columns, unit * np.abs(d), strict=True))
        restrictions = self.bound.get_restrictions(self.columns, batch)
        correction = np.log(backward / forward)
        _accept_or_reject(state, draws, batch, old, proposal, correction, widths, restrictions, rng)


class CurveKernel:
    """Metropolis steps that move one source of a nonlinear equation, and solve for another."""

    def __init__(self, state: State, bound: BoundConstraints, restriction: Restriction) -> None:
        self.bound, self.restriction = bound, restriction
        missing_mask = np.isnan(bound.table) & restriction.find_underdetermined_rows(bound.table)
        variables = restriction.constraint.variables
        self.moves = [
            (j, k, batch)
            for j in variables
            for k in variables
            if j != k
            for batch in state.layout.split_rows(np.flatnonzero(missing_mask[j] & missing_mask[k]))
        ]

    @np.errstate(all="ignore")  # an invalid proposal gives NaN, which is rejected
    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        domains = state.spec.constraints.domains
        for j, k, batch in self.moves:
            restriction, old = self.restriction.take(batch.rows), read_columns(state, (j, k), batch)
            shift = domains[j].sd * rng.choice(STEP_SCALES) * rng.standard_normal(old[j].shape)
            new = old | {j: domains[j].round_values(old[j] + shift)}
            increment = 1e-6 * domains[k].sd
            old_slope = _compute_slope(restriction, old, k, increment)
            for _ in range(N_NEWTON_STEPS):
                slope = _compute_slope(restriction, new, k, increment)
                new[k] = new[k] - (restriction.evaluate(new) - restriction.target) / slope
            proposal = {j: new[j], k: domains[k].round_values(new[k])}
            proposal[k] = np.where(np.isfinite(proposal[k]), proposal[k], old[k])
            restrictions = self.bound.get_restrictions((j, k), batch)
            widths = {i: np.asarray(domains[i].step or increment) for i in (j, k)}
            correction = np.log(np.abs(old_slope / slope))
            _accept_or_reject(
                state, draws, batch, old, proposal, correction, widths, restrictions, rng
            )


def _compute_slope(
    restriction: Restriction, values: dict[int, Array], k: int, increment: float
) -> Array:
    moved = restriction.evaluate(values | {k: values[k] + increment})
    return (moved - restriction.evaluate(values)) / increment


def _accept_or_reject(
    state: State,
    draws: ParameterDraws,
    batch: Batch,
    old: dict[int, Array],
    proposal: dict[int, Array],
    log_correction: Array,
    widths: dict[int, Array],
    restrictions: Iterable[Restriction],
    rng: np.random.Generator,
) -> None:
    """Complete a Metropolis-Hastings step; `widths` makes densities comparable to point masses.

    The ratio of joint densities is a product of ratios of conditionals (Brook's lemma). Decreases
    come first, so that a move and its reverse pass through the same intermediate state.
    """
    is_valid = satisfies_restrictions(restrictions, old | proposal)
    proposal = {j: np.where(is_valid, x, old[j]) for j, x in proposal.items()}
    log_ratio = log_correction - compute_log_likelihood(state, batch, draws.outcome)
    values = dict(old)
    for select in (np.minimum, lambda _, new: new):
        for j, new in proposal.items():
            before, after = values[j], select(values[j], new)
            if not (is_changed := before != after).any():
                continue
            prior = get_prior(state, draws, j, batch)
            width = np.broadcast_to(widths[j], before.shape).ravel()
            first, second = (_compute_log_weight(prior, x.ravel(), width) for x in (before, after))
            change = (second - first).reshape(before.shape)
            log_ratio = log_ratio + np.where(is_changed, change, 0)
            values[j] = after
            state.write_values(j, batch, values)
    log_ratio += compute_log_likelihood(state, batch, draws.outcome)
    state.write_accepted(
        tuple(proposal), batch, old, values, log_ratio > -rng.standard_exponential(log_ratio.shape)
    )


def _compute_log_weight(prior: Distribution, x: Array, width: Array) -> Array:
    """Return the log-probability of the grid cell at x, up to a constant for each table cell."""
    if isinstance(prior, DiscreteDistribution):  # normalising would dominate the step's cost
        index = np.searchsorted(prior.values, x).clip(max=len(prior.values) - 1)
        log_weight = prior.log_weight[index, np.arange(len(x))]
        return np.where(prior.values[index] == x, log_weight, -np.inf)
    if isinstance(prior, PointMassMixture):
        return prior.compute_log_density(x) + np.log(width) * (x != prior.point_mass)
    return prior.compute_log_density(x)
