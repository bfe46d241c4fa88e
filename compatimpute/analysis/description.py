"""The pooled descriptive table: means, standard deviations, proportions and missing counts."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data import Completions, SurveyDesign, SurveySample
from compatimpute.data.survey import check_survey
from compatimpute.data.variables import Variable, get_variable_index, list_variables

STATISTICS = ["count", "mean", "sd", "proportion", "missing_count"]


def describe_columns(
    completions: Completions, by: Hashable | None, survey: SurveyDesign | None
) -> pd.DataFrame:
    """Average each imputation's statistics; see `Imputations.describe_columns`."""
    check_survey(survey)
    table, variables = completions.table, list_variables(completions)
    weights, excluded = np.ones(len(table.values)), set()
    if survey is not None:
        weights = SurveySample.from_table(survey, table).weights
        excluded.update(survey.get_column_indices(table.columns))
    group_codes = [np.zeros(len(weights), dtype=np.intp)]
    labels: list[Hashable] = ["all"]
    if by is not None:
        excluded.add(k := get_variable_index(completions, by))
        values, labels = variables[k].list_groups()
        group_codes = [
            values.searchsorted(variables[k].build_completed(i))
            for i in range(len(completions) if variables[k].draws.size else 1)
        ]
    excluded.update(
        j for j, c in enumerate(table.columns) if c.is_passthrough or c.is_empty or c.time
    )
    described = [variable for j, variable in enumerate(variables) if j not in excluded]
    blocks = [_describe_variable(v, group_codes, len(labels), weights) for v in described]
    index = pd.MultiIndex.from_tuples(
        [(v.column.name, level) for v in described for level in v.column.levels or [""]],
        names=["column", "level"],
    )
    columns = pd.Index(STATISTICS)
    if by is not None:
        columns = pd.MultiIndex.from_product([labels, STATISTICS], names=[by, None])
    return pd.DataFrame(np.concatenate(blocks).reshape(len(index), -1), index, columns)


def _describe_variable(
    variable: Variable, group_codes: list[Array], group_count: int, weights: Array
) -> Array:
    """Return (levels or 1, groups, statistics), averaged over the imputations."""
    imputation_count = len(variable.draws) if variable.draws.size else len(group_codes)
    statistics = np.array(
        [
            _compute_statistics(
                variable, i, group_codes[i % len(group_codes)], group_count, weights
            )
            for i in range(imputation_count)
        ]
    )
    # A group of an incomplete `by` can be empty in some imputations.
    pooled = np.ma.masked_invalid(statistics).mean(axis=0).filled(np.nan)
    pooled[..., STATISTICS.index("sd")] **= 0.5
    return pooled


@np.errstate(divide="ignore", invalid="ignore")  # empty groups give NaN
def _compute_statistics(
    variable: Variable, i: int, groups: Array, group_count: int, weights: Array
) -> Array:
    """Return imputation i's statistics, with the variance at the index of the SD."""
    values, level_count = variable.build_completed(i), len(variable.column.levels or [""])
    shape, total = (level_count, group_count), np.bincount(groups, weights, group_count)
    mean = variance = proportion = np.full(shape, np.nan)
    if variable.column.levels is None:
        count = np.bincount(groups, weights > 0, group_count)
        mean = np.bincount(groups, weights * values, group_count) / total
        squares = np.bincount(groups, weights * (values - mean[groups]) ** 2, group_count)
        variance = np.where(count > 1, squares / total * count / (count - 1), np.nan)
    else:
        cells = values.astype(np.intp) * group_count + groups
        count = np.bincount(cells, weights > 0, level_count * group_count).reshape(shape)
        proportion = np.bincount(cells, weights, level_count * group_count).reshape(shape) / total
    rows = variable.missing_rows
    missing_count = np.bincount(groups[rows], weights[rows] > 0, group_count)
    return np.stack(np.broadcast_arrays(count, mean, variance, proportion, missing_count), axis=-1)
