"""The two-part predictor model for a column with a point mass."""

from dataclasses import dataclass
from typing import NamedTuple

from compatimpute.predictors.base import Draw, ExtraVariance, ParameterSampler, PredictorModel
from compatimpute.predictors.continuous import ContinuousModel
from compatimpute.predictors.discrete import DiscreteModel
from compatimpute.predictors.distributions import PointMassMixture, normalize_log_weights
from compatimpute.predictors.regressors import CompletedData, RowSubset


class TwoPartDraw(NamedTuple):
    point_mass: Draw
    continuous: Draw


@dataclass(frozen=True)
class SemicontinuousModel(PredictorModel):
    """A logistic model for the point mass, and a continuous one for the other values."""

    point_mass: DiscreteModel
    continuous: ContinuousModel

    def create_sampler(self, data: CompletedData, start: Draw | None = None) -> ParameterSampler:
        point_mass = self.point_mass.create_sampler(data)
        continuous = self.continuous.create_sampler(data, start and start.continuous)
        return lambda data, rng: TwoPartDraw(point_mass(data, rng), continuous(data, rng))

    def get_distribution(
        self, draw: Draw, rows: RowSubset, extra_variance: ExtraVariance | None = None
    ) -> PointMassMixture:
        indicator = self.point_mass.get_distribution(draw.point_mass, rows)
        probability = normalize_log_weights(indicator.log_weight)[1]
        continuous = self.continuous.get_distribution(draw.continuous, rows, extra_variance)
        return PointMassMixture(self.column_spec.point_mass or 0.0, probability, continuous)

    def average_draws(self, draws: Draw) -> Draw:
        return TwoPartDraw(
            self.point_mass.average_draws(draws.point_mass),
            self.continuous.average_draws(draws.continuous),
        )
