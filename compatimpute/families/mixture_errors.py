"""The linear model with mixture errors, which imputation uses when y's errors are not normal.

Under normal errors only an extreme draw of x can explain an outlying y, and that biases the slopes.
"""

from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_linear_predictor
from compatimpute.estimation.log_weights import compute_logsumexp, sample_categorical
from compatimpute.estimation.mixture_regression import MixtureRegression
from compatimpute.families.base import Nuisance, Parameters, Posterior, Terms
from compatimpute.families.gaussian import ConjugatePosterior, Gaussian

N_COMPONENTS = 3
# The range over which the error scale depends on eta, in standard deviations of y about its centre.
MAX_STANDARDISED_ETA = 2.5


class ErrorMixture(NamedTuple):
    """The parameters of the error distribution."""

    centre: Array  # (chains, 1): the mean of eta
    growth: Array  # (chains, 1): the slope of the log error scale in standardised eta
    log_weight: Array  # (chains, components), as are the next two
    offset: Array
    sd: Array


class MixtureErrors(Gaussian):
    """y = eta + exp(growth * eta) * e, on y's standardised scale, where e is a normal mixture.

    `error_size` and `min_sd` are in standard deviations of y.
    """

    is_gaussian = False
    is_log_concave = False
    errors = "mixture"

    def __init__(self, values: Array, error_size: float, min_sd: float, has_growth: bool) -> None:
        self.scale = values.std()
        self.error_size, self.min_sd, self.has_growth = error_size, min_sd, has_growth

    def compute_row_statistics(self, y: Response, nuisance: Nuisance) -> Terms:
        return y.values, *np.hstack(nuisance).T[..., None]

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        y, centre, growth, *components = terms
        log_weight, offset, sd = np.reshape(components, (3, N_COMPONENTS, *centre.shape))
        log_size = growth * self.standardise_eta(eta[0], centre)
        squares = np.square(((y - eta[0]) * np.exp(-log_size) - offset) / sd) / 2
        return compute_logsumexp(log_weight - np.log(sd) - squares) - log_size

    def compute_directional_derivatives(
        self, eta: Array, slope: Array, terms: Terms
    ) -> tuple[Array, Array]:
        """Return those of normal errors of the typical size; no sampler needs the exact ones."""
        return super().compute_directional_derivatives(
            eta, slope, (terms[0], np.asarray(self.error_size * self.scale) ** 2)
        )

    def standardise_eta(self, eta: Array, centre: Array) -> Array:
        return np.clip((eta - centre) / self.scale, -MAX_STANDARDISED_ETA, MAX_STANDARDISED_ETA)

    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        return _MixturePosterior(self, ConjugatePosterior(design, y, n_changing, n_informative))

    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        """Return the coefficients alone: the components trade off slowly, and harmlessly."""
        return parameters.coef[:, 0]

    def summarise_draws(self, draws: Parameters) -> Parameters:
        """Return the latest draw: chains order the components differently, so a mean is invalid."""
        return draws.map_arrays(lambda array: array[:1])

    def simulate(
        self, eta: Array, nuisance: Nuisance, y: Response, rng: np.random.Generator
    ) -> Array:
        centre, growth, log_weight, offset, sd = nuisance
        each_row = log_weight.T[..., None] + np.zeros_like(eta)
        labels = sample_categorical(each_row, rng.random(eta.shape[1:]))
        offset, sd = (np.take_along_axis(part, labels, axis=1) for part in (offset, sd))
        size = np.exp(growth * self.standardise_eta(eta, centre))
        return eta + size * rng.normal(offset, sd)


class _MixturePosterior(Posterior):
    """A least-squares draw of the coefficients, then a Gibbs step for their residuals' mixture.

    The mixture's own likelihood would give a robust regression. Wherever the formula is only
    approximate, its slopes are not the ones that the analysis estimates.
    """

    def __init__(self, family: MixtureErrors, least_squares: Posterior) -> None:
        self.family, self.least_squares = family, least_squares
        self.mixture = MixtureRegression(N_COMPONENTS, family.error_size, family.min_sd, 0, None)

    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        family, coef = self.family, self.least_squares.draw(design, y, rng).coef
        eta, centre = compute_linear_predictor(coef, design), coef[..., 0]
        position = family.standardise_eta(eta, centre)[: int(family.has_growth)]
        drawn = self.mixture.draw(
            (y.values - eta[0]) / family.scale, design[:0], position, None, rng
        )
        sizes = (family.scale * part for part in (drawn.offset - drawn.mean_error, drawn.sd))
        growth = drawn.spread.sum(axis=2)
        return Parameters(coef, ErrorMixture(centre, growth, drawn.log_weight, *sizes))
