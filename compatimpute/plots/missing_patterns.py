"""Plot of missing-data patterns."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from compatimpute._common import check_count
from compatimpute._typing import Array
from compatimpute.data import read_outcome, read_table
from compatimpute.imputers import Imputations
from compatimpute.plots import layout


def missingness(X: Any, y: Any = None, *, max_patterns: int = 15, ax: Axes | None = None) -> Axes:
    """Show the most frequent missing-data patterns, and each column's proportion missing.

    Parameters
    ----------
    X : DataFrame, array-like or Imputations
        The incomplete table, or imputations of it.
    y : array-like, default=None
        The outcome, shown as one more column.
    max_patterns : int, default=15
        Rarer patterns are counted in the axis label.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    check_count("max_patterns", max_patterns)
    names, mask = _build_missing_mask(X, y)
    order = np.argsort(-mask.sum(axis=0), kind="stable")
    patterns, counts = count_patterns(mask[:, order])
    displayed, rare = patterns[:max_patterns], counts[max_patterns:]
    ax = layout.prepare_axes(ax, len(names) + 1, width=max(6, 3.8 + 0.36 * len(displayed)))
    for is_missing, name, style in [
        (False, "observed", dict(marker="o", s=16, color=layout.GREY)),
        (True, "missing", dict(marker="s", s=110, color=layout.ORANGE)),
    ]:
        ax.scatter(*np.nonzero(displayed == is_missing), label=name, linewidths=0, **style)  # type: ignore[arg-type]
    totals = [
        f"{n:,} ({_format_rate(n / len(mask))})" if n else "" for n in mask.sum(axis=0)[order]
    ]
    layout.label_rows(ax, layout.format_labels(names[j] for j in order), totals)
    ax.set_xticks(range(len(displayed)), map(_format_count, counts[:max_patterns]), size="small")
    ax.set_xlim(-0.6, len(displayed) - 0.4)
    suffix = f" ({rare.sum():,} more in {len(rare):,} rarer ones)" if len(rare) else ""
    ax.set_xlabel(f"rows with each pattern{suffix}")
    layout.set_title(ax, f"{(~mask.any(axis=1)).sum():,} of {len(mask):,} rows are complete")
    layout.add_legend(ax)
    return ax


def count_patterns(mask: Array) -> tuple[Array, Array]:
    """Return the distinct rows of a boolean matrix and their counts, the most frequent first."""
    packed, counts = np.unique(np.packbits(mask, axis=1), axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return np.unpackbits(packed[order], axis=1, count=mask.shape[1]) == 1, counts[order]


def _build_missing_mask(X: Any, y: Any) -> tuple[list[Any], Array]:
    is_imputed = isinstance(X, Imputations)
    table = X.completions.table if is_imputed else read_table(X)
    outcome = X.completions.outcome if is_imputed else None
    if y is not None:
        outcome = read_outcome(y, table)
    names, mask = [column.name for column in table.columns], np.isnan(table.values)
    if outcome is None:
        return names, mask
    return [*names, f"{outcome.name} (y)"], np.column_stack([mask, np.isnan(outcome.values[0])])


def _format_rate(proportion: float) -> str:
    return "<1%" if proportion < 0.005 else f"{proportion:.0%}"


def _format_count(count: int) -> str:
    return str(count) if count < 10_000 else f"{count / 1000:.0f}k"
