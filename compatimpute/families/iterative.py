"""Base classes for families that are fitted by Newton's method.

Their parameters form one vector: the coefficients, then cut-points or nuisance parameters. A
family supplies the gradient and information for a chunk of rows, and inherits the rest.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import (
    compute_cross_products,
    compute_linear_predictor,
    iter_row_chunks,
    whiten,
)
from compatimpute.estimation.maximum_likelihood import Fit, fit_maximum_likelihood
from compatimpute.estimation.newton import Objective
from compatimpute.estimation.posterior import ModeTracker
from compatimpute.estimation.prior import WeakPrior
from compatimpute.families.base import Family, Nuisance, Parameters, Posterior, RowScores, Terms


class IterativeFamily(Family):
    """A family that is fitted, and whose posterior is found, by Newton's method."""

    n_nuisance = 0
    nuisance_names: tuple[str, ...] = ()
    intercept_sign = 1  # -1 where cut-points stand in for the intercept; 0 where it cancels

    @abstractmethod
    def get_initial_parameters(self, y: Response, n_terms: int) -> Array:
        """Return initial parameters with zero slopes, for one table's response."""

    @abstractmethod
    def compute_score(
        self, parameters: Parameters, design: Array, y: Response
    ) -> tuple[Array, Array]:
        """Return the gradient and the information of these rows."""

    def compute_log_constant(self, y: Response, nuisance: Nuisance) -> Array | float:
        """Return each chain's sum of what `compute_log_likelihood` leaves out."""
        return 0.0

    def get_layout(self, n_terms: int) -> Array:
        """Return where each (predictor, term) coefficient is in the vector; -1 if absent."""
        return np.arange(self.n_predictors * n_terms).reshape(-1, n_terms)

    def count_parameters(self, n_terms: int) -> int:
        """Return the length of the vector."""
        return int(self.get_layout(n_terms).max()) + 1 + len(self.nuisance_names)

    def get_positive_contrasts(self, n_terms: int) -> Array:
        """Return as rows the combinations of the parameters that must stay above zero."""
        return np.empty((0, self.count_parameters(n_terms)))

    def expand_penalty(self, matrix: Array) -> Array:
        """Turn a quadratic form in one predictor's coefficients into one in all parameters."""
        layout, size = self.get_layout(len(matrix)), self.count_parameters(len(matrix))
        result = np.zeros((size + 1, size + 1))
        for indices in layout:
            result[np.ix_(indices, indices)] += matrix / len(layout)
        nuisance = np.arange(size - len(self.nuisance_names), size)
        result[nuisance, nuisance] = matrix[0, 0]
        return result[:-1, :-1]

    def unpack(self, params: Array, n_terms: int) -> Parameters:
        """Split (chains, parameters) into coefficients and the rest."""
        n_coef = params.shape[1] - self.n_nuisance
        coef = params[:, :n_coef].reshape(len(params), self.n_predictors, -1)
        if self.intercept_sign != 1:
            coef = np.concatenate([np.zeros((len(params), 1, 1)), coef], axis=2)
        return Parameters(coef, params[:, n_coef:])

    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        coef, nuisance = parameters
        coef = coef if self.intercept_sign == 1 else coef[..., 1:]
        return np.hstack([coef.reshape(len(coef), -1), nuisance[:, : self.n_nuisance]])

    def create_likelihood(self, design: Array, y: Response) -> Objective:
        """Return the log-likelihood of these rows as a function of the parameter vector."""
        return RowLikelihood(self, design, y)

    def create_tracker(self, design: Array, y: Response, n_informative: int) -> ModeTracker:
        """Return a source of parameter vectors under the weak prior."""
        n_terms = len(design)
        prior = WeakPrior(
            design,
            n_informative,
            centre=np.array(
                [
                    self.get_initial_parameters(y.select_chain(i), n_terms)
                    for i in range(len(y.values))
                ]
            ),
            expand_penalty=self.expand_penalty,
            positive=self.get_positive_contrasts(n_terms),
        )
        return ModeTracker(prior, self.get_layout(n_terms), design.shape[1])

    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        return IterativePosterior(self, self.create_tracker(design, y, n_informative))

    def fit(self, design: Array, y: Response, has_intercept: bool = True) -> Fit:
        if not has_intercept and self.intercept_sign != 1:
            return self.fit(self._add_constant(design), y)
        n_terms, n_rows = design.shape
        layout = self.get_layout(n_terms)
        # Terms that all predictors share come last, so that whitening keeps them shared.
        shared = (layout == layout[0]).all(axis=0) & (np.arange(n_terms) > 0)
        columns, back_transform = whiten(design, has_intercept, np.argsort(shared, kind="stable"))
        start = self.get_initial_parameters(y, n_terms)
        if not has_intercept:
            start[layout] = start[layout[:, :1]] * columns.mean(axis=1)
        columns, y = columns[:, None], y.add_chain_axis()
        return fit_maximum_likelihood(
            self.create_likelihood(columns, y),
            self.refine_initial_parameters(start, columns, y),
            lambda params: self.compute_reported_information(params, columns, y),
            self._build_parameter_map(back_transform),
            n_rows,
        )

    def refine_initial_parameters(self, start: Array, design: Array, y: Response) -> Array:
        """Return where `fit` starts. A likelihood with several local maxima overrides this."""
        return start

    def compute_reported_information(self, params: Array, design: Array, y: Response) -> Array:
        """Return the information that standard errors come from."""
        return self.create_likelihood(design, y).compute_score(params)[1]

    def compute_row_scores(self, params: Array, design: Array, y: Response) -> RowScores:
        design, y = self._match_design(params, design), y.add_chain_axis()
        coef, nuisance = self.unpack(params[None], len(design))
        eta = compute_linear_predictor(coef, design[:, None])
        terms, layout = self.compute_row_statistics(y, nuisance), self.get_layout(len(design))
        scores, curvatures = np.zeros((len(params), y.row_count)), np.empty(eta[:, 0].shape)
        for k, direction in enumerate(np.eye(self.n_predictors)[..., None, None]):
            first, second = self.compute_directional_derivatives(eta, direction, terms)
            scores[layout[k, 0]] += self.intercept_sign * first[0]
            scores[layout[k, 1:]] += first * design[1:]
            curvatures[k] = -second[0]
        nuisance_scores = self.compute_nuisance_scores(eta, nuisance, y)
        scores[len(scores) - len(nuisance_scores) :] = nuisance_scores
        return RowScores(y.apply_weights(scores), y.apply_weights(curvatures))

    def compute_nuisance_scores(self, eta: Array, nuisance: Nuisance, y: Response) -> Array:
        """Return one chain's unweighted (parameters, rows) scores for those that eta omits."""
        return np.empty((0, y.row_count))

    def compute_total_log_likelihood(self, params: Array, design: Array, y: Response) -> float:
        design = self._match_design(params, design)
        return float(
            self.create_likelihood(design[:, None], y.add_chain_axis()).compute_value(params[None])[
                0
            ]
        )

    def predict(self, params: Array, design: Array) -> Array:
        design = self._match_design(params, design)
        coef, nuisance = self.unpack(params[None], len(design))
        return self.compute_mean(compute_linear_predictor(coef, design[:, None]), nuisance)[:, 0]

    @abstractmethod
    def compute_mean(self, eta: Array, nuisance: Nuisance) -> Array:
        """Return what `predict` reports, as (outputs, chains, rows)."""

    def get_parameter_term_indices(self, design_names: Sequence[str]) -> Array:
        added = self.intercept_sign != 1 and "Intercept" not in design_names[:1]
        n_terms = len(design_names) + added
        first = int(self.intercept_sign != 1)
        terms = np.full(self.count_parameters(n_terms), -1)
        terms[self.get_layout(n_terms)[:, first:]] = np.arange(first, n_terms) - added
        return terms

    def get_parameter_names(
        self, design_names: Sequence[str], levels: Sequence[Any] | None = None
    ) -> list[str]:
        terms = self.get_parameter_term_indices(design_names)
        return [*(design_names[term] for term in terms[terms >= 0]), *self.nuisance_names]

    def _build_parameter_map(self, back_transform: Array) -> Array:
        """Extend a linear map of one predictor's coefficients to the whole vector."""
        back_transform = back_transform.copy()
        back_transform[0, 1:] *= self.intercept_sign
        result = np.eye(self.count_parameters(len(back_transform)) + 1)
        for indices in self.get_layout(len(back_transform)):
            result[np.ix_(indices, indices)] = back_transform
        return result[:-1, :-1]

    def _add_constant(self, design: Array) -> Array:
        return np.vstack([np.ones(design.shape[1]), design])

    def _match_design(self, params: Array, design: Array) -> Array:
        """Return the design that `fit` used for `params`, with any added constant."""
        is_complete = len(design) and len(params) == self.count_parameters(len(design))
        return design if is_complete else self._add_constant(design)


class SingleIndexFamily(IterativeFamily):
    """A family with one linear predictor."""

    @abstractmethod
    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        """Return the log-likelihood's two derivatives in eta, which has no predictor axis."""

    def compute_directional_derivatives(
        self, eta: Array, slope: Array, terms: Terms
    ) -> tuple[Array, Array]:
        first, second = self.compute_eta_derivatives(eta[0], terms)
        return first * slope[0], second * slope[0] ** 2

    def compute_score(
        self, parameters: Parameters, design: Array, y: Response
    ) -> tuple[Array, Array]:
        eta = compute_linear_predictor(parameters.coef, design)[0]
        terms = self.compute_row_statistics(y, parameters.nuisance)
        derivatives = map(y.apply_weights, self.compute_eta_derivatives(eta, terms))
        return compute_coefficient_score(design, *derivatives)


def compute_coefficient_score(design: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Return the coefficients' gradient and information, from each row's derivatives in eta."""
    return np.vecdot(design, first).T, -compute_cross_products(design, second)


def augment_score(
    score: tuple[Array, Array], gradient: Array, between: Array, within: Array
) -> tuple[Array, Array]:
    """Append further parameters to a score; ``between`` is (chains, further, coefficients)."""
    top = np.concatenate([score[1], between.mT], axis=2)
    bottom = np.concatenate([between, within], axis=2)
    return np.concatenate([score[0], gradient], axis=1), np.concatenate([top, bottom], axis=1)


class RowLikelihood:
    """The log-likelihood of independent rows, summed over chunks that fit the cache."""

    def __init__(self, family: IterativeFamily, design: Array, y: Response) -> None:
        self.family, self.n_terms = family, len(design)
        chunks = iter_row_chunks(design.shape[2], design.shape[1] * family.n_predictors)
        self.chunks = [(design[..., rows], y.take(rows)) for rows in chunks]

    @np.errstate(all="ignore")  # trial parameters may be infeasible
    def compute_value(self, params: Array) -> Array:
        family = self.family
        coef, nuisance = family.unpack(params, self.n_terms)
        total = np.zeros(len(params))
        for design, y in self.chunks:
            rows = family.compute_log_likelihood(
                compute_linear_predictor(coef, design), family.compute_row_statistics(y, nuisance)
            )
            total += y.apply_weights(rows).sum(axis=1) + family.compute_log_constant(y, nuisance)
        return total

    def compute_score(self, params: Array) -> tuple[Array, Array]:
        parameters = self.family.unpack(params, self.n_terms)
        gradient, information = self.family.compute_score(parameters, *self.chunks[0])
        for chunk in self.chunks[1:]:
            more_gradient, more_information = self.family.compute_score(parameters, *chunk)
            gradient += more_gradient
            information += more_information
        return gradient, information


class IterativePosterior(Posterior):
    """Draws of a family's parameters from its likelihood and the weak prior."""

    def __init__(self, family: IterativeFamily, tracker: ModeTracker) -> None:
        self.family, self.tracker = family, tracker

    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        params = self.tracker.draw(self.family.create_likelihood(design, y), rng)
        return self.family.unpack(params.copy(), len(design))

    def resume_from(self, parameters: Parameters) -> None:
        self.tracker.last = self.family.get_monitored_parameters(parameters)

    def redraw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        params = self.tracker.redraw(self.family.create_likelihood(design, y), rng)
        return self.family.unpack(params.copy(), len(design))

    def draw_independent(self, last: Parameters, rng: np.random.Generator) -> Parameters:
        params = self.tracker.draw_independent(rng)
        return last if params is None else self.family.unpack(params, last.coef.shape[2])
