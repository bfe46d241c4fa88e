"""The design of a complex survey, and its weights, strata and clusters in one table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data.column import Column, format_values, get_column_index
from compatimpute.data.table import Table


@dataclass(frozen=True)
class SurveyDesign:
    """The columns of X that describe how a survey's rows were sampled.

    Give any of the three. They must be complete; they stay in X and are returned unchanged.

    Parameters
    ----------
    weights : str, default=None
        The sampling weights, on any scale. A row with weight 0 is imputed, but not analysed.
    strata : str, default=None
        The strata of the first sampling stage. Each needs at least two clusters.
    cluster : str, default=None
        The primary sampling units, nested in the strata: one label in two strata is two clusters.
        None makes each row a cluster.

    Examples
    --------
    >>> SurveyDesign(weights="w", cluster="psu")
    SurveyDesign(weights='w', strata=None, cluster='psu')
    """

    weights: Hashable | None = None
    strata: Hashable | None = None
    cluster: Hashable | None = None

    def __post_init__(self) -> None:
        if not self.get_roles():
            raise ValueError("SurveyDesign needs at least one of weights, strata and cluster.")
        for role, name in self.get_roles().items():
            if not pd.api.types.is_hashable(name):
                raise TypeError(
                    f"{role} must be the name of a column of X; got a {type(name).__name__}. "
                    "Add it to X as a column."
                )

    def get_roles(self) -> dict[str, Hashable]:
        """Return the column name of each parameter that is given."""
        names = {field.name: getattr(self, field.name) for field in fields(self)}
        return {role: name for role, name in names.items() if name is not None}

    def get_column_indices(self, columns: Sequence[Column]) -> list[int]:
        """Return the indices of the design's columns.

        Parameters
        ----------
        columns : sequence of Column
        """
        return [get_column_index(columns, name) for name in self.get_roles().values()]


def check_survey(survey: object) -> None:
    """Raise unless the argument ``survey`` is a `SurveyDesign` or None."""
    if not isinstance(survey, SurveyDesign | None):
        raise TypeError(
            "survey must be None or a SurveyDesign, such as SurveyDesign(weights='w'); got "
            f"{survey!r}."
        )


@dataclass(frozen=True, eq=False)
class SurveySample:
    """Each row's weight and cluster index, and each cluster's stratum index."""

    weights: Array
    clusters: Array
    cluster_strata: Array

    @classmethod
    def from_table(cls, design: SurveyDesign, table: Table) -> Self:
        """Read and validate the design's columns."""
        row_count = len(table.values)
        values = {
            role: read_design_column(table, role, name) for role, name in design.get_roles().items()
        }
        labels, strata = np.unique(values.get("strata", np.zeros(row_count)), return_inverse=True)
        units = np.unique(values.get("cluster", np.arange(row_count)), return_inverse=True)[1]
        keys, clusters = np.unique(strata * row_count + units, return_inverse=True)
        cluster_strata = keys // row_count
        if (is_single := np.bincount(cluster_strata) < 2).any():
            raise ValueError(_describe_single_cluster_strata(design, table, labels[is_single]))
        if "weights" in values and not values["weights"].any():
            raise ValueError(f"The survey column weights={design.weights!r} is zero in all rows.")
        return cls(values.get("weights", np.ones(row_count)), clusters, cluster_strata)

    def compute_covariance(self, influence: Array, rows: Array) -> Array:
        """Return the with-replacement covariance of the totals of (quantities, rows) values.

        Rows outside `rows` contribute zero, and their clusters still count: domain estimation.
        """
        strata, clusters = self.cluster_strata, self.clusters[rows]
        sizes = np.bincount(strata)
        totals = np.array([np.bincount(clusters, values, len(strata)) for values in influence])
        means = np.array([np.bincount(strata, values) for values in totals]) / sizes
        deviations = (totals - means[:, strata]) * np.sqrt(sizes / (sizes - 1))[strata]
        return deviations @ deviations.T

    def count_degrees_of_freedom(self, rows: Array) -> int:
        """Return the number of clusters less the number of strata, of those that contain `rows`."""
        is_occupied = np.bincount(self.clusters[rows], minlength=len(self.cluster_strata)) > 0
        return int(
            is_occupied.sum() - np.count_nonzero(np.bincount(self.cluster_strata[is_occupied]))
        )


def read_design_column(table: Table, role: str, name: Hashable) -> Array:
    """Return a design column after checking that it is complete, and that weights are valid."""
    j = get_column_index(table.columns, name)
    values, subject = table.values[:, j], f"The survey column {role}={name!r}"
    if missing_count := np.isnan(values).sum():
        raise ValueError(
            f"{subject} must be complete; it has {missing_count:,} missing value(s). Design "
            "columns are not imputed: correct or drop those rows."
        )
    if role == "weights" and table.columns[j].levels is not None:
        raise ValueError(f"{subject} must contain numbers, not categories.")
    if role == "weights" and values.min() < 0:
        raise ValueError(f"{subject} must not be negative; its minimum is {values.min():g}.")
    return values


def _describe_single_cluster_strata(design: SurveyDesign, table: Table, codes: Array) -> str:
    unit = "row" if design.cluster is None else f"cluster of {design.cluster!r}"
    if design.strata is None:
        return f"The sample has only one {unit}, so its variance cannot be estimated."
    levels = table.columns[get_column_index(table.columns, design.strata)].levels
    labels = [f"{code:g}" if levels is None else levels[int(code)] for code in codes]
    return (
        f"strata={design.strata!r} has only one {unit} in stratum {format_values(labels)}, so "
        "its variance cannot be estimated. Merge it with a similar stratum. For a subpopulation, "
        "keep all rows and pass rows= to pool()."
    )
