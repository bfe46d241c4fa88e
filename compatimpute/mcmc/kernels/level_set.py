"""The cell kernel that moves two missing values of a row at a constant linear predictor, eta.

An informative outcome concentrates them near a curve, such as a hyperbola for a product.
Single-column updates mix slowly along it, and never reach its other branch.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation import compute_linear_predictor
from compatimpute.families import Parameters
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.layout import Batch
from compatimpute.mcmc.likelihood import mask_coefficients
from compatimpute.mcmc.state import State
from compatimpute.predictors import Distribution, RowSubset, get_transform
from compatimpute.selection import OutcomeModel

# The outcome's Fisher information on a standardised column. Below it, single updates suffice.
MIN_INFORMATION = 0.6
EXTREME_ROW_WEIGHT = 0.1  # one very large count can keep its row, and a slope, on one branch
MAX_ROWS = 10_000


def update_level_sets(state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
    """Update random disjoint pairs of columns, in the rows where both are missing."""
    outcome, parameters = state.outcome, draws.outcome
    if outcome is None or parameters is None or outcome.family.n_predictors > 1:
        return
    updated: set[int] = set()
    # A tilt is not constant on the level sets.
    columns = [
        j for j in _find_informed_columns(state, outcome, parameters) if j not in draws.tilts
    ]
    for j, k in _sample_pairs(state, outcome, columns, rng):
        if {j, k} & updated:
            continue
        for batch in state.layout.get_shared_batches(j, k):
            if batch.has_y:
                _LevelSetMove(state, outcome, draws, parameters, j, k, batch).run_step(rng)
                updated |= {j, k}


def _find_informed_columns(
    state: State, outcome: OutcomeModel, parameters: Parameters
) -> list[int]:
    """Return the incomplete columns on which the outcome has more than `MIN_INFORMATION`."""
    layout = state.layout
    start, stop = layout.n_missing_y, layout.n_incomplete_rows
    if len(layout.missing_rows) < 2 or start == stop:
        return []
    design, y = state.get_outcome_data(start, min(stop, start + MAX_ROWS))
    eta = compute_linear_predictor(parameters.coef[:1], design[:, :1])
    terms = outcome.family.compute_row_statistics(
        y, parameters.map_arrays(lambda array: array[:1]).nuisance
    )
    by_row = -outcome.family.compute_directional_derivatives(eta, np.ones_like(eta), terms)[1]
    information = max(by_row.mean(), EXTREME_ROW_WEIGHT * by_row.max())
    by_term = information * np.square(parameters.coef[:, 0]).mean(axis=0)
    return [
        j
        for j in layout.missing_rows
        if j not in state.spec.direct_columns
        and j not in state.spec.constraints.domains
        and by_term[outcome.design.get_dependent_term_indices(j)].sum() > MIN_INFORMATION
    ]


def _sample_pairs(
    state: State, outcome: OutcomeModel, columns: list[int], rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Yield (leader, follower) pairs in random order; pairs that interact tend to come first."""
    design, pairs = outcome.design, list(combinations(columns, 2))
    keys = [
        rng.exponential(1 if k in design.get_partner_indices(j) else len(columns)) for j, k in pairs
    ]
    for index in np.argsort(keys):
        for j, k in [pairs[index], pairs[index][::-1]][:: 1 if rng.random() < 0.5 else -1]:
            follower = state.spec.columns[k]
            if (
                design.get_affine_scale(k)
                and not follower.is_discrete
                and follower.point_mass is None
            ):
                yield j, k


def _compute_log_ratio(density: Distribution, old: Array, new: Array) -> Array:
    return density.compute_log_density(new.ravel()) - density.compute_log_density(old.ravel())


class _LevelSetMove:
    """A Metropolis-Hastings step that proposes column j, and solves for k at constant eta."""

    def __init__(
        self,
        state: State,
        outcome: OutcomeModel,
        draws: ParameterDraws,
        parameters: Parameters,
        j: int,
        k: int,
        batch: Batch,
    ) -> None:
        self.state, self.outcome, self.draws, self.parameters = state, outcome, draws, parameters
        self.j, self.k, self.batch = j, k, batch
        self.transform = get_transform(outcome.design.get_affine_scale(k))
        self.follower_range = state.spec.columns[k].observed_range
        self.rows = RowSubset(state.matrix.take(batch.rows, axis=-1), np.arange(len(batch.rows)))

    @np.errstate(all="ignore")  # an invalid proposal gives NaN, which is rejected
    def run_step(self, rng: np.random.Generator) -> None:
        j, k, transform = self.j, self.k, self.transform
        old = self.state.read_values(j, self.batch) | self.state.read_values(k, self.batch)
        shape = old[j].shape
        # Conditioning on a random follower makes the proposal independent of the current branch.
        proposal = self._get_prior(j, old | {k: rng.uniform(*self.follower_range, shape)})
        new = old | {j: proposal.sample(rng).reshape(shape)}
        (intercept, slope), (new_intercept, new_slope) = map(self._compute_line, (old, new))
        eta = intercept + slope * transform.transform(old[k].ravel())
        new[k] = transform.inverse_transform((eta - new_intercept) / new_slope).reshape(shape)

        log_ratio = self._compute_joint_log_ratio(old, new)
        log_ratio -= _compute_log_ratio(proposal, old[j], new[j])
        log_ratio += np.log(np.abs(slope / new_slope))
        old_jacobian, new_jacobian = map(transform.compute_log_jacobian, (old[k], new[k]))
        log_ratio += (old_jacobian - new_jacobian).ravel()
        accepted = np.isfinite(log_ratio) & (log_ratio > -rng.standard_exponential(len(log_ratio)))
        self.state.write_accepted((j, k), self.batch, old, new, accepted.reshape(shape))

    def _compute_joint_log_ratio(self, old: dict[int, Array], new: dict[int, Array]) -> Array:
        """Return the log ratio of the pair's joint density, from its conditionals (Brook's lemma).

        Either column can be changed first. The two orders agree if the predictor models are
        compatible; if not, the minimum stops a misspecified tail from accepting the move.
        """
        first, second = (
            _compute_log_ratio(self._get_prior(a, old), old[a], new[a])
            + _compute_log_ratio(self._get_prior(b, new), old[b], new[b])
            for a, b in [(self.j, self.k), (self.k, self.j)]
        )
        return np.minimum(first, second)

    def _get_prior(self, column: int, values: dict[int, Array]) -> Distribution:
        for index, feature in self.state.features[self.j + self.k - column].items():
            self.rows.matrix[index] = feature(values)
        model = self.state.spec.models[column]
        return model.get_distribution(self.draws.columns[column], self.rows)

    def _compute_line(self, values: dict[int, Array]) -> tuple[Array, Array]:
        """Return the intercept and slope, in the follower, of the terms that use either column."""
        design, n_cells = self.outcome.design, values[self.j].size
        coef = mask_coefficients(self.outcome, self.parameters, self.k)[
            ..., design.get_dependent_term_indices(self.j)
        ]
        leader_eta = compute_linear_predictor(
            coef, design.compute_dependent_terms(self.j, values)
        ).ravel()
        follower_eta = design.build_partial_predictor(self.k, values, self.parameters.coef)
        low, high = self.transform.transform(np.array(self.follower_range))
        at_low, at_high = (follower_eta(np.full(n_cells, x))[0] for x in self.follower_range)
        slope = (at_high - at_low) / (high - low)
        return leader_eta + at_low - slope * low, slope
