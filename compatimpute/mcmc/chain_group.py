"""Run a group of vectorised chains: warm-up until convergence, then thinned imputations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc import convergence
from compatimpute.mcmc.clustered.sweep import fit_complete_columns
from compatimpute.mcmc.draws import ParameterDraws, concatenate_draws
from compatimpute.mcmc.kernels.calibration import (
    N_RETAINED_SWEEPS,
    RetainedParameterKernel,
    TiltParameterKernel,
)
from compatimpute.mcmc.kernels.parameters import OutcomeParameterKernel, PredictorParameterKernel
from compatimpute.mcmc.missing_outcomes import sample_missing_outcomes
from compatimpute.mcmc.monitor import Monitor
from compatimpute.mcmc.schedule import (
    N_UNSCHEDULED_SWEEPS,
    count_contraction_sweeps,
    get_update_interval,
)
from compatimpute.mcmc.snapshots import (
    AnalysisScores,
    Snapshot,
    is_snapshot_kept,
    select_balanced_subset,
    thin_snapshots,
)
from compatimpute.mcmc.state import State
from compatimpute.mcmc.sweep import Kernel, build_sweep, run_sweep
from compatimpute.selection import ImputationSpec

N_STORED_DRAWS = 20
ADAPTATION_RESIDUAL = 1e-3  # of the initial error of the parameters, before any is retained
MAX_ADAPTATION_SWEEPS = 16
THINNING_RESIDUAL = 0.06  # leaves a margin below convergence.MAX_THINNED_CORRELATION

type ProgressCallback = Callable[[], object]
type StopReason = Literal["converged", "max_iter", "separate_modes"]


@dataclass(frozen=True)
class Trace:
    """The monitored statistics of one chain group, as (sweeps, chains, quantities).

    `columns` gives each quantity's table column, or -1 for a parameter of the outcome model.
    """

    values: Array
    columns: Array
    n_burn_in: int
    thinning_interval: int
    stop_reason: StopReason

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    def find_unconverged_columns(self) -> list[int]:
        """Return the table columns that fail the criteria, or else the one that mixes slowest."""
        values = self.values[: self.n_burn_in]
        columns = list(dict.fromkeys(self.columns[self.columns >= 0].tolist()))
        if len(values) < convergence.MIN_SWEEPS:
            return columns
        r_hat = convergence.compute_split_r_hat(convergence.extract_window(values))
        columns.sort(key=lambda j: -r_hat[self.columns == j].max())
        failed = [
            j for j in columns if not convergence.has_converged(values[..., self.columns == j])
        ]
        return failed or columns[:1]


@dataclass(frozen=True)
class SamplerOutput:
    """Unrounded (imputations, missing cells) values, and (imputations, fields, rows) outcomes."""

    imputed_values: Array
    imputed_outcomes: Array
    traces: tuple[Trace, ...] = ()


def concatenate_outputs(outputs: Sequence[SamplerOutput]) -> SamplerOutput:
    return SamplerOutput(
        np.concatenate([output.imputed_values for output in outputs]),
        np.concatenate([output.imputed_outcomes for output in outputs]),
        tuple(trace for output in outputs for trace in output.traces),
    )


@dataclass(frozen=True)
class GroupResult:
    output: SamplerOutput
    draws: ParameterDraws
    moments: Array
    n_sweeps: int  # before the first imputation


class ChainGroup:
    """Chains that advance together, with their history. `start` resumes earlier parameters."""

    stop_reason: StopReason
    _snapshots: list[Snapshot]

    def __init__(
        self,
        state: State,
        rng: np.random.Generator,
        on_sweep: ProgressCallback,
        start: ParameterDraws | None = None,
    ) -> None:
        self.state, self.rng, self.on_sweep = state, rng, on_sweep
        self.draws = start or ParameterDraws()
        self.kernels = build_sweep(state, self.draws, update_parameters=True)
        self._n_stored_sweeps = -(-N_STORED_DRAWS // state.layout.n_chains)
        self.n_sweeps = 0  # under every specification so far
        self._reset_history()

    def replace_spec(self, spec: ImputationSpec) -> None:
        """Continue from the current values. The history restarts if a model has been extended."""
        previous, self.state = self.state.spec, self.state.replace_spec(spec)
        if spec.n_extensions == previous.n_extensions:
            return
        # The samplers of unchanged models keep their modes and mixture components.
        kept: dict[int | None, Kernel] = {}
        for kernel in self.kernels:
            match kernel:
                case OutcomeParameterKernel() if spec.outcome is previous.outcome:
                    kept[None] = kernel
                case PredictorParameterKernel(j=j) if spec.has_same_model(previous, j):
                    kept[j] = kernel
        self.kernels = build_sweep(self.state, ParameterDraws(), update_parameters=True)
        for index, kernel in enumerate(self.kernels):
            match kernel:
                case OutcomeParameterKernel():
                    self.kernels[index] = kept.get(None, kernel)
                case PredictorParameterKernel(j=j):
                    self.kernels[index] = kept.get(j, kernel)
        self._reset_history()

    def run_initial_sweeps(self, n_sweeps: int) -> None:
        """Sweep without monitoring, with the outcome's parameters fixed at `draws.outcome`."""
        for _ in range(n_sweeps):
            due = self._select_kernels(self.n_sweeps < N_UNSCHEDULED_SWEEPS)
            self._run_sweep([k for k in due if not isinstance(k, OutcomeParameterKernel)])

    def run_sweeps(self, n_sweeps: int, is_scheduled: bool = True) -> None:
        """Sweep and monitor. If `is_scheduled`, each kernel runs at its own interval."""
        for _ in range(n_sweeps):
            is_first = not self._statistics or self.n_sweeps < N_UNSCHEDULED_SWEEPS
            self._run_sweep(self._select_kernels(is_first or not is_scheduled))
            statistics = self._monitor.sample_statistics(self.state, self.draws, self.rng)
            self._statistics.append(statistics)
            self._recent_draws.append(self.draws)
            if is_scheduled and not self.state.spec.clusters:  # a snapshot has no random effects
                self._update_snapshots()
        del self._recent_draws[: -max(len(self._statistics) // 2 + 1, self._n_stored_sweeps)]

    def run_warmup(self, max_iter: int) -> None:
        """Sweep until the chains converge or stay in separate modes, up to `max_iter` in total."""
        # With fixed data and no random effects, the draws are independent.
        if not (self.state.layout.missing_rows or self.state.spec.clusters):
            self.run_sweeps(0 if self._statistics else 1)
            self.stop_reason = "converged"
        self._adapt_tilts(max_iter)
        while self.stop_reason == "max_iter":
            trace = np.array(self._statistics)
            if len(trace) and convergence.has_converged(trace):
                self.stop_reason = "converged"
            elif convergence.has_separate_modes(trace):
                self.stop_reason = "separate_modes"
            elif self.n_sweeps >= max_iter:
                break
            else:
                n_sweeps = max(convergence.MIN_SWEEPS - len(trace), 4, len(trace) // 8)
                self.run_sweeps(min(n_sweeps, max_iter - self.n_sweeps))

    def redraw_states(self, is_invalid: Callable[[Array], bool], kernels: list[Kernel]) -> None:
        """Run `kernels` on the state and on each snapshot whose imputed values are invalid."""
        state, snapshots = self.state, [*self._snapshots, self._take_snapshot()]
        is_restored = False
        for index, (sweep_count, values, draws) in enumerate(snapshots):
            is_last = index == len(self._snapshots)
            if (needs_sweep := is_invalid(values)) or (is_last and is_restored):
                state.set_imputed_values(values)
                is_restored = True
            if needs_sweep:
                draws = run_sweep(kernels, state, draws, self.rng)
                snapshots[index] = Snapshot(sweep_count, state.get_imputed_values(), draws)
        *self._snapshots, last = snapshots
        self.draws = last.draws

    def collect_imputations(self, n_imputations: int) -> GroupResult:
        """Take imputations at the thinning interval: from the converged sweeps, then new ones."""
        state, n_burn_in, n_sweeps = self.state, len(self._statistics), self.n_sweeps
        interval = self._compute_thinning_interval()
        values, outcomes = self._select_imputations(n_imputations, interval)
        draws, statistics = self._collect_parameter_draws(), np.array(self._statistics)
        columns = np.full(statistics.shape[-1], -1)
        columns[: len(self._monitor.columns)] = self._monitor.columns
        trace = Trace(statistics, columns, n_burn_in, interval, self.stop_reason)
        output = SamplerOutput(values, outcomes, (trace,))
        return GroupResult(output, draws, state.moments.mean(axis=0), n_sweeps)

    def _select_imputations(self, count: int, interval: int) -> tuple[Array, Array]:
        """Return the imputed values and outcomes of a balanced subset of the candidate states."""
        state, get_scores = self.state, None
        if count > 1 and state.outcome and self.draws.outcome and not state.spec.clusters:
            get_scores = AnalysisScores(state, self.draws.outcome)
        candidates = [
            (
                snapshot.values,
                sample_missing_outcomes(state, snapshot.draws, self.rng),
                get_scores() if get_scores else np.empty((state.layout.n_chains, 0)),
            )
            for snapshot in self._iter_candidates(count, interval)
        ]
        values, outcomes, scores = map(np.concatenate, zip(*candidates, strict=True))
        chosen = select_balanced_subset(scores, count)
        return values[chosen], outcomes[chosen]

    def _iter_candidates(self, count: int, interval: int) -> Iterator[Snapshot]:
        """Yield snapshots with at least `count` tables in all, while the state holds each one."""
        earlier = self._snapshots if count > 1 else []
        snapshots = thin_snapshots([*earlier, self._take_snapshot()], interval)
        for snapshot in snapshots:
            if len(snapshots) > 1:
                self.state.set_imputed_values(snapshot.values)
            yield snapshot
        n_chains = self.state.layout.n_chains
        for _ in range(len(snapshots) * n_chains, count, n_chains):
            self.run_sweeps(interval, is_scheduled=False)
            yield self._take_snapshot()

    def _adapt_tilts(self, max_iter: int) -> None:
        """Fit the tilts and the other parameters to each other, and then fix both posteriors."""
        tilts = [k for k in self.kernels if isinstance(k, TiltParameterKernel) and k.is_adapting]
        if not tilts:
            return
        layout, columns = self.state.layout, self.state.spec.calibrations
        n_sweeps = count_contraction_sweeps(self.state.augmented_fraction, ADAPTATION_RESIDUAL)
        n_sweeps = min(
            n_sweeps + N_RETAINED_SWEEPS, MAX_ADAPTATION_SWEEPS, max_iter - self.n_sweeps - 1
        )
        history: list[ParameterDraws] = []
        for _ in range(max(n_sweeps, 1)):
            self._run_sweep(self._select_kernels(not history))
            history.append(self.draws)
        for kernel in tilts:
            kernel.stop_adapting(self.state)
        retained = history[-N_RETAINED_SWEEPS:]
        self.kernels = [
            RetainedParameterKernel(
                concatenate_draws(retained), len(retained) * layout.n_chains, columns
            ),
            *(
                kernel
                for kernel in self.kernels
                if not isinstance(kernel, OutcomeParameterKernel)
                and not (isinstance(kernel, PredictorParameterKernel) and kernel.j in columns)
            ),
        ]
        self._reset_history()
        self.run_sweeps(1)

    def _reset_history(self) -> None:
        self.stop_reason = "max_iter"
        self._intervals = [get_update_interval(kernel, self.state) for kernel in self.kernels]
        self._monitor = Monitor(self.state, self.kernels)
        self._statistics: list[Array] = []
        self._recent_draws: list[ParameterDraws] = []
        self._snapshots = []

    def _take_snapshot(self) -> Snapshot:
        return Snapshot(len(self._statistics), self.state.get_imputed_values(), self.draws)

    def _update_snapshots(self) -> None:
        total = len(self._statistics)
        self._snapshots = [s for s in self._snapshots if is_snapshot_kept(s.sweep_count, total)]
        if is_snapshot_kept(total, total):
            self._snapshots.append(self._take_snapshot())

    def _select_kernels(self, select_all: bool) -> list[Kernel]:
        scheduled = zip(self.kernels, self._intervals, strict=True)
        return [k for k, interval in scheduled if select_all or self.n_sweeps % interval == 0]

    def _run_sweep(self, kernels: list[Kernel]) -> None:
        self.draws = run_sweep(kernels, self.state, self.draws, self.rng)
        self.n_sweeps += 1
        self.on_sweep()

    def _compute_thinning_interval(self) -> int:
        # The monitored draws add noise to the imputed values, which hides one sweep's correlation.
        measured = convergence.compute_thinning_interval(np.array(self._statistics)) + 1
        # A short trace underestimates it too. Where missingness depends on y, the fraction of
        # missing information is near the square root of the fraction of missing values.
        expected = count_contraction_sweeps(self.state.augmented_fraction**0.5, THINNING_RESIDUAL)
        return max(measured, min(expected, len(self._statistics)))

    def _collect_parameter_draws(self) -> ParameterDraws:
        """Return evenly spaced draws from the last half of the sweeps, latest first.

        Complete columns get draws too, since they may be missing in new rows.
        """
        spec, n_chains = self.state.spec, self.state.layout.n_chains
        n_sweeps = self._n_stored_sweeps
        if not self.state.layout.missing_rows:
            self.run_sweeps(max(n_sweeps - len(self._statistics), 0))
        indices = np.linspace(len(self._recent_draws) - 1, 0, n_sweeps).astype(int)
        draws = concatenate_draws([self._recent_draws[index] for index in indices])
        if spec.clusters:
            fit_complete_columns(self.state, spec.clusters, draws, self.rng)
        data = self.state.completed
        first_chain = data.select_first_chain(n_sweeps * n_chains)
        data = data._replace(
            values=[np.broadcast_to(x, data.matrix.shape[1:]) for x in self.state.values]
        )
        for j, model in enumerate(spec.models):
            is_closed_form = spec.has_closed_form(j) and spec.columns[j].is_nearly_complete
            if is_closed_form or j not in draws.columns:
                source = first_chain if is_closed_form else data
                draws.columns[j] = model.create_sampler(source)(source, self.rng)
        return draws
