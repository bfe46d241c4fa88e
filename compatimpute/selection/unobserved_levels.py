"""Find columns that are missing throughout one level of another, as after a skipped question."""

from collections.abc import Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import ConstraintSet, deduce_values
from compatimpute.data import Column
from compatimpute.design.names import quote_name

MAX_LEVELS = 12
SIGNIFICANCE_LEVEL = 1e-4  # over all pairs of columns


def find_unobserved_levels(table: Array, targets: list[int]) -> dict[int, tuple[int, float]]:
    """Return, for each of `targets` that has one, a column and the level in which it is missing."""
    is_observed = ~np.isnan(table)
    found: dict[int, tuple[float, int, float]] = {}
    for k, x in enumerate(table if targets else []):
        if (
            len(np.unique(x[:1000])) > MAX_LEVELS + 1
            or len(levels := np.unique(x[x == x])) > MAX_LEVELS
        ):
            continue
        observed = is_observed[np.ix_(targets, is_observed[k])]
        indicators = (x[is_observed[k], None] == levels).astype(np.float32)
        with np.errstate(divide="ignore"):
            log_chance = np.log1p(-observed.mean(axis=1, keepdims=True)) * indicators.sum(axis=0)
        threshold = np.log(SIGNIFICANCE_LEVEL / len(targets) / len(table))
        for i, level in np.argwhere((observed @ indicators == 0) & (log_chance < threshold)):
            candidate = log_chance[i, level], k, levels[level]
            found[targets[i]] = min(found.get(targets[i], candidate), candidate)
    return {j: (k, level) for j, (_, k, level) in found.items()}


def describe_unobserved_levels(
    table: Array, columns: Sequence[Column], constraints: ConstraintSet
) -> str | None:
    """Return a warning about the columns whose unobserved level no declared rule explains."""
    table = deduce_values(constraints, table)
    explained = {c.censored_column for c in constraints.constraints} | set(constraints.definitions)
    incomplete = np.flatnonzero(np.isnan(table).any(axis=1)).tolist()
    found = find_unobserved_levels(table, [j for j in incomplete if j not in explained])
    if not found:
        return None
    conditions = {}
    for j, (k, code) in found.items():
        source, labels = str(columns[k].name), columns[k].levels
        value = f"{code:g}" if labels is None else repr(labels[int(code)])
        conditions[columns[j].name] = f"{quote_name(source)} == {value}"
    name, condition = next(iter(conditions.items()))
    cases = "; ".join(f"{name!r} wherever {text}" for name, text in conditions.items())
    return (
        f"Columns are missing in every row of another column's level: {cases}. They were imputed "
        "as if they were not measured there, by extrapolation from the other levels. If they do "
        f"not apply there, pass skip_patterns={{{name!r}: ({condition!r}, value)}}."
    )
