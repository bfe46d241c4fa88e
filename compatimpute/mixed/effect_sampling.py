"""Draw random effects given the other parameters, and jointly with the fixed effects.

Effects are (random terms, chains, clusters), and covariances are (chains, terms, terms).
"""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation.linear_algebra import compute_cross_products
from compatimpute.families.base import Family, Terms
from compatimpute.mixed.cluster_index import ClusterIndex

PROPOSAL_DF = 12.0  # a Student t has heavier tails than any log-concave conditional
QUADRATIC_PROPOSAL_DF = 1e9
MAX_NEWTON_STEP = 1.5  # on the scale of eta; Newton's method can cycle with longer steps
MAX_NEWTON_ITERATIONS = 30
NEWTON_TOLERANCE = 0.5  # the squared length, in SDs, of a last step


@dataclass(frozen=True)
class OffsetLikelihood:
    """Each row's log-likelihood at ``eta + offset * direction``, for (chains, rows) offsets."""

    family: Family
    eta: Array
    terms: Terms
    direction: Array  # (predictors, chains or 1, 1)

    def compute_value(self, offset: Array) -> Array:
        return self.family.compute_log_likelihood(self.eta + offset * self.direction, self.terms)

    def compute_derivatives(self, offset: Array) -> tuple[Array, Array]:
        eta = self.eta + offset * self.direction
        return self.family.compute_directional_derivatives(eta, self.direction, self.terms)


class EffectConditional:
    """The conditional distribution of each cluster's effects, with its Laplace approximation.

    The approximation is exact for a gaussian family, and otherwise a Metropolis-Hastings proposal.
    ``random_design`` is (random terms, chains or 1, rows). The search for the mode begins at
    ``start``.
    """

    @np.errstate(all="ignore")  # a cluster with an undefined term gets a weight of NaN
    def __init__(
        self,
        likelihood: OffsetLikelihood,
        random_design: Array,
        index: ClusterIndex,
        covariance: Array,
        start: Array,
    ) -> None:
        self.likelihood, self.random_design, self.index = likelihood, random_design, index
        self.is_exact = likelihood.family.is_gaussian
        self.df = QUADRATIC_PROPOSAL_DF if self.is_exact else PROPOSAL_DF
        self.prior_precision = np.moveaxis(np.linalg.inv(covariance), 0, -1)[..., None]
        self.mode, products = start, random_design[:, None] * random_design
        for _ in range(MAX_NEWTON_ITERATIONS):
            first, second = likelihood.compute_derivatives(self.compute_offset(self.mode))
            self.row_weights = np.maximum(-second, 0)
            information = index.sum_by_cluster(products * self.row_weights)
            self.precision = information + self.prior_precision
            self.whitener = _invert_cholesky(self.precision)
            whitened = _multiply(self.whitener, self._compute_gradient(first, self.mode))
            step = _multiply(self.whitener.swapaxes(0, 1), whitened)
            if not self.is_exact:
                step /= np.maximum(np.abs(step).max(axis=0) / MAX_NEWTON_STEP, 1)
            self.mode = self.mode + step
            if self.is_exact or not (np.square(whitened).sum(axis=0) > NEWTON_TOLERANCE).any():
                break

    def compute_offset(self, effects: Array) -> Array:
        """Return each row's z'b."""
        return (self.random_design * self.index.expand_to_rows(effects)).sum(axis=0)

    def propose_effects(self, rng: np.random.Generator) -> Array:
        """Draw from the approximation."""
        noise = rng.standard_normal(self.mode.shape)
        noise *= np.sqrt(self.df / rng.chisquare(self.df, noise.shape[1:]))
        return self.mode + _multiply(self.whitener.swapaxes(0, 1), noise)

    @np.errstate(all="ignore")
    def compute_log_weight(self, effects: Array) -> Array:
        """Return each cluster's log of likelihood times prior over the approximation's density."""
        distance = _compute_quadratic_form(self.precision, effects - self.mode)
        log_proposal = -0.5 * (self.df + len(effects)) * np.log1p(distance / self.df)
        log_proposal -= np.log(self.whitener.diagonal()).sum(axis=-1)
        return self._compute_log_target(effects, self.compute_offset(effects)) - log_proposal

    def sample_effects(self, current: Array, rng: np.random.Generator) -> Array:
        """Return new effects, by one Metropolis-Hastings step in each cluster."""
        proposal = self.propose_effects(rng)
        if self.is_exact:
            return proposal
        log_ratio = self.compute_log_weight(proposal) - self.compute_log_weight(current)
        return np.where(sample_acceptance(log_ratio, rng), proposal, current)

    @np.errstate(all="ignore")
    def sample_shift(
        self, effects: Array, design: Array, max_sd: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return a (chains, terms) change of the fixed effects, and the compensated effects.

        Each cluster's effects follow their conditional mode, so the change is distributed as if
        they were integrated out. Without this step, the coefficient of a term that varies between
        large clusters would barely move. A normal auxiliary variable with SD ``max_sd`` bounds
        the change of unidentified coefficients, and leaves the target unchanged.
        """
        weighted = design * self.row_weights
        cross = np.stack([self.index.sum_by_cluster(z * weighted) for z in self.random_design])
        whitened = _multiply(self.whitener[:, :, None], cross)
        response = _multiply(self.whitener.swapaxes(0, 1)[:, :, None], whitened)
        information = compute_cross_products(design, self.row_weights)
        ridge = max_sd**-2 + 1e-11 * information.diagonal(axis1=1, axis2=2)
        information -= sum(map(compute_cross_products, whitened))
        information += ridge[..., None] * np.eye(len(design))
        root = np.linalg.inv(np.linalg.cholesky(information))
        anchor = rng.standard_normal(ridge.shape) / np.sqrt(ridge)

        def compute_state(shift: Array) -> tuple[Array, Array]:
            moved = effects - np.einsum("apcj,cp->acj", response, shift)
            return moved, self.compute_offset(moved) + np.einsum("pcr,cp->cr", design, shift)

        def compute_newton_step(shift: Array, moved: Array, offset: Array) -> Array:
            first = self.likelihood.compute_derivatives(offset)[0]
            gradient = np.vecdot(design, first).T - ridge * (shift - anchor)
            gradient -= np.einsum("apcj,acj->cp", response, self._compute_gradient(first, moved))
            return np.matvec(root, gradient)

        old, noise = (effects, self.compute_offset(effects)), rng.standard_normal(ridge.shape)
        step = compute_newton_step(np.zeros_like(noise), *old) + noise
        shift = np.matvec(root.mT, step)
        new = compute_state(shift)
        if self.is_exact:
            return shift, new[0]
        reverse_noise = step + compute_newton_step(shift, *new)
        log_ratio = (self._compute_log_target(*new) - self._compute_log_target(*old)).sum(axis=1)
        squares = noise**2 - reverse_noise**2 + ridge * (anchor**2 - (shift - anchor) ** 2)
        accepted = sample_acceptance(log_ratio + 0.5 * squares.sum(axis=1), rng)[:, None]
        return np.where(accepted, shift, 0.0), np.where(accepted, new[0], effects)

    def _compute_gradient(self, first: Array, effects: Array) -> Array:
        scores = self.index.sum_by_cluster(self.random_design * first)
        return scores - _multiply(self.prior_precision, effects)

    def _compute_log_target(self, effects: Array, offset: Array) -> Array:
        log_likelihood = self.index.sum_by_cluster(self.likelihood.compute_value(offset))
        return log_likelihood - 0.5 * _compute_quadratic_form(self.prior_precision, effects)


def sample_acceptance(log_ratio: Array, rng: np.random.Generator) -> Array:
    """Return which Metropolis-Hastings proposals are accepted; a ratio of NaN is rejected."""
    return log_ratio > -rng.standard_exponential(log_ratio.shape)


# With the matrix axes first, these are several times faster than LAPACK on each small matrix.
def _multiply(matrices: Array, vectors: Array) -> Array:
    return (matrices * vectors).sum(axis=1)


def _compute_quadratic_form(matrices: Array, vectors: Array) -> Array:
    return (vectors * _multiply(matrices, vectors)).sum(axis=0)


def _invert_cholesky(matrices: Array) -> Array:
    """Return the lower-triangular W for which W M W' is the identity."""
    result = np.zeros_like(matrices)
    for row in range(len(matrices)):
        projections = _multiply(result[:row], matrices[row])
        result[row] = -(projections[:, None] * result[:row]).sum(axis=0)
        result[row, row] = 1.0
        pivot = matrices[row, row] - np.square(projections).sum(axis=0)
        result[row] /= np.sqrt(np.maximum(pivot, 1e-15 * matrices[row, row]))
    return result
