"""How often each kernel runs, so that the cost of a sweep follows the missing information.

Omitting a kernel from some sweeps does not change the stationary distribution.
"""

import math

from compatimpute.mcmc.kernels.calibration import TiltParameterKernel
from compatimpute.mcmc.kernels.collinear_pair import CollinearPairKernel
from compatimpute.mcmc.kernels.column import ColumnKernel
from compatimpute.mcmc.kernels.level_set import update_level_sets
from compatimpute.mcmc.kernels.parameters import (
    LeaderParameterKernel,
    PredictorParameterKernel,
    compute_refit_interval,
)
from compatimpute.mcmc.state import State
from compatimpute.mcmc.sweep import Kernel
from compatimpute.selection import ImputationSpec

N_UNSCHEDULED_SWEEPS = 2  # the first sweeps run every kernel


def get_update_interval(kernel: Kernel, state: State) -> int:
    """Return the number of sweeps between calls of `kernel`."""
    if state.spec.clusters:  # the random effects change in every sweep
        return 1
    match kernel:
        case PredictorParameterKernel(j=j) if j in state.spec.direct_columns:
            return compute_refit_interval(state.layout.n_missing_y / state.layout.n_rows)
        case PredictorParameterKernel(j=j) if state.spec.models[j].is_iterative:
            return compute_refit_interval(state.layout.get_missing_fraction(j))
        case PredictorParameterKernel(j=j) | ColumnKernel(j=j) | TiltParameterKernel(j=j):
            return get_column_interval(state.spec, j)
        case _ if kernel is update_level_sets:
            active = state.layout.missing_rows.keys() - state.spec.direct_columns
            intervals = sorted(get_column_interval(state.spec, j) for j in active)
            return intervals[1] if len(intervals) > 1 else 1  # it needs two columns
        case LeaderParameterKernel(pair=pair) if state.spec.leader_models[pair].is_iterative:
            return compute_refit_interval(state.layout.get_missing_fraction(pair[0]))
        case LeaderParameterKernel(pair=pair) | CollinearPairKernel(pair=pair):
            return max(get_column_interval(state.spec, j) for j in pair)
    return 1


def get_column_interval(spec: ImputationSpec, j: int) -> int:
    """Return the number of sweeps between draws of column j's missing values.

    A single imputation needs no thinning, so a column that converges fast can skip more sweeps.
    """
    column = spec.columns[j]
    if column.is_nearly_complete:
        return compute_refit_interval(0)
    interval = compute_refit_interval(column.missing_fraction)
    return -(-interval // 2) if spec.is_for_prediction else 1


def count_contraction_sweeps(missing_fraction: float, residual: float) -> int:
    """Return the sweeps after which `residual` of an initial error remains.

    Data augmentation contracts an error by the fraction of missing information in each sweep.
    """
    return math.ceil(math.log(residual) / math.log(missing_fraction)) if missing_fraction else 1
