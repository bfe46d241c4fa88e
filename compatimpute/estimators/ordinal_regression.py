"""The ordinal family as a scikit-learn classifier."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from compatimpute._common import INTERNAL_PATHS, check_feature_names, route_fit_params, run_fit_task
from compatimpute._persistence import PlainStateEstimator
from compatimpute._typing import Array
from compatimpute.analysis import (
    AnalysisModel,
    BoundModel,
    build_finite_matrix,
    estimate_category_order,
    find_conflicting_order,
    read_model_outcome,
)
from compatimpute.data import Response, Table, format_values, read_outcome, read_table_like
from compatimpute.design import build_analysis_design
from compatimpute.diagnostics import format_order_message
from compatimpute.estimation import TOLERANCE, Objective, maximise_objective
from compatimpute.estimators.indexing import take_rows
from compatimpute.families import IterativeFamily
from compatimpute.imputers.inputs import bind_training_table

_PRIOR_SD = 2.5  # of a coefficient for each standard deviation of its column


class OrdinalRegression(
    CallbackSupportMixin, AutoRequestMixin, ClassifierMixin, PlainStateEstimator
):
    """Cumulative-link regression: ``P(y <= k) = F(cutpoints_[k] - X @ coef_)``.

    The fit is plain maximum likelihood, with coefficient 0 for a collinear column.
    Where that has no finite solution, it warns and puts a weak normal prior on the coefficients.

    Parameters
    ----------
    formula : str, default=None
        A right-hand side, such as ``"log(bili) * hepato + age"``. An array's columns are ``x0``,
        ``x1``, ... None means the main effect of every column except dates and identifiers.
    categories : sequence, default=None
        y's labels, lowest first. By default, an ordered categorical's order or numeric order.
        Text labels with no order are put in the best-fitting order, with a warning.
    link : {"logit", "probit", "cloglog"}, default="logit"
        The distribution function F.
    nonproportional : str or list of str, default=None
        Terms that get a coefficient for each cut-point.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,), or (n_classes - 1, n_terms) with ``nonproportional``
        A positive coefficient moves probability to the higher categories.
    coef_names_ : ndarray of shape (n_terms,)
        The term of each coefficient.
    cutpoints_ : ndarray of shape (n_classes - 1,)
        The thresholds between neighbours in ``categories_``.
    categories_ : ndarray of shape (n_classes,)
        The labels that occur, lowest first.
    classes_ : ndarray of shape (n_classes,)
        The same labels sorted, which is the order of `predict_proba`'s columns.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X's column names are all strings.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        categories: Sequence[Any] | None = None,
        link: str = "logit",
        nonproportional: str | Sequence[str] | None = None,
    ) -> None:
        self.formula = formula
        self.categories = categories
        self.link = link
        self.nonproportional = nonproportional

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Estimate the coefficients and cut-points.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Numbers and categories, without missing values in the formula's columns.
        y : array-like of shape (n_samples,)
            The ordered labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative case weights: a weight of 2 counts a row twice.
        **params
            Metadata for the callbacks, under metadata routing.

        Returns
        -------
        self
        """
        routed = route_fit_params(self, params, sample_weight)
        with run_fit_task(self._init_callback_context(), self, X, y, routed):
            self._fit(*_drop_unweighted_rows(X, y, sample_weight))
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each label, in the order of ``classes_``.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows without missing values in the formula's columns.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`, accurate far into the tails.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows without missing values in the formula's columns.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        check_is_fitted(self)
        check_feature_names(self, X, [column.name for column in self._columns], reset=False)
        table = read_table_like(X, self._columns, "ignore")
        self._check_known_levels(table)
        eta = np.atleast_2d(self.coef_) @ self._build_matrix(table)[self._design.has_intercept :]
        log_p = self._family.compute_log_probabilities(
            eta[:, None], self.cutpoints_[None], len(self._codes)
        )
        return log_p[self._codes, 0].T

    def predict(self, X: Any) -> Array:
        """Return each row's most probable label.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows without missing values in the formula's columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        class_indices = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.classifier_tags.poor_score = True  # on classes that have no order
        return tags

    def _fit(self, X: Any, y: Any, weights: Array | None) -> None:
        model = AnalysisModel(
            self.formula, "ordinal", self.categories, self.link, self.nonproportional
        )
        table, formula = bind_training_table(X, np.nan, False, model.parse_formula)
        if formula.random:
            raise ValueError(
                f"OrdinalRegression has no random effects; got formula={self.formula!r}. Fit a "
                "mixed model with Imputations.pool."
            )
        self._columns = table.columns
        check_feature_names(self, X, [column.name for column in table.columns], reset=True)
        self._formula_indices = sorted(formula.variables)
        self._design = build_analysis_design(formula, table.columns, table.values)
        matrix, labels = self._build_matrix(table), _validate_labels(y, self.categories is not None)
        model = _infer_order(model, table, y, matrix)
        bound = BoundModel(model, table, read_model_outcome(model, y, table))
        self._set_labels(labels, bound.y.values, matrix)
        self._set_parameters(bound, matrix, replace(bound.y, weight=weights))

    def _check_known_levels(self, table: Table) -> None:
        for j in self._formula_indices:
            column, known = table.columns[j], self._columns[j].levels or ()
            if unknown := (column.levels or ())[len(known) :]:
                raise ValueError(
                    f"Column {column.name!r} has unseen categories: {format_values(unknown)}. In a "
                    "Pipeline, give the imputer handle_unknown='missing' to replace them."
                )

    def _build_matrix(self, table: Table) -> Array:
        for j in self._formula_indices:
            if len(table.missing_row_indices[j]):
                raise ValueError(
                    f"Column {table.columns[j].name!r} has missing values (NaN). Put an imputer, "
                    "such as OrdinalOutcomeImputer, before OrdinalRegression in a Pipeline."
                )
        return build_finite_matrix(self._design, table.values)

    def _set_labels(self, labels: Array, codes: Array, matrix: Array) -> None:
        if np.isnan(codes).any():
            raise ValueError("y has missing values (NaN). Drop those rows before fit.")
        self.classes_, first_rows = np.unique(labels, return_index=True)
        self._codes = codes[first_rows].astype(np.intp)
        self.categories_ = self.classes_[np.argsort(self._codes)]
        if order := find_conflicting_order(matrix, codes, len(self.classes_)):
            message = format_order_message("y", self.categories_.tolist(), order)
            warnings.warn(message, UserWarning, skip_file_prefixes=INTERNAL_PATHS)

    def _set_parameters(self, bound: BoundModel, matrix: Array, y: Response) -> None:
        family, first_term = bound.family, int(self._design.has_intercept)
        assert isinstance(family, IterativeFamily)
        fit = bound.fit_matrix(matrix, y)
        if fit.diverged.any():
            warnings.warn(
                f"Separation: {', '.join(np.array(bound.names)[fit.diverged])} would be infinite, "
                "so a weak prior keeps the coefficients finite.",
                UserWarning,
                skip_file_prefixes=INTERNAL_PATHS,
            )
            coef, self.cutpoints_ = _fit_with_prior(family, matrix[first_term:], y)
        else:
            coef, self.cutpoints_ = _split_params(family, fit.params, len(matrix) - first_term)
        self.coef_ = coef[0] if family.n_predictors == 1 else coef
        self.coef_names_ = np.array(self._design.names[first_term:], dtype=object)
        self._family = family


def _drop_unweighted_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Array | None]:
    """Validate the weights, and return X, y and the weights in the rows where they are positive."""
    if sample_weight is None:
        return X, y, None
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.ndim != 1 or (weights < 0).any() or not weights.any():
        raise ValueError(
            "sample_weight must be a 1d array of non-negative numbers, with at least one non-zero "
            f"weight; got shape {weights.shape}, from {weights.min():g} to {weights.max():g}."
        )
    check_consistent_length(X, y, weights)
    if weights.all():
        return X, y, weights
    rows = np.flatnonzero(weights)
    return take_rows(X, rows), take_rows(y, rows), weights[rows]


def _validate_labels(y: Any, has_categories: bool) -> Array:
    """Return y as an array of labels; raise if it is continuous."""
    labels = column_or_1d(np.asarray(y), warn=True)
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if labels.dtype.kind != "f" or has_categories or is_categorical:
        return labels
    if (labels[np.isfinite(labels)] % 1).any():
        raise ValueError(
            "Unknown label type: y is continuous. If its values are grades, list them from lowest "
            "to highest in `categories=`."
        )
    return labels


def _infer_order(model: AnalysisModel, table: Table, y: Any, matrix: Array) -> AnalysisModel:
    """Set `categories` to the best-fitting order if y has unordered string labels.

    scikit-learn requires a classifier to accept such labels, so they cannot be rejected.
    """
    if model.categories is not None:
        return model
    outcome = read_outcome(y, table)
    levels = pd.Series(outcome.levels, dtype=object)
    is_numeric = pd.to_numeric(levels, errors="coerce").notna().all()
    if outcome.kind != "nominal" or is_numeric or np.isnan(outcome.values).any():
        return model
    order = levels[estimate_category_order(matrix, outcome.values[0], len(levels))].tolist()
    warnings.warn(
        f"y's labels have no order, so the best-fitting order is used: {order}, "
        "or its reverse. Pass `categories=` with the labels from lowest to highest.",
        UserWarning,
        skip_file_prefixes=INTERNAL_PATHS,
    )
    return replace(model, categories=order)


def _split_params(family: IterativeFamily, params: Array, n_columns: int) -> tuple[Array, Array]:
    """Return the (predictors, columns) coefficients and the cut-points."""
    coef, cutpoints = family.unpack(params[None], n_columns + 1)
    return coef[0, :, 1:], cutpoints[0]


def _fit_with_prior(family: IterativeFamily, columns: Array, y: Response) -> tuple[Array, Array]:
    """Return the posterior mode's coefficients and cut-points, on the columns' own scale."""
    mean = np.average(columns, axis=1, weights=y.weight)
    variance = np.average((columns - mean[:, None]) ** 2, axis=1, weights=y.weight)
    std = np.where(np.ptp(columns, axis=1) > 0, np.sqrt(variance), np.inf)
    design = np.vstack([np.ones(y.row_count), (columns - mean[:, None]) / std[:, None]])
    start = family.get_initial_parameters(y, len(design))
    precision = (np.arange(len(start)) < len(start) - family.n_nuisance) / _PRIOR_SD**2
    objective = _PenalisedLikelihood(
        family.create_likelihood(design[:, None], y.add_chain_axis()), precision
    )
    mode = maximise_objective(
        objective, start[None], lambda _, __, gain: gain < TOLERANCE, TOLERANCE
    )
    coef, cutpoints = _split_params(family, mode.params[0], len(columns))
    return coef / std, cutpoints + coef / std @ mean


class _PenalisedLikelihood:
    """A log-likelihood plus independent zero-mean normal priors."""

    def __init__(self, likelihood: Objective, precision: Array) -> None:
        self.likelihood, self.precision = likelihood, precision

    def compute_value(self, params: Array) -> Array:
        return self.likelihood.compute_value(params) - params**2 @ self.precision / 2

    def compute_score(self, params: Array) -> tuple[Array, Array]:
        gradient, information = self.likelihood.compute_score(params)
        return gradient - params * self.precision, information + np.diag(self.precision)
