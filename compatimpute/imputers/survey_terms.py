"""The terms through which a survey design enters the imputation's outcome and predictor models.

A weighted analysis is consistent if the imputations are right given the weights. So every model
conditions on the log weight and on its products with the other terms. Strata get fixed effects
and clusters get random intercepts, so that imputed values vary between them as observed ones do.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Column, Outcome, SurveyDesign, SurveySample, Table, get_column_index
from compatimpute.data.survey import read_design_column
from compatimpute.design import Formula, build_imputation_design, parse_formula
from compatimpute.design.names import quote_name
from compatimpute.design.terms import Term, build_column_factor, drop_duplicates, sort_by_degree
from compatimpute.families import Family
from compatimpute.imputers.clusters import Grouping
from compatimpute.mixed.fitting import supports_random_effects

# Beyond these limits, fixed effects are slow or overfitted, and random intercepts replace them.
MAX_FIXED_STRATA = 50
MIN_ROWS_PER_FIXED_STRATUM = 10


@dataclass(frozen=True)
class SurveyTerms:
    """The role of each design column in the sampler's table, by column index.

    Attributes
    ----------
    design : SurveyDesign
    weight : int or None
        The weights, if they vary given y.
    weight_quantiles : ndarray or None
        The minimum, median and maximum of the positive weights; None if the formula reads the
        column, which must then stay untransformed.
    fixed_stratum : int or None
        The strata, if they get fixed effects.
    grouping : int or None
        The column that gets random intercepts: the clusters, or else too many strata.
    nesting : tuple or None
        The strata and their sorted values, if cluster labels repeat between strata.
    unused : tuple of int
        The design columns that no model reads.
    """

    design: SurveyDesign
    weight: int | None
    weight_quantiles: Array | None
    fixed_stratum: int | None
    grouping: int | None
    nesting: tuple[int, Array] | None
    unused: tuple[int, ...]

    @classmethod
    def from_table(
        cls, design: SurveyDesign, table: Table, outcome: Outcome, formula: Formula
    ) -> Self:
        """Validate the design, and assign the roles."""
        if formula.random is not None:
            raise ValueError(
                "survey cannot be combined with random effects. Remove the term with |; "
                "SurveyDesign(cluster=...) gives cluster-robust errors."
            )
        sample, row_count = SurveySample.from_table(design, table), len(table.values)
        indices = {
            r: get_column_index(table.columns, name) for r, name in design.get_roles().items()
        }
        informative = {
            r: j for r, j in indices.items() if not _is_redundant(table.values[:, j], outcome)
        }
        in_formula = formula.variables.union(formula.strata)
        weight, quantiles = informative.get("weights"), None
        if weight is not None and weight not in in_formula:
            quantiles = np.quantile(sample.weights[sample.weights > 0], [0, 0.5, 1])
        stratum_count, cluster_count = sample.cluster_strata[-1] + 1, len(sample.cluster_strata)
        stratum, cluster = (
            informative.get("strata"),
            indices.get("cluster"),
        )
        is_fixed = stratum_count <= min(MAX_FIXED_STRATA, row_count / MIN_ROWS_PER_FIXED_STRATUM)
        grouping, nesting = None, None
        if cluster is not None and cluster not in in_formula and cluster_count < row_count:
            grouping = cluster
            if stratum is not None and len(np.unique(table.values[:, cluster])) < cluster_count:
                nesting = stratum, np.unique(table.values[:, stratum])
        elif not is_fixed and stratum not in in_formula:
            grouping = stratum
        fixed_stratum = stratum if is_fixed and stratum not in formula.strata else None
        unused = set(indices.values()).difference(in_formula, (weight, fixed_stratum, grouping))
        return cls(design, weight, quantiles, fixed_stratum, grouping, nesting, tuple(unused))

    @property
    def moderators(self) -> list[int]:
        """The columns that interact with the others in the predictor models."""
        return [] if self.weight is None else [self.weight]

    @property
    def unmoderated(self) -> list[int]:
        """The strata, whose products with the weight would double the number of fixed effects."""
        return [] if self.fixed_stratum is None else [self.fixed_stratum]

    def check_new_rows(self, table: Table) -> None:
        """Raise if a design column has a missing value, or a weight is negative."""
        for role, name in self.design.get_roles().items():
            read_design_column(table, role, name)

    def encode_table(self, table: Table) -> Table:
        """Return the table with log weights, nested cluster codes and constant unused columns."""
        values, columns = table.values.copy(order="F"), list(table.columns)
        if self.weight_quantiles is not None:
            (low, median, high), weights = self.weight_quantiles, values[:, self.weight]
            values[:, self.weight] = np.log(
                np.where(weights > 0, weights.clip(low, high) / median, 1)
            )
        if self.nesting is not None:
            j, strata = self.nesting
            values[:, self.grouping] *= len(strata) + 1
            values[:, self.grouping] += strata.searchsorted(table.values[:, j])
        for j in self.unused:
            values[:, j] *= 0  # NaN, which stands for an unseen label, stays missing
            columns[j] = Column(columns[j].name)
        return replace(table, values=values, columns=tuple(columns))

    def extend_formula(self, formula: Formula) -> Formula:
        """Return the formula with the strata, the weight, and its products with every term."""
        terms, columns = list(formula.terms), formula.columns
        if (j := self.weight) is not None:
            weight = Term((build_column_factor(columns, j, quote_name(str(columns[j].name))),))
            terms += [weight, *(term * weight for term in formula.terms)]
        if (j := self.fixed_stratum) is not None:
            name = quote_name(str(columns[j].name))
            terms += parse_formula(name if columns[j].levels else f"C({name})", columns).terms
        return replace(formula, terms=sort_by_degree(drop_duplicates(terms)))

    def create_grouping(self, table: Table, family: Family) -> Grouping | None:
        """Return the random intercepts, which y gets too if its family supports them."""
        if self.grouping is None:
            return None
        if not supports_random_effects(family):
            return Grouping(self.grouping)
        intercept = parse_formula("1", table.columns).without_auxiliaries()
        return Grouping(
            self.grouping, build_imputation_design(intercept, table.columns, table.values)
        )


def _is_redundant(values: Array, outcome: Outcome) -> bool:
    """Whether a design column is constant, or a function of a complete categorical y.

    The draws are already conditional on y. As a term, such a column would separate y's categories,
    as in a case-control study, and so remove the likelihood from every conditional.
    """
    codes = outcome.values[0]
    if outcome.levels is None or np.isnan(codes).any():
        codes = np.zeros(len(values))
    _, first_rows, groups = np.unique(codes, return_index=True, return_inverse=True)
    return np.array_equal(values, values[first_rows][groups])
