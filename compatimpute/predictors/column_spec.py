"""The specification of one column: its kind, transform and support."""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.predictors.support import Bounds, Support
from compatimpute.predictors.transforms import Transform

CONTINUOUS_KINDS = ("normal", "lognormal", "flexible")
CATEGORY_KINDS = ("binary", "nominal", "ordinal", "observed")
KINDS = (*CONTINUOUS_KINDS, *CATEGORY_KINDS, "count", "semicontinuous")
# Below this missing fraction, a misspecified predictor model has little effect on the analysis.
MAX_NEARLY_COMPLETE_FRACTION = 0.05
# A mixture costs a weighted regression per draw. Below this, the error shape has little effect.
MIN_MIXTURE_MISSING_FRACTION = 0.15


@dataclass(frozen=True)
class ColumnSpec:
    """How one column is modelled."""

    kind: str
    n_observed: int
    observed_range: Bounds
    transform: Transform
    standardizer: Transform  # the identity transform, fitted to the observed values
    support: Support
    is_user_specified: bool  # whether `predictors=` gave the kind
    is_adaptive: bool  # whether model selection may extend the model
    values: Array | None = None  # the possible values; continuous draws are rounded to them
    point_mass: float | None = None
    is_discrete: bool = False
    is_factor: bool = False
    missing_fraction: float = 0.0

    @property
    def is_constant(self) -> bool:
        return self.observed_range[0] == self.observed_range[1]

    @property
    def is_nearly_complete(self) -> bool:
        return self.missing_fraction < MAX_NEARLY_COMPLETE_FRACTION

    @property
    def allows_mixture(self) -> bool:
        return self.is_adaptive and self.missing_fraction >= MIN_MIXTURE_MISSING_FRACTION

    @property
    def n_values(self) -> float:
        return np.inf if self.values is None else len(self.values)

    def round_values(self, x: Array) -> Array:
        """Round draws to the precision of the observed values."""
        if self.is_discrete:
            return x
        if self.values is not None:
            return self.values[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, x)]
        rounded = self.support.round_values(x)
        return rounded if self.point_mass is None else np.where(x == self.point_mass, x, rounded)
