"""Fit the models: a pilot run and, for a large table, parallel chain groups on all rows."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from itertools import batched, chain

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import ThreadpoolController

from compatimpute.estimation import compute_ridge_penalty
from compatimpute.mcmc.chain_group import (
    ChainGroup,
    GroupResult,
    ProgressCallback,
    SamplerOutput,
    concatenate_outputs,
)
from compatimpute.mcmc.clustered.fitted import ClusteredFittedModel, append_latent_columns
from compatimpute.mcmc.draws import ParameterDraws, concatenate_draws
from compatimpute.mcmc.fitted import FittedModel
from compatimpute.mcmc.gaussian_approximation import GaussianApproximation
from compatimpute.mcmc.initialization import check_feasibility, initialize_state
from compatimpute.mcmc.kernels.column import ColumnKernel
from compatimpute.mcmc.pilot import run_pilot
from compatimpute.mcmc.sampler_input import SamplerInput
from compatimpute.mcmc.sweep import run_sweep
from compatimpute.selection import ImputationSpec

MIN_PILOT_ROWS = 5000
PILOT_ROWS_PER_REGRESSOR = 100
PILOT_PROPORTION = 0.05  # so that groups start equally near their posterior at any row count
CHAINS_PER_LARGE_GROUP = 2
IMPUTATIONS_PER_LARGE_GROUP = 10
# Up to this size of the regressor matrix, another chain costs less than a sweep's overhead.
SMALL_GROUP_ENTRIES = 80_000
MIN_ROW_ENTRIES = 8  # the per-row overhead, in regressors


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager:
    """Use one BLAS thread, which avoids oversubscription and makes rounding reproducible."""
    return _get_thread_controller().limit(limits=1, user_api="blas")


def fit_models(
    data: SamplerInput,
    spec: ImputationSpec,
    n_imputations: int,
    max_iter: int,
    n_jobs: int | None,
    rng: np.random.Generator,
    on_sweep: ProgressCallback,
) -> tuple[FittedModel, SamplerOutput]:
    """Select and fit every model, and impute the training rows."""
    data = append_latent_columns(data, spec)
    pilot_rows = max(MIN_PILOT_ROWS, PILOT_ROWS_PER_REGRESSOR * len(spec.regressors))
    pilot_rows = max(pilot_rows, int(PILOT_PROPORTION * data.n_rows))
    spec = replace(spec, is_for_prediction=n_imputations <= 1 and not spec.formula_columns)
    with limit_blas_threads():
        if data.n_rows <= 2 * pilot_rows:
            max_chains = min(max(n_imputations, 4), 10)
            limits = (4, max_chains) if n_imputations > 1 else (CHAINS_PER_LARGE_GROUP, 4)
            n_entries = data.n_rows * max(len(spec.regressors), MIN_ROW_ENTRIES)
            n_chains = int(np.clip(SMALL_GROUP_ENTRIES // n_entries, *limits))
            pilot = run_pilot(data, spec, n_chains, max_iter, rng, on_sweep)
            results, n_pilot_sweeps = [pilot.collect_imputations(n_imputations)], 0
        else:
            check_feasibility(spec, data.table, rng)
            sample, n_chains = data.sample_rows(pilot_rows, rng), CHAINS_PER_LARGE_GROUP
            pilot = run_pilot(sample, spec, n_chains, max(max_iter // 2, 1), rng, on_sweep)
            n_pilot_sweeps = min(pilot.n_sweeps, max_iter - 1)
            results = _run_groups(data, pilot, n_imputations, max_iter - n_pilot_sweeps, n_jobs)
        fitted = _build_fitted_model(pilot.state.spec, results, n_pilot_sweeps)
    return fitted, concatenate_outputs([result.output for result in results])


def _run_groups(
    data: SamplerInput, pilot: ChainGroup, n_imputations: int, max_iter: int, n_jobs: int | None
) -> list[GroupResult]:
    """Run groups whose sizes and seeds do not depend on `n_jobs`."""
    n_groups = max(-(-n_imputations // IMPUTATIONS_PER_LARGE_GROUP), 1)
    sizes = [len(part) for part in np.array_split(np.arange(n_imputations), n_groups)]
    n_workers = min(effective_n_jobs(n_jobs), n_groups)
    data = replace(data)  # drops the cached masks, which are faster to rebuild than to transfer
    on_sweep = pilot.on_sweep if n_workers == 1 else None
    jobs = (
        delayed(_run_group)(data, pilot.state.spec, pilot.draws, size, max_iter, rng, on_sweep)
        for size, rng in zip(sizes, pilot.rng.spawn(n_groups), strict=True)
    )
    results: list[GroupResult] = []
    # The multiprocessing backend cannot return a generator, so progress is reported by batch.
    with Parallel(n_jobs=n_workers) as parallel:
        for batch in batched(jobs, n_workers, strict=False):
            results += (finished := parallel(batch))
            for _ in range(sum(r.n_sweeps for r in finished) if n_workers > 1 else 0):
                pilot.on_sweep()
    return results


def _run_group(
    data: SamplerInput,
    spec: ImputationSpec,
    start: ParameterDraws,
    n_imputations: int,
    max_iter: int,
    rng: np.random.Generator,
    on_sweep: ProgressCallback | None,
) -> GroupResult:
    with limit_blas_threads():
        state = initialize_state(data, spec, CHAINS_PER_LARGE_GROUP, rng)
        # The pilot's draws are overdispersed relative to the posterior given all rows.
        columns = chain(
            *spec.split_active_passive(
                [j for j in start.columns if j not in spec.constraints.domains]
            )
        )
        run_sweep(map(ColumnKernel, columns), state, start, rng)
        group = ChainGroup(state, rng, on_sweep or (lambda: None), start)
        group.run_warmup(max_iter)
        return group.collect_imputations(n_imputations)


def _build_fitted_model(
    spec: ImputationSpec, results: list[GroupResult], n_pilot_sweeps: int
) -> FittedModel:
    moments = np.mean([result.moments for result in results], axis=0)
    prior_rows = compute_ridge_penalty(round(moments[0, 0]), len(moments))
    model_class = ClusteredFittedModel if spec.clusters else FittedModel
    return model_class(
        spec,
        concatenate_draws([result.draws for result in results]),
        GaussianApproximation.from_moments(moments, prior_rows),
        n_burn_in=max(result.output.traces[0].n_burn_in for result in results),
        n_sweeps=n_pilot_sweeps + max(result.n_sweeps for result in results),
    )
