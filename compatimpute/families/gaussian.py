"""The normal linear model."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_cross_products, iter_row_chunks, whiten
from compatimpute.estimation.maximum_likelihood import Fit
from compatimpute.estimation.normal_regression import compute_ridge_penalty, draw_normal_regression
from compatimpute.families.base import Family, Parameters, Posterior, RowScores, Terms


class Gaussian(Family):
    """Linear regression with normal errors; ``nuisance`` contains their variance."""

    name = "gaussian"
    outcome_kind = "numeric"
    is_gaussian = True
    errors = "normal"
    min_sd = 0.0  # of the errors in posterior draws, as a proportion of y's standard deviation

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        return y.values, nuisance[:, :1]

    def compute_residual_and_variance(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        """Return y - eta and the error variance."""
        y, variance = terms
        return y - eta[0], variance

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        residual, variance = self.compute_residual_and_variance(eta, terms)
        return -0.5 / variance * residual**2

    def compute_directional_derivatives(
        self, eta: Array, slope: Array, terms: Terms
    ) -> tuple[Array, Array]:
        residual, variance = self.compute_residual_and_variance(eta, terms)
        gain = slope[0] / variance
        first = gain * residual
        return first, np.broadcast_to(-gain * slope[0], first.shape)

    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        return ConjugatePosterior(design, y, n_changing, n_informative, self.min_sd)

    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        return np.hstack([parameters.coef[:, 0], np.log(parameters.nuisance)])

    def simulate(self, eta: Array, nuisance: Array, y: Response, rng: np.random.Generator) -> Array:
        return eta + np.sqrt(nuisance) * rng.standard_normal(eta.shape)

    def fit(self, design: Array, y: Response, has_intercept: bool = True) -> Fit:
        n_terms, n_rows = design.shape
        columns, back_transform = whiten(design, has_intercept)
        centre = y.values.mean() * has_intercept
        weighted = y.apply_weights(columns)
        inverse = np.linalg.inv(weighted @ columns.T)
        coef = inverse @ (weighted @ (y.values - centre))
        squares = np.sum(y.apply_weights((y.values - centre - coef @ columns) ** 2))
        params = back_transform @ coef
        params[:1] += centre
        df = n_rows - n_terms
        cov = (squares / df if df else np.nan) * back_transform @ inverse @ back_transform.T
        return Fit(
            params, cov, _compute_profile_likelihood(squares, n_rows), df, np.zeros(n_terms, bool)
        )

    def compute_row_scores(self, params: Array, design: Array, y: Response) -> RowScores:
        residual = y.values - params @ design
        variance = y.apply_weights(residual) @ residual / max(y.row_count - len(design), 1)
        precision = y.apply_weights(np.full((1, y.row_count), 1 / (variance or 1.0)))
        return RowScores(design * (precision * residual), precision)

    def compute_total_log_likelihood(self, params: Array, design: Array, y: Response) -> float:
        """Return the log-likelihood at ``params`` and at the variance that suits them best."""
        return _compute_profile_likelihood(
            np.sum(y.apply_weights((y.values - self.predict(params, design)) ** 2)), y.row_count
        )

    def predict(self, params: Array, design: Array) -> Array:
        return params[None] @ design


def _compute_profile_likelihood(squares: float, n_rows: int) -> float:
    with np.errstate(divide="ignore"):
        return float(-0.5 * n_rows * (np.log(2 * np.pi * squares / n_rows) + 1))


class ConjugatePosterior(Posterior):
    """Exact draws, from kept cross-products of the fixed rows plus those of the changing ones."""

    def __init__(
        self, design: Array, y: Response, n_changing: int, n_informative: int, min_sd: float = 0.0
    ) -> None:
        # Measured from one of its values, a constant y is exactly constant.
        offsets = y.values - y.values.flat[0]
        self.centre = y.values.flat[0] + offsets.mean()
        self.scale = offsets.std() or abs(self.centre) or 1.0
        self.n_changing, self.min_sd = n_changing, min_sd
        self.ridge = compute_ridge_penalty(n_informative, len(design))
        self.fixed = self._compute_moments(design[..., n_changing:], y.values[:, n_changing:])

    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        changing = self._compute_moments(
            design[..., : self.n_changing], y.values[:, : self.n_changing]
        )
        coef, variance = draw_normal_regression(
            self.fixed + changing, y.row_count, self.ridge, rng, self.min_sd
        )
        coef *= self.scale
        coef[:, 0] += self.centre
        return Parameters(coef[:, None], variance[:, None] * self.scale**2)

    def _compute_moments(self, design: Array, values: Array) -> Array:
        n_terms, n_chains, n_rows = design.shape
        moments = np.zeros((n_chains, n_terms + 1, n_terms + 1))
        for rows in iter_row_chunks(n_rows, n_chains):
            columns = design[..., rows]
            target = (values[:, rows] - self.centre) / self.scale
            moments[:, :-1, :-1] += compute_cross_products(columns)
            moments[:, -1, :-1] += np.vecdot(columns, target).T
            moments[:, -1, -1] += np.vecdot(target, target)
        moments[:, :-1, -1] = moments[:, -1, :-1]
        return moments
