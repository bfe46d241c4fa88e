"""Normal priors about zero on the outcome's coefficients, whose variances the data select.

Each is a matrix by which the outcome's parameter kernel multiplies its draws.
"""

from collections.abc import Collection

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation import compute_linear_predictor
from compatimpute.families import Parameters
from compatimpute.mcmc.state import State
from compatimpute.mcmc.tilt import compute_score_residuals

UNSHRUNK_Z = 8.0  # a product with a smaller z statistic is multiplied by z / this
RIDGE_GRID = np.geomspace(1e-4, 10, 26)  # the prior's weight, as a proportion of the rows


class OutcomeFit:
    """The quadratic approximation to the outcome's likelihood in the first chain's table."""

    def __init__(self, state: State, parameters: Parameters) -> None:
        assert state.outcome is not None  # the parameters are its own
        family, (design, y) = state.outcome.family, state.get_outcome_data(state.layout.n_missing_y)
        first = parameters.map_arrays(lambda array: array[:1])
        eta = compute_linear_predictor(first.coef, design[:, :1])
        terms = family.compute_row_statistics(y, first.nuisance)
        self.design, self.residuals = (
            design[:, 0],
            compute_score_residuals(family, eta, terms)[:, 0],
        )
        weights = -compute_score_residuals(family, eta, terms, order=2)[:, 0].mean(axis=0)
        self.row_information = max(weights.mean(), np.finfo(float).tiny)
        self.gram = (self.design * (weights / self.row_information)) @ self.design.T
        self.inverse = np.linalg.inv(self.gram + np.eye(len(design)))
        step = self.residuals @ self.design.T @ self.inverse / self.row_information
        self.estimate = first.coef[0, : len(step)] + step
        self.mean_draw = parameters.coef.mean(axis=0)
        self.sampling_fraction = state.layout.data.sampling_fraction  # all rows need less shrinkage

    def shrink_products(self, candidates: Collection[int]) -> tuple[Array, Array]:
        """Return the `candidates` whose sandwich z statistics are small, and their shrinkage.

        A product is largest in high-leverage rows, and a value imputed in such a row reinforces
        its coefficient. If the formula is only approximate, that exaggerates a weak interaction.
        """
        terms = np.array(sorted(candidates), dtype=int)
        influence = self.inverse[terms] @ self.design / self.row_information
        variance = np.square(influence) @ np.square(self.residuals).mean(axis=0)
        variance *= self.sampling_fraction
        squared_coef = np.square(self.mean_draw[:, terms]).mean(axis=0)
        is_weak = squared_coef < UNSHRUNK_Z**2 * variance
        terms, z = terms[is_weak], np.sqrt(squared_coef[is_weak] / variance[is_weak])
        block, matrix = self.inverse[np.ix_(terms, terms)], np.eye(len(self.design))
        prior_covariance = np.diag(block.diagonal() * z / (UNSHRUNK_Z - z))
        matrix[terms] -= np.linalg.solve(block + prior_covariance, self.inverse[terms])
        return terms, matrix

    def shrink_slopes(self) -> Array:
        """Return the shrinkage of the ridge prior that maximises the marginal likelihood.

        Draws under an overfitted model would copy its noise into the table that a learner fits.
        """
        gram, n_rows = self.gram, self.design.shape[1]
        centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]
        eigenvalues, vectors = np.linalg.eigh(centred)
        eigenvalues = eigenvalues.clip(min=0)
        # The variance of the estimate in each direction is `dispersion / eigenvalues`.
        df = max(n_rows - len(gram), 1)
        dispersion = np.square(self.residuals / self.row_information).mean() * n_rows / df
        squares = eigenvalues * np.square(self.estimate[:, 1:] @ vectors).mean(axis=0)
        inflation = 1 + eigenvalues / (n_rows * RIDGE_GRID[:, None])
        loss = (dispersion * np.log(inflation) + squares / inflation).sum(axis=1)
        prior_rows = n_rows * RIDGE_GRID[loss.argmin()] * self.sampling_fraction
        penalty = np.diag(prior_rows * (np.arange(len(gram)) > 0))
        return np.eye(len(gram)) - np.linalg.solve(gram + penalty, penalty).T
