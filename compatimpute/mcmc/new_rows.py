"""Multiple imputation of new rows from a fitted model."""

from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.chain_group import ProgressCallback, SamplerOutput, concatenate_outputs
from compatimpute.mcmc.clustered.fitted import append_latent_columns
from compatimpute.mcmc.convergence import MIN_SWEEPS
from compatimpute.mcmc.fitted import FittedModel
from compatimpute.mcmc.initialization import check_feasibility, initialize_state
from compatimpute.mcmc.missing_outcomes import sample_missing_outcomes
from compatimpute.mcmc.runner import limit_blas_threads
from compatimpute.mcmc.sampler_input import SamplerInput
from compatimpute.mcmc.sweep import build_sweep, run_sweep

CELLS_PER_GROUP = 2_000_000


def impute_new_rows(
    fitted: FittedModel,
    data: SamplerInput,
    n_imputations: int,
    rng: np.random.Generator,
    on_sweep: ProgressCallback,
) -> SamplerOutput:
    """Run one chain per imputation, with its parameters fixed at one stored draw."""
    data = append_latent_columns(data, fitted.spec)
    is_required = data.missing_mask.any(axis=0) | data.is_y_missing
    if data.cluster_column is not None:  # complete rows inform their cluster's effects
        labels = data.table[data.cluster_column]
        is_required = np.isin(labels, labels[is_required])
    check_feasibility(fitted.spec, data.table, rng)
    data = data.take(np.flatnonzero(is_required))
    if not data.n_rows:
        return SamplerOutput(np.empty((n_imputations, 0)), np.empty((n_imputations, 1, 0)))
    n_groups = min(-(-data.table.size * n_imputations // CELLS_PER_GROUP), n_imputations)
    groups = np.array_split(np.arange(n_imputations), n_groups)
    with limit_blas_threads():
        return concatenate_outputs([_run_group(fitted, data, g, rng, on_sweep) for g in groups])


def _run_group(
    fitted: FittedModel,
    data: SamplerInput,
    chains: Array,
    rng: np.random.Generator,
    on_sweep: ProgressCallback,
) -> SamplerOutput:
    copies, draws = np.tile(data.table, len(chains)), fitted.draws.take(chains)
    initial = fitted.sample_sequentially(copies, lambda _, n_cells: rng.random((3, n_cells)))
    initial = initial.reshape(len(initial), len(chains), -1)
    state = initialize_state(data, fitted.spec, len(chains), rng, initial)
    kernels = build_sweep(state, draws, update_parameters=False)
    # As in the fit, untilted sweeps come first: only they move a pair of columns between modes.
    schedule = [replace(draws, tilts={})] * MIN_SWEEPS if draws.tilts else []
    for parameters in schedule + [draws] * max(fitted.n_burn_in, MIN_SWEEPS):
        run_sweep(kernels, state, parameters, rng)
        on_sweep()
    return SamplerOutput(state.get_imputed_values(), sample_missing_outcomes(state, draws, rng))
