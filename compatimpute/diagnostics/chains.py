"""R-hat and effective sample size, for each incomplete column and for the outcome model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.diagnostics.context import DiagnosticContext
from compatimpute.diagnostics.effective_size import compute_effective_size
from compatimpute.diagnostics.finding import Finding, NotApplicable
from compatimpute.mcmc import Trace, convergence

OUTCOME_MODEL = "(outcome model)"
MIN_SWEEPS = 8  # gives three draws in each half of the retained sweeps
MAX_NAMED = 5
SLOW_REMEDY = "Raise max_iter; if that fails, drop columns that are mostly missing."
SPLIT_REMEDY = (
    "The chains are in different modes, so more sweeps cannot help. Drop mostly missing "
    "columns, use fewer products, or log heavy-tailed columns in the formula."
)


def build_convergence_table(context: DiagnosticContext) -> pd.DataFrame:
    """Return the worst R-hat and effective sample size of each column's monitored statistics."""
    traces = context.origin.traces if context.origin else ()
    columns = _get_monitored_columns(traces)
    labels = [OUTCOME_MODEL if j < 0 else context.get_name(j) for j in columns]
    index = pd.Index(labels, name="column", tupleize_cols=False)
    rows = [_compute_mixing(traces, j) for j in columns]
    return pd.DataFrame(rows, index=index, columns=["r_hat", "effective_size"], dtype=float)


def check_convergence(context: DiagnosticContext) -> Iterator[Finding]:
    """Report the slowly mixing columns if the sampler's convergence criterion was not met."""
    if context.origin is None:
        raise NotApplicable("a long table does not contain the chains")
    if not (traces := context.origin.traces):
        raise NotApplicable("new rows are imputed with fixed parameters; see converged_")
    if not (failed := [trace for trace in traces if not trace.converged]):
        return
    mixing = {j: _compute_mixing(failed, j) for j in _get_monitored_columns(failed)}
    columns = sorted((j for j in mixing if j >= 0), key=lambda j: -np.nan_to_num(mixing[j][0]))
    slow = [j for j in columns if not _has_converged(failed, j)] or columns[:1]
    slow = slow[:MAX_NAMED] + [-1] * (-1 in mixing and not _has_converged(failed, -1))
    description = ", ".join(
        (repr(context.get_name(j)) if j >= 0 else "the outcome model") + _format_mixing(*mixing[j])
        for j in slow
    )
    is_split = any(
        convergence.has_separate_modes(trace.values[: trace.n_burn_in]) for trace in failed
    )
    remedy = SPLIT_REMEDY if is_split else SLOW_REMEDY
    yield Finding(
        "convergence",
        context.get_name(slow[0]),
        f"The chains had not converged after {failed[0].n_burn_in} sweep(s). Not converged: "
        f"{description}. {remedy}",
    )


def _get_monitored_columns(traces: Sequence[Trace]) -> list[int]:
    return list(dict.fromkeys(traces[0].columns.tolist())) if traces else []


def _get_monitored_values(trace: Trace, j: int) -> Array:
    return trace.values[..., trace.columns == j]


def _has_converged(traces: Sequence[Trace], j: int) -> bool:
    return all(
        convergence.has_converged(_get_monitored_values(t, j)[: t.n_burn_in]) for t in traces
    )


def _compute_mixing(traces: Sequence[Trace], j: int) -> tuple[float, float]:
    """Return the largest R-hat of any block, and the effective size of all blocks together."""
    if min(len(trace.values) for trace in traces) < MIN_SWEEPS:
        return np.nan, np.nan
    r_hat, size = 1.0, 0.0
    for trace in traces:
        window = convergence.extract_window(_get_monitored_values(trace, j))
        r_hat = max(r_hat, convergence.compute_split_r_hat(window).max())
        size += compute_effective_size(window).min()
    return r_hat, size


def _format_mixing(r_hat: float, size: float) -> str:
    return "" if np.isnan(r_hat) else f" (R-hat {r_hat:.2f}, effective sample size {size:.0f})"
