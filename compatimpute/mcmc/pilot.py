"""The pilot run, which alternates between sampling and model selection."""

from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation import compute_linear_predictor
from compatimpute.families import Parameters
from compatimpute.mcmc.chain_group import ChainGroup, ProgressCallback
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.initialization import initialize_state, sample_complete_case_parameters
from compatimpute.mcmc.kernels.parameters import PARAMETER_KERNELS
from compatimpute.mcmc.sampler_input import SamplerInput
from compatimpute.mcmc.schedule import count_contraction_sweeps
from compatimpute.mcmc.shrinkage import OutcomeFit
from compatimpute.mcmc.state import State
from compatimpute.mcmc.tilt_selection import select_calibrations
from compatimpute.selection import (
    ImputationSpec,
    SelectionData,
    drop_unidentified_regressors,
    select_models,
    truncate_supports,
)
from compatimpute.selection.outcome_errors import select_outcome_errors

N_SELECTION_ROUNDS = 2
N_INITIAL_SWEEPS = 4
# Models are selected once about this proportion of the parameters' initial error remains.
SELECTION_RESIDUAL = 0.01
MAX_SWEEPS_PER_ROUND = 16
MAX_SWEEPS_BEFORE_TESTS = 48  # a misspecified model may never converge


def run_pilot(
    data: SamplerInput,
    spec: ImputationSpec,
    n_chains: int,
    max_iter: int,
    rng: np.random.Generator,
    on_sweep: ProgressCallback,
) -> ChainGroup:
    """Select the models, and return chains that have run at most `max_iter` sweeps in total."""
    state = initialize_state(data, spec, n_chains, rng)
    missing_mask = data.missing_mask.take(state.layout.order, axis=1)
    spec = drop_unidentified_regressors(spec, state.matrix[:, 0], missing_mask)
    group = _start_chains(state.replace_spec(spec), max_iter, rng, on_sweep)
    selector = _ModelSelector(group, missing_mask, max_iter)
    if spec.is_for_prediction:
        selector.select_for_prediction()
    else:
        selector.select_for_inference()
    group.run_warmup(max_iter)
    return group


def _start_chains(
    state: State, max_iter: int, rng: np.random.Generator, on_sweep: ProgressCallback
) -> ChainGroup:
    """Return chains whose missing values are drawn under the complete rows' outcome model."""
    # Random initial values attenuate the slopes of nearly complete columns only slightly.
    is_needed = not all(column.is_nearly_complete for column in state.spec.columns)
    parameters = sample_complete_case_parameters(state, rng) if is_needed else None
    # Under normal errors only an extreme x explains an outlying y, and x's model would adapt to it.
    if parameters and state.outcome and not state.spec.clusters:
        fit = _get_outcome_fit(state, parameters, state.layout.n_incomplete_rows)
        if (outcome := select_outcome_errors(state.outcome, *fit)) is not state.outcome:
            state = state.replace_spec(replace(state.spec, outcome=outcome))
            parameters = sample_complete_case_parameters(state, rng)
    group = ChainGroup(state, rng, on_sweep, ParameterDraws(parameters))
    n_sweeps = N_INITIAL_SWEEPS // 2 if state.spec.is_for_prediction else N_INITIAL_SWEEPS
    group.run_initial_sweeps(min(n_sweeps, max_iter - 1) if parameters else 0)
    return group


def _get_outcome_fit(state: State, parameters: Parameters, start: int) -> tuple[Array, Response]:
    """Return the first chain's eta and y in the sorted rows from `start`."""
    design, y = state.get_outcome_data(start)
    return compute_linear_predictor(parameters.coef[:1], design[:, :1])[0, 0], y.select_chain(0)


class _ModelSelector:
    """Alternates between a group's sweeps and the extension of its specification."""

    def __init__(self, group: ChainGroup, missing_mask: Array, max_iter: int) -> None:
        self.group, self.missing_mask, self.max_iter = group, missing_mask, max_iter
        self.all_columns = range(len(group.state.spec.columns))
        n_sweeps = count_contraction_sweeps(group.state.augmented_fraction, SELECTION_RESIDUAL)
        is_slow = group.state.spec.clusters or n_sweeps > MAX_SWEEPS_PER_ROUND
        self.sweeps_per_round = MAX_SWEEPS_PER_ROUND if is_slow else n_sweeps

    def select_for_prediction(self) -> None:
        """Test all models once, and together."""
        self._run_sweeps(max(self.sweeps_per_round - self.group.n_sweeps, 1))
        self._extend_models(self.all_columns, test_outcome=True)
        group, state = self.group, self.group.state
        if group.draws.outcome and state.layout.missing_rows and not state.spec.clusters:
            shrinkage = OutcomeFit(state, group.draws.outcome).shrink_slopes()
            group.replace_spec(replace(state.spec, shrinkage=shrinkage))
        _truncate_draws(group)

    def select_for_inference(self) -> None:
        """Test the predictor models, then the outcome's errors, and then the conditionals."""
        group = self.group
        self._run_sweeps(self.sweeps_per_round)
        for _ in range(N_SELECTION_ROUNDS):
            if not self._extend_models(self.all_columns, test_outcome=False):
                break
        # Unconverged draws, or a misspecified predictor model, distort the outcome's residuals.
        group.run_warmup(min(group.n_sweeps + MAX_SWEEPS_BEFORE_TESTS, self.max_iter))
        self._extend_models(range(0), test_outcome=True)
        _truncate_draws(group)
        self._calibrate(is_required=False)
        # A product can mimic an omitted curve with either sign; a tilt decides from observed rows.
        if group.stop_reason == "separate_modes" and not group.state.spec.calibrations:
            self._calibrate(is_required=True)

    def _run_sweeps(self, n_sweeps: int) -> None:
        self.group.run_sweeps(min(n_sweeps, self.max_iter - self.group.n_sweeps))

    def _extend_models(self, columns: range, test_outcome: bool) -> bool:
        """Select models and, if any has grown, sweep under them."""
        group, state = self.group, self.group.state
        if group.n_sweeps >= self.max_iter:
            return False
        fit = None
        if test_outcome and group.draws.outcome is not None:
            fit = _get_outcome_fit(state, group.draws.outcome, state.layout.n_missing_y)
        completed = SelectionData(state.get_table(), self.missing_mask, state.moments[0], fit)
        group.replace_spec(select_models(completed, state.spec, columns))
        if is_extended := group.state.spec.n_extensions > state.spec.n_extensions:
            self._run_sweeps(self.sweeps_per_round)
        return is_extended

    def _calibrate(self, is_required: bool) -> None:
        group = self.group
        if group.n_sweeps + 1 < self.max_iter:
            spec = select_calibrations(group.state, group.draws, group.rng, is_required)
            group.replace_spec(spec)
        group.run_warmup(self.max_iter)


def _truncate_draws(group: ChainGroup) -> None:
    """Truncate the heavy-tailed models, and redraw the cells that are outside the new supports."""
    state = group.state
    ranges = {j: column.observed_range for j, column in enumerate(state.spec.columns)}
    spec = truncate_supports(state.spec, ranges | _compute_drawn_ranges(state))
    group.replace_spec(spec)

    def has_outside_value(imputed: Array) -> bool:
        for j, x in state.layout.split_imputed_values(imputed).items():
            column, (low, high) = spec.columns[j], spec.columns[j].support.draw_bounds
            is_truncated = column is not state.spec.columns[j]
            if is_truncated and (((x < low) | (x > high)) & (x != column.point_mass)).any():
                return True
        return False

    kernels = [k for k in group.kernels if not isinstance(k, PARAMETER_KERNELS)]
    group.redraw_states(has_outside_value, kernels)


def _compute_drawn_ranges(state: State) -> dict[int, tuple[float, float]]:
    """Return the range of each column's cell-wise medians over the chains."""
    ranges, middle = {}, state.layout.n_chains // 2
    for j, rows in state.layout.missing_rows.items():
        ordered = np.sort(state.values[j].take(rows, axis=1), axis=0)
        ranges[j] = ordered[middle].min(), ordered[-1 - middle].max()
    return ranges
