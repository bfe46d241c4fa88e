"""The sweep: the sequence of kernels in one iteration, for training rows and for new rows."""

from collections.abc import Callable, Iterable

import numpy as np

from compatimpute.mcmc.clustered.sweep import build_clustered_sweep
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.kernels.calibration import TiltParameterKernel
from compatimpute.mcmc.kernels.collinear_pair import CollinearPairKernel
from compatimpute.mcmc.kernels.constraint_kernels import ConstraintKernels
from compatimpute.mcmc.kernels.direct_column import DirectColumnKernel
from compatimpute.mcmc.kernels.level_set import update_level_sets
from compatimpute.mcmc.kernels.parameters import (
    LeaderParameterKernel,
    OutcomeParameterKernel,
    PredictorParameterKernel,
)
from compatimpute.mcmc.state import State

type Kernel = Callable[[State, ParameterDraws, np.random.Generator], None]


def build_sweep(state: State, start: ParameterDraws, update_parameters: bool) -> list[Kernel]:
    """Return the kernels that `state.spec` requires; parameter kernels resume from `start`."""
    if clusters := state.spec.clusters:
        return build_clustered_sweep(state, clusters, start, update_parameters)
    incomplete, calibrations = state.layout.missing_rows, state.spec.calibrations
    constrained, definitions = ConstraintKernels(state), state.spec.constraints.definitions
    active, passive = state.spec.split_active_passive(
        [j for j in incomplete if j not in definitions]
    )

    def build_cell_kernels(j: int) -> list[Kernel]:
        if update_parameters and state.outcome and j in state.spec.direct_columns:
            return [DirectColumnKernel(state, state.outcome, j)]
        return constrained.build_column_kernels(j)

    kernels: list[Kernel] = []
    if update_parameters:
        if state.outcome is not None:
            kernels.append(OutcomeParameterKernel(state, state.outcome.family))
        # Updates of active columns invalidate passive ones: fit those first, and draw them last.
        kernels += [
            PredictorParameterKernel(state, start, j)
            for j in passive + constrained.find_complete_skipped_columns()
        ]
        kernels += [TiltParameterKernel(start, j) for j in passive if j in calibrations]
    for j in active:
        if update_parameters:
            kernels.append(PredictorParameterKernel(state, start, j))
            kernels += [TiltParameterKernel(start, j)] if j in calibrations else []
        kernels += build_cell_kernels(j)
    kernels += constrained.build_joint_kernels()
    for pair in state.spec.collinear_pairs:
        if all(j in incomplete for j in pair):
            if update_parameters:
                kernels.append(LeaderParameterKernel(state, start, pair))
            kernels.append(CollinearPairKernel(pair))
    return [*kernels, update_level_sets, *(k for j in passive for k in build_cell_kernels(j))]


def run_sweep(
    kernels: Iterable[Kernel], state: State, draws: ParameterDraws, rng: np.random.Generator
) -> ParameterDraws:
    """Update `state` in place, and return the new parameter draws."""
    draws = draws.copy()
    for kernel in kernels:
        kernel(state, draws, rng)
    return draws
