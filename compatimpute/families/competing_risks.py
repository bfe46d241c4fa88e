"""Competing risks: one proportional-hazards model for each cause.

The likelihood is the product of the causes' likelihoods, each with the other causes as censoring.
The parameters are therefore independent given complete rows, but a missing value enters them all.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.maximum_likelihood import Fit
from compatimpute.families.base import Nuisance, Parameters, Posterior, RowScores, Terms
from compatimpute.families.survival import HazardEstimator, SurvivalFamily, select_cause


class CauseNuisances(tuple[Nuisance, ...]):
    """Each cause's nuisance parameters; constructed from separate arguments, as a named tuple."""

    def __new__(cls, *nuisances: Nuisance) -> Self:
        return super().__new__(cls, nuisances)

    def __getnewargs__(self) -> tuple[Nuisance, ...]:
        return tuple(self)


class CauseSpecificHazards(SurvivalFamily):
    """A survival family with one linear predictor and one baseline for each event code."""

    predicts_mean = False  # a cause's own mean time would ignore the competing causes

    def __init__(self, family: SurvivalFamily, causes: Sequence[int]) -> None:
        self.family, self.causes, self.n_predictors = family, tuple(causes), len(causes)
        self.name, self.ratio_name = family.name, family.ratio_name
        self.row_metadata = family.row_metadata
        self.nuisance_names = tuple(self._add_suffixes(getattr(family, "nuisance_names", ())))

    def compute_row_statistics(self, y: Response, nuisance: CauseNuisances) -> Terms:
        return tuple(
            term
            for pair in zip(self._split_response(y), nuisance, strict=True)
            for term in self.family.compute_row_statistics(*pair)
        )

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        values = map(
            self.family.compute_log_likelihood, eta[:, None], self._split_terms(terms), strict=True
        )
        return np.add.reduce(list(values))

    def compute_directional_derivatives(
        self, eta: Array, slope: Array, terms: Terms
    ) -> tuple[Array, Array]:
        differentiate = self.family.compute_directional_derivatives
        parts = map(
            differentiate, eta[:, None], slope[:, None], self._split_terms(terms), strict=True
        )
        first, second = np.add.reduce(list(parts))
        return first, second

    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        posteriors = {
            cause: self.family.create_posterior(
                design, select_cause(y, cause), n_changing=n_changing, n_informative=n_informative
            )
            for cause in self.causes
        }
        censoring_times = self.family.estimate_censoring_times(y.select_chain(0))
        return _CauseSpecificPosterior(posteriors, np.tile(censoring_times, (design.shape[1], 1)))

    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        return np.hstack(list(map(self.family.get_monitored_parameters, _split_draw(parameters))))

    def summarise_draws(self, draws: Parameters) -> Parameters:
        return _join_draws(list(map(self.family.summarise_draws, _split_draw(draws))))

    def get_censoring_times(self, nuisance: CauseNuisances) -> Array:
        return self.family.get_censoring_times(nuisance[0])

    def simulate_event_times(
        self, eta: Array, nuisance: CauseNuisances, y: Response, rng: np.random.Generator
    ) -> Array:
        pairs = zip(eta[:, None], nuisance, strict=True)
        return np.concatenate([self.family.simulate_event_times(*pair, y, rng) for pair in pairs])

    def fit(self, design: Array, y: Response, has_intercept: bool = True) -> Fit:
        fits = [self.family.fit(design, part, has_intercept) for part in self._split_response(y)]
        params, covs, log_likelihoods, dfs, diverged = zip(*fits, strict=True)
        return Fit(
            np.concatenate(params),
            block_diag(*covs),
            sum(log_likelihoods),
            min(dfs),
            np.concatenate(diverged),
        )

    def compute_row_scores(self, params: Array, design: Array, y: Response) -> RowScores:
        parts = (self.family.compute_row_scores(*a) for a in self._split_fit(params, design, y))
        return RowScores(*map(np.vstack, zip(*parts, strict=True)))

    def compute_total_log_likelihood(self, params: Array, design: Array, y: Response) -> float:
        arguments = self._split_fit(params, design, y)
        return sum(self.family.compute_total_log_likelihood(*part) for part in arguments)

    def create_hazard_estimator(self, params: Array, design: Array, y: Response) -> HazardEstimator:
        estimators = [
            self.family.create_hazard_estimator(*part)
            for part in self._split_fit(params, design, y)
        ]
        return lambda *rows: [hazard for estimate in estimators for hazard in estimate(*rows)]

    def predict(self, params: Array, design: Array) -> Array:
        parts = np.split(params, self.n_predictors)
        return np.vstack([self.family.predict(part, design) for part in parts])

    def get_parameter_names(
        self, design_names: Sequence[str], levels: Sequence[Any] | None = None
    ) -> list[str]:
        return self._add_suffixes(self.family.get_parameter_names(design_names))

    def get_parameter_term_indices(self, design_names: Sequence[str]) -> Array:
        return np.tile(self.family.get_parameter_term_indices(design_names), self.n_predictors)

    def _add_suffixes(self, names: Sequence[str]) -> list[str]:
        return [f"{name}[{cause}]" for cause in self.causes for name in names]

    def _split_response(self, y: Response) -> list[Response]:
        return [select_cause(y, cause) for cause in self.causes]

    def _split_terms(self, terms: Terms) -> Iterator[Terms]:
        return batched(terms, len(terms) // self.n_predictors, strict=True)

    def _split_fit(
        self, params: Array, design: Array, y: Response
    ) -> Iterator[tuple[Array, Array, Response]]:
        for cause, part in zip(self.causes, np.split(params, self.n_predictors), strict=True):
            yield part, design, select_cause(y, cause)


class _CauseSpecificPosterior(Posterior):
    """Independent draws for each cause, with the censoring times of the whole outcome."""

    def __init__(self, posteriors: dict[int, Posterior], censoring_times: Array) -> None:
        self.posteriors, self.censoring_times = posteriors, censoring_times

    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        draws = []
        for cause, posterior in self.posteriors.items():
            coef, nuisance = posterior.draw(design, select_cause(y, cause), rng)
            draws.append(Parameters(coef, nuisance._replace(censoring_times=self.censoring_times)))
        return _join_draws(draws)

    def draw_independent(self, last: Parameters, rng: np.random.Generator) -> Parameters:
        pairs = zip(self.posteriors.values(), _split_draw(last), strict=True)
        return _join_draws([posterior.draw_independent(draw, rng) for posterior, draw in pairs])


def _split_draw(draw: Parameters) -> list[Parameters]:
    return [Parameters(draw.coef[:, k, None], nuisance) for k, nuisance in enumerate(draw.nuisance)]


def _join_draws(draws: Sequence[Parameters]) -> Parameters:
    coef, nuisances = zip(*draws, strict=True)
    return Parameters(np.concatenate(coef, axis=1), CauseNuisances(*nuisances))
