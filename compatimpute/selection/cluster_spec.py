"""The part of a specification that describes clustered rows."""

from dataclasses import dataclass

from compatimpute._typing import Array
from compatimpute.design import Design


@dataclass(frozen=True)
class ClusterSpec:
    """The clusters, and the latent columns that follow the table's own.

    A latent column is constant within clusters, and holds a random effect or a cluster mean. It
    enters the outcome's design or the regressor matrix like any column, so the cell kernels and
    the prediction of new rows need not know of clusters.

    Attributes
    ----------
    column : int
        The index of the grouping column.
    labels : ndarray
        Its sorted distinct values in the training rows.
    table_width : int
        The number of columns before the latent ones.
    cluster_level_columns : frozenset of int
        The table's columns that are constant within clusters.
    mean_columns : frozendict
        For a row-level column, each of its regressors' indices with the column of its means.
    effect_columns, effect_regressors : frozendict
        For a row-level column, the columns and the regressor indices of its random intercepts,
        one for each linear predictor of its model.
    outcome_columns : tuple of int
        The outcome's random effects. They multiply `random_design` in the outcome's last terms.
    random_design : Design or None
    """

    column: int
    labels: Array
    table_width: int
    cluster_level_columns: frozenset[int]
    mean_columns: frozendict[int, tuple[tuple[int, int], ...]]
    effect_columns: frozendict[int, tuple[int, ...]]
    effect_regressors: frozendict[int, Array]
    outcome_columns: tuple[int, ...]
    random_design: Design | None
