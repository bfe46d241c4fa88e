"""The abstract interface of a regression family.

Axes, here and in the layers above: ``design`` is (terms, chains, rows), ``eta`` is
(predictors, chains, rows) and each array of the `Response` ``y`` is (chains or 1, rows).
The methods for analysis work on one table, so their arrays have no chain axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.maximum_likelihood import Fit

type Nuisance = Any  # an array, or a named tuple of arrays, with chains on the first axis
type Terms = tuple[Array, ...]
type Summariser = Callable[[Response], Array]


class Parameters(NamedTuple):
    """One set of parameters for each chain."""

    coef: Array  # (chains, predictors, terms)
    nuisance: Nuisance  # a variance, cut-points or a baseline hazard

    def map_arrays(self, function: Callable[[Array], Array]) -> Parameters:
        """Apply a function to the coefficients and to each array of nuisance parameters."""
        return Parameters(function(self.coef), _map_nested(function, self.nuisance))


def _map_nested(function: Callable[[Array], Array], nuisance: Nuisance) -> Nuisance:
    if isinstance(nuisance, tuple):
        return type(nuisance)(*(_map_nested(function, part) for part in nuisance))
    return function(nuisance)


class RowScores(NamedTuple):
    """Each row's weighted contribution to a fit, from which sandwich covariances are built."""

    scores: Array  # (parameters, rows): the derivatives of the log-likelihood
    curvatures: Array  # (predictors, rows): minus its second derivative in each linear predictor


class Posterior(ABC):
    """A source of parameter draws that tracks a design as its missing values are redrawn."""

    @abstractmethod
    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        """Return one draw for each chain, given its present design and outcome."""

    def redraw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        """Return another draw. It may reuse the fit of the last `draw`, whose data were similar."""
        return self.draw(design, y, rng)

    def draw_independent(self, last: Parameters, rng: np.random.Generator) -> Parameters:
        """Return a draw like the last that depends on the data alone, not on the draws before.

        Convergence is assessed on these, since slice-sampling draws are autocorrelated even
        without missing values.
        """
        return last

    def resume_from(self, parameters: Parameters) -> None:  # noqa: B027
        """Continue from parameters that another kernel has changed since the last draw."""


class Family(ABC):
    """A regression family.

    Attributes
    ----------
    name : str
        The name that users pass as ``family=``.
    outcome_kind : str
        The kind of outcome that it models.
    n_predictors : int
        The number of linear predictors.
    is_log_concave : bool
        Whether a row's log-likelihood is concave in eta.
    is_gaussian : bool
        Whether y is eta plus normal errors, which gives samplers a closed form.
    ratio_name : str or None
        What an exponentiated coefficient is called, if it has a meaning.
    errors : str or None
        The distribution of y's errors, if the model adds errors to eta.
    row_metadata : tuple of str
        Which of the response's ``entry`` and ``stratum`` it supports.
    predicts_mean : bool
        Whether `predict` returns a mean or probabilities, and not a relative hazard.
    """

    name: str
    outcome_kind: str
    n_predictors = 1
    is_log_concave = True
    is_gaussian = False
    ratio_name: str | None = None
    errors: str | None = None
    row_metadata: tuple[str, ...] = ()
    predicts_mean = True

    @classmethod
    def for_outcome(
        cls, n_levels: int, *, link: str = "logit", nonproportional: Sequence[int] = ()
    ) -> Family:
        """Return the family for an outcome.

        Parameters
        ----------
        n_levels : int
            The number of categories; unused if the outcome is not categorical.
        link : {"logit", "probit", "cloglog"}
            The link of a binary or ordinal outcome.
        nonproportional : sequence of int
            The design indices that get a coefficient for each cut-point.
        """
        cls._check_options(link, nonproportional)
        return cls()

    @classmethod
    def _check_options(cls, link: str = "logit", nonproportional: Sequence[int] = ()) -> None:
        if link != "logit":
            raise ValueError(
                f"link={link!r} applies to the binomial and ordinal families, not to {cls.name}."
            )
        if len(nonproportional):
            raise ValueError(f"nonproportional applies to the ordinal family, not to {cls.name}.")

    def check_response(self, y: Response) -> None:  # noqa: B027
        """Raise if new rows have an outcome that the fitted model does not cover."""

    @abstractmethod
    def compute_row_statistics(self, y: Response, nuisance: Nuisance) -> Terms:
        """Return what a row's likelihood needs beside eta; each broadcasts to (chains, rows)."""

    @abstractmethod
    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        """Return each row's log-likelihood, up to a constant in eta."""

    @abstractmethod
    def compute_directional_derivatives(
        self, eta: Array, slope: Array, terms: Terms
    ) -> tuple[Array, Array]:
        """Return the first and second derivatives in t of the log-likelihood at eta + t * slope."""

    @abstractmethod
    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        """Return a source of parameter draws.

        Parameters
        ----------
        design : ndarray of shape (terms, chains, rows)
            The constant, then centred and scaled columns.
        y : Response
            The outcome, without missing values.
        n_changing : int
            Only this many leading rows change between draws.
        n_informative : int
            How many rows are really observed, which sets the weak prior.
        """

    @abstractmethod
    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        """Return the (chains, quantities) that are monitored for convergence."""

    def normalize_parameters(self, parameters: Parameters) -> Parameters:
        """Return equivalent parameters without an intercept, if the family has none."""
        return parameters

    def summarise_draws(self, draws: Parameters) -> Parameters:
        """Return one set of parameters that summarises these draws."""
        return draws.map_arrays(lambda array: array.mean(axis=0, keepdims=True))

    @abstractmethod
    def simulate(
        self, eta: Array, nuisance: Nuisance, y: Response, rng: np.random.Generator
    ) -> Array:
        """Return new values, and any events, as (fields, chains, rows), given y's metadata."""

    def compute_log_probabilities(self, eta: Array, nuisance: Nuisance, n_values: int) -> Array:
        """Return (n_values, chains, rows) for the codes or counts 0, ..., n_values - 1."""
        raise TypeError(f"The {self.name} family is not discrete.")

    def create_summariser(self, y: Response) -> Summariser:
        """Return a picklable map from one table's response to (summaries, rows) regressors.

        Missing values stay NaN. The map's parameters are estimated from ``y``.
        """
        return _get_values

    @abstractmethod
    def fit(self, design: Array, y: Response, has_intercept: bool = True) -> Fit:
        """Fit one table by plain maximum likelihood, weighted by any ``y.weight``.

        Parameters
        ----------
        design : ndarray of shape (terms, rows)
            Columns on any scale, none of them aliased.
        y : Response
            The outcome, without missing values.
        has_intercept : bool
            Whether the first column is the constant.
        """

    @abstractmethod
    def compute_row_scores(self, params: Array, design: Array, y: Response) -> RowScores:
        """Return the rows' scores, such that ``fit.cov @ scores`` is their influence on `fit`."""

    @abstractmethod
    def compute_total_log_likelihood(self, params: Array, design: Array, y: Response) -> float:
        """Return one table's log-likelihood at ``params``, which are laid out as in `fit`."""

    @abstractmethod
    def predict(self, params: Array, design: Array) -> Array:
        """Return (outputs, rows): the mean, or each category's probability."""

    def get_parameter_names(
        self, design_names: Sequence[str], levels: Sequence[Any] | None = None
    ) -> list[str]:
        """Return the name of each parameter of `fit`."""
        return list(design_names)

    def get_parameter_term_indices(self, design_names: Sequence[str]) -> Array:
        """Return each parameter's design index; -1 for cut-points and nuisance parameters."""
        return np.arange(len(design_names))


def _get_values(y: Response) -> Array:
    return y.values[None].copy()
