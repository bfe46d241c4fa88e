"""The immutable specification of every model that the sampler fits."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.calibration import ColumnCalibration
from compatimpute.constraints import ConstraintSet
from compatimpute.design import Design
from compatimpute.families import Family
from compatimpute.predictors import ColumnSpec, PredictorModel
from compatimpute.predictors.continuous import ContinuousModel
from compatimpute.predictors.discrete import (
    ConstantModel,
    CountModel,
    DiscreteModel,
    LargeNominalModel,
)
from compatimpute.predictors.discriminant import DiscriminantModel
from compatimpute.predictors.regressors import Feature, Regressors
from compatimpute.predictors.semicontinuous import SemicontinuousModel
from compatimpute.predictors.support import UNBOUNDED, Bounds, Support
from compatimpute.selection.cluster_spec import ClusterSpec

N_COMPONENTS = 4
MAX_NEWTON_PARAMETERS = 50  # of a nominal model, whose information costs their square in each row

type Pair = tuple[int, int]


@dataclass(frozen=True)
class OutcomeModel:
    """The analysis model that the draws must be compatible with."""

    design: Design
    family: Family
    support: Support = field(default=Support(), kw_only=True)  # of the imputed values of y
    is_robust: bool = False  # whether model selection may replace the family's errors
    has_extended_errors: bool = False  # whether it has
    is_calibratable: bool = False  # whether the imputed values of y may be tilted
    censoring_bounds: Bounds = UNBOUNDED  # a floor and a ceiling at which y has point masses


@dataclass(frozen=True)
class ModelExtensions:
    """What a predictor model adds to linear terms and homoscedastic normal errors."""

    nonlinear_terms: tuple[Feature, ...] = ()
    scale_terms: tuple[Feature, ...] = ()
    is_mixture: bool = False
    error_scale: float = 1.0


@dataclass(frozen=True)
class ImputationSpec:
    """The outcome model and a predictor model for each column.

    Attributes
    ----------
    columns, own_indices, linear_indices, extensions : tuple
        For each column: its specification, the indices of the regressors that encode it, those of
        its model's linear terms, and the rest of its model.
    regressors : Regressors
    outcome : OutcomeModel or None
    passive_columns : frozenset of int
        Columns that are imputed, but are regressors in no model.
    collinear_pairs : frozendict
        Each (leader, follower) pair that is drawn jointly, with the error scale of the leader's
        model without the follower.
    constraints : ConstraintSet
        The rules that every completed row satisfies.
    disjoint_pairs : tuple
        Pairs of columns that are not observed together; neither is a regressor of the other.
    direct_columns : frozenset of int
        Mostly missing columns that are imputed from a regression on their observed rows.
    clusters : ClusterSpec or None
    downstream_columns : frozenset of int
        The passive columns that are not functions of others; they are regressors of each other.
    formula_columns : frozenset of int
        The columns that the user's formula names; they are calibrated together.
    calibratable_columns : frozenset of int
        Columns whose conditional may be tested and corrected on the observed rows.
    calibrations : frozendict
        The tilt of each column whose conditional shows lack of fit in those rows.
    shrinkage : ndarray or None
        The matrix that multiplies each draw of the outcome's coefficients.
    is_for_prediction : bool
        Whether the draws serve a predictive model, which small errors in coefficients do not
        affect. Models are then selected in one round, and no conditional is calibrated.
    """

    columns: tuple[ColumnSpec, ...]
    own_indices: tuple[Array, ...]
    linear_indices: tuple[Array, ...]
    extensions: tuple[ModelExtensions, ...]
    regressors: Regressors
    outcome: OutcomeModel | None
    passive_columns: frozenset[int]
    collinear_pairs: frozendict[Pair, float] = field(default_factory=frozendict)
    disjoint_pairs: tuple[Pair, ...] = ()
    direct_columns: frozenset[int] = frozenset()
    constraints: ConstraintSet = field(default_factory=ConstraintSet)
    clusters: ClusterSpec | None = None
    downstream_columns: frozenset[int] = frozenset()
    formula_columns: frozenset[int] = frozenset()
    calibratable_columns: frozenset[int] = frozenset()
    calibrations: frozendict[int, ColumnCalibration] = field(default_factory=frozendict)
    shrinkage: Array | None = None
    is_for_prediction: bool = False

    @cached_property
    def models(self) -> tuple[PredictorModel, ...]:
        """The model of each column given the others."""
        return tuple(
            self._build_model(j, extensions, self.get_regressor_indices(j))
            for j, extensions in enumerate(self.extensions)
        )

    @cached_property
    def leader_models(self) -> dict[Pair, PredictorModel]:
        """The model of each collinear pair's leader, given all columns but the follower."""
        return {
            (j, k): self._build_model(
                j,
                ModelExtensions(
                    is_mixture=self.columns[j].allows_mixture and not self.has_closed_form(j),
                    error_scale=error_scale,
                ),
                self.get_regressor_indices(j, excluded_column=k),
            )
            for (j, k), error_scale in self.collinear_pairs.items()
        }

    @property
    def n_extensions(self) -> int:
        """The number of added terms, mixtures, collinear pairs and tilts; it never decreases."""
        count = sum(len(e.nonlinear_terms + e.scale_terms) + e.is_mixture for e in self.extensions)
        has_extended_errors = self.outcome is not None and self.outcome.has_extended_errors
        return count + len(self.collinear_pairs) + len(self.calibrations) + has_extended_errors

    def has_closed_form(self, j: int) -> bool:
        """Return whether column j's model is linear, and drawn from the cross-products alone.

        An incomplete derived column must reproduce an exact function, and random intercepts need
        a likelihood, so those are excluded.
        """
        # A direct or a defined column's own model is only a fallback.
        if j in self.direct_columns or (j in self.constraints.definitions and not self.clusters):
            return True
        column = self.columns[j]
        is_derived = j in self.passive_columns and column.missing_fraction > 0
        is_linear = not column.is_user_specified or column.kind in ("normal", "lognormal")
        return column.is_nearly_complete and is_linear and not (is_derived or self.clusters)

    def build_direct_model(self, j: int, score_indices: Array) -> PredictorModel:
        """Return the model of a direct column given its regressors and the outcome's scores."""
        indices = np.append(self.linear_indices[j], score_indices)
        return replace(self, direct_columns=frozenset())._build_model(j, ModelExtensions(), indices)

    def has_same_model(self, other: ImputationSpec, j: int) -> bool:
        """Return whether column j's model has the same terms and errors under `other`."""
        first, second = self.extensions[j], other.extensions[j]
        is_same_mean = np.array_equal(self.get_regressor_indices(j), other.get_regressor_indices(j))
        return is_same_mean and replace(first, error_scale=second.error_scale) == second

    def split_active_passive(self, columns: Collection[int]) -> tuple[list[int], list[int]]:
        passive = [j for j in columns if j in self.passive_columns]
        return [j for j in columns if j not in self.passive_columns], passive

    @cached_property
    def exclusion_mask(self) -> Array:
        """The (columns, columns) mask of the columns that each column's model must not use."""
        mask = np.eye(len(self.columns), dtype=bool)
        for j, k in self.disjoint_pairs:
            mask[j, k] = mask[k, j] = True
        for j in self.constraints.independent_columns:
            mask[j, self.constraints.get_descendants(j)] = True
        return mask

    def get_regressor_indices(self, j: int, excluded_column: int | None = None) -> Array:
        """Return the regressors of column j's mean, less those that use `excluded_column`."""
        nonlinear = self.regressors.get_indices(self.extensions[j].nonlinear_terms)
        indices = np.append(self.linear_indices[j], nonlinear)
        if self.clusters and j in self.clusters.effect_columns:  # the kernels expect them last
            indices = np.append(indices, self.clusters.effect_regressors[j])
        if excluded_column is None:
            return indices
        return indices[~self.regressors.dependencies[indices, excluded_column]]

    def _build_model(self, j: int, extensions: ModelExtensions, indices: Array) -> PredictorModel:
        column = self.columns[j]
        if column.is_constant:
            return ConstantModel(j, column, indices)
        if column.is_discrete and column.values is not None:
            return self._build_discrete_model(j, indices, column.values, self.own_indices[j])
        continuous = ContinuousModel(
            j,
            column,
            indices,
            target_index=self.own_indices[j][0],
            has_nonlinear_terms=bool(extensions.nonlinear_terms),
            n_components=N_COMPONENTS if extensions.is_mixture else 1,
            scale_indices=self.regressors.get_indices(extensions.scale_terms),
            error_scale=extensions.error_scale,
        )
        if column.point_mass is None:
            return continuous
        indicator = self._build_discrete_model(j, indices, np.arange(2.0), self.own_indices[j][1:])
        return SemicontinuousModel(j, column, indices, indicator, continuous)

    def _build_discrete_model(
        self, j: int, indices: Array, values: Array, target_indices: Array
    ) -> DiscreteModel:
        column = self.columns[j]
        if self.has_closed_form(j):
            return DiscriminantModel(j, column, indices, values, target_indices)
        is_large = (len(values) - 1) * len(indices) > MAX_NEWTON_PARAMETERS
        if column.kind == "nominal" and is_large and not self.clusters:
            return LargeNominalModel(j, column, indices, values)
        model_class = CountModel if column.kind == "count" else DiscreteModel
        return model_class(j, column, indices, values, is_exact=not self.is_for_prediction)
