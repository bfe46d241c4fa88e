"""Gibbs steps for a regression whose errors are a normal mixture with a log-linear scale."""

from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation.linear_algebra import compute_cross_products, compute_linear_predictor
from compatimpute.estimation.log_weights import sample_categorical

WARMUP_STEPS = 15
# The prior, in units of the errors' size. It keeps an empty component near the data.
OFFSET_SD = 1.5
COMPONENT_SD = 0.5
COMPONENT_PRIOR_ROWS = 4


class MixtureDraw(NamedTuple):
    """u = coef . z + exp(spread . v) * e, where e is a mixture of N(offset, sd**2)."""

    coef: Array  # (chains, 1, regressors)
    spread: Array  # (chains, 1, scale regressors)
    log_weight: Array  # (chains, components), as are the next two
    offset: Array
    sd: Array

    @property
    def mean_error(self) -> Array:
        """The (chains, 1) mean of e."""
        return (np.exp(self.log_weight) * self.offset).sum(axis=1, keepdims=True)


def _draw_gaussian(precision: Array, shift: Array, rng: np.random.Generator) -> Array:
    """Draw from the normal with this precision and mean `precision^-1 shift`, for each chain."""
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*shift.shape, 1))
    return np.linalg.solve(precision, shift[..., None] + noise)[..., 0]


class MixtureRegression:
    """Every chain's mixture regression, on the rows that `row_mask` selects."""

    def __init__(
        self,
        n_components: int,
        error_size: float,
        min_sd: float,
        prior_rows: float,
        start: MixtureDraw | None,
    ) -> None:
        self.n_components = n_components
        self.error_size = error_size
        self.min_sd = min_sd
        self.prior_rows = prior_rows
        self.state = start

    def draw(
        self, u: Array, z: Array, v: Array, row_mask: Array | None, rng: np.random.Generator
    ) -> MixtureDraw:
        state = self.state
        if state is None:
            state = self._initialise_state(u, z, v, row_mask)
            for _ in range(WARMUP_STEPS if self.n_components > 1 else 1):
                state = self._run_gibbs_step(state, u, z, v, row_mask, rng)
        self.state = self._run_gibbs_step(state, u, z, v, row_mask, rng)
        return self.state

    def _initialise_state(
        self, u: Array, z: Array, v: Array, row_mask: Array | None
    ) -> MixtureDraw:
        weights = None if row_mask is None else row_mask + np.zeros_like(u)
        moments = compute_cross_products(np.concatenate([z, u[None]]), weights)
        precision = moments[:, :-1, :-1] + (self.prior_rows + 1e-3) * np.eye(len(z))
        coef = np.linalg.solve(precision, moments[:, :-1, -1:]).swapaxes(1, 2)
        ones = np.ones((len(u), self.n_components))
        offset = np.arange(self.n_components) - (self.n_components - 1) / 2
        sizes = self.error_size * ones
        spread = np.zeros((len(u), 1, len(v)))
        return MixtureDraw(
            coef, spread, np.log(ones / self.n_components), 0.7 * offset * sizes, 0.7 * sizes
        )

    def _run_gibbs_step(
        self,
        state: MixtureDraw,
        u: Array,
        z: Array,
        v: Array,
        row_mask: Array | None,
        rng: np.random.Generator,
    ) -> MixtureDraw:
        size = (
            np.exp(compute_linear_predictor(state.spread, v)[0].clip(-5, 5))
            if len(v)
            else np.ones(1)
        )
        members = self._draw_members(
            state, (u - compute_linear_predictor(state.coef, z)[0]) / size, rng
        )
        if row_mask is not None:
            members *= row_mask
        coef, offset = self._draw_means(state.sd, members, u, z, size, rng)
        errors = (u - compute_linear_predictor(coef, z)[0]) / size
        centre = _select_by_component(offset, members)
        log_weight, sd = self._draw_components(members, errors - centre, rng)
        spread = state.spread
        if len(v):
            spread = _draw_spread(
                spread, v, errors, centre, _select_by_component(1 / sd, members), rng
            )
        return MixtureDraw(coef, spread, log_weight, offset, sd)

    def _draw_members(self, state: MixtureDraw, errors: Array, rng: np.random.Generator) -> Array:
        """Return a (components, chains, rows) indicator of each row's component."""
        log_joint = errors - state.offset.T[..., None]
        log_joint *= log_joint
        log_joint *= (-0.5 / state.sd**2).T[..., None]
        log_joint += (state.log_weight - np.log(state.sd)).T[..., None]
        labels = sample_categorical(log_joint, rng.random(errors.shape))
        return np.equal(labels, np.arange(self.n_components)[:, None, None], out=log_joint)

    def _draw_means(
        self, sd: Array, members: Array, u: Array, z: Array, size: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw the coefficients and the offsets together, since they are confounded."""
        root_weight = _select_by_component(1 / sd, members)
        weighted = np.empty((len(z) + len(members) + 1, *u.shape))
        np.multiply(members, root_weight, out=weighted[len(z) : -1])
        root_weight /= size
        np.multiply(z, root_weight, out=weighted[: len(z)])
        np.multiply(u, root_weight, out=weighted[-1])
        moments = compute_cross_products(weighted)
        prior = np.repeat([self.prior_rows, OFFSET_SD**-2], [len(z), len(members)])
        precision = moments[:, :-1, :-1] + np.diag(prior / self.error_size**2)
        drawn = _draw_gaussian(precision, moments[:, :-1, -1], rng)
        return drawn[:, None, : len(z)], drawn[:, len(z) :]

    def _draw_components(
        self, members: Array, deviations: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        counts = members.sum(axis=-1).T
        squares = (members.swapaxes(0, 1) @ np.square(deviations)[..., None])[..., 0]
        squares += COMPONENT_PRIOR_ROWS * (COMPONENT_SD * self.error_size) ** 2
        sd = np.sqrt(squares / rng.chisquare(counts + COMPONENT_PRIOR_ROWS))
        weight = rng.standard_gamma(counts + 1)
        return np.log(weight / weight.sum(axis=1, keepdims=True)), np.maximum(sd, self.min_sd)


def _select_by_component(per_component: Array, members: Array) -> Array:
    """Return each row's own component's number, and zero for rows outside `row_mask`."""
    return compute_linear_predictor(per_component[:, None], members)[0]


def _draw_spread(
    spread: Array,
    v: Array,
    errors: Array,
    centre: Array,
    inverse_sd: Array,
    rng: np.random.Generator,
) -> Array:
    """Draw from the normal approximation after one scoring step, under a standard normal prior."""
    row_mask = inverse_sd > 0
    score = (errors - centre) * errors * inverse_sd**2 - row_mask
    precision = compute_cross_products(v, 2 * row_mask + np.square(centre * inverse_sd)) + np.eye(
        len(v)
    )
    gradient = (v.swapaxes(0, 1) @ score[..., None])[..., 0] - spread[:, 0]
    # Far from the mode a full step overshoots.
    return spread + _draw_gaussian(precision, gradient, rng).clip(-0.5, 0.5)[:, None]
