"""Ensembles that fit one estimator per imputation and average the predictions."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags, check_consistent_length, column_or_1d, get_tags
from sklearn.utils.metadata_routing import (
    UNUSED,
    AutoRequestMixin,
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from compatimpute._common import check_feature_names, check_n_imputations, run_fit_task
from compatimpute._typing import Array, Seed
from compatimpute.data import Outcome, open_table
from compatimpute.estimators.imputer_adapters import make_adapter
from compatimpute.estimators.indexing import (
    mask_observed,
    read_target,
    take_params,
    take_rows,
    take_targets,
    to_indexable,
)
from compatimpute.estimators.sklearn_adapters import prefix_sample_weight
from compatimpute.imputers import check_n_jobs


class _BaseEnsemble(CallbackSupportMixin, AutoRequestMixin, MetaEstimatorMixin, BaseEstimator):
    _outcome_kind: str
    __metadata_request__fit = {"sample_weight": UNUSED}  # routed, not consumed

    def __init__(
        self,
        imputer: Any,
        estimator: Any,
        n_imputations: int = 10,
        *,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.imputer = imputer
        self.estimator = estimator
        self.n_imputations = n_imputations
        self.n_jobs = n_jobs
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Impute X several times, and fit a clone of the estimator to each table.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The predictors, with missing values.
        y : array-like of shape (n_samples,)
            Rows where it is missing are used by the imputer, but not by the estimators.
            A regressor may have several outputs, of shape (n_samples, n_outputs).
        sample_weight : array-like of shape (n_samples,), default=None
            Passed to the estimator, or to a pipeline's last step. The imputer is not weighted.
        **params
            Passed to the estimator's ``fit``, or routed to it and to the callbacks under metadata
            routing. An ``X_val`` is imputed as new rows are.

        Returns
        -------
        self
        """
        self._check_parameters()
        X, y = self._validate_input(X, reset=True), self._validate_target(y)
        outcome = read_target(X, y, self._outcome_kind)
        rows = np.flatnonzero(mask_observed(outcome))
        y_observed = self._check_targets(take_targets(y, rows))
        if sample_weight is not None:
            check_consistent_length(y, sample_weight)
            params["sample_weight"] = to_indexable(sample_weight)
        routed = self._route_params("fit", params)
        fit_params = take_params(routed["estimator"]["fit"], rows, len(y))
        context = self._init_callback_context(max_subtasks=1 + self.n_imputations)
        with run_fit_task(context, self, X, y, routed):
            adapter = make_adapter(self.imputer, self.n_imputations, self.random_state)
            task = context.subcontext("impute")
            with (
                adapter.propagate_callbacks(task),
                run_fit_task(task, self, X, y, routed, is_root=False),
            ):
                tables = adapter.fit_impute(X, self._encode_outcome(y, outcome))
            each_params = [fit_params] * self.n_imputations
            if (X_val := fit_params.get("X_val")) is not None:
                each_params = [fit_params | {"X_val": x} for x in adapter.transform_rowwise(X_val)]
            tasks = [context.subcontext("fit-estimator") for _ in each_params]
            self.estimators_ = Parallel(self.n_jobs)(
                delayed(_fit_estimator)(
                    self, take_rows(table, rows), y_observed, own_params, task, routed
                )
                for table, own_params, task in zip(tables, each_params, tasks, strict=True)
            )
            self._adapter, self.imputers_ = adapter, adapter.imputers
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router that passes metadata to the estimator and to the callbacks.

        Returns
        -------
        MetadataRouter
        """
        mapping = MethodMapping().add(caller="fit", callee="fit")
        if hasattr(self, "predict_proba"):
            mapping.add(caller="predict_proba", callee="predict_proba")
        mapping.add(caller="predict", callee=self._get_predict_callee())
        return super().get_metadata_routing().add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_parameters(self) -> None:
        check_n_imputations(self.n_imputations)
        check_n_jobs(self.n_jobs)
        for name, method in [("imputer", "transform"), ("estimator", "predict")]:
            if not hasattr(component := getattr(self, name), method):
                raise ValueError(f"{name} must have a {method} method; got {component!r}.")

    def _get_predict_callee(self) -> str:
        return "predict_proba" if hasattr(self, "predict_proba") else "predict"

    def _route_params(self, method: str, params: dict[str, Any]) -> Any:
        if get_config()["enable_metadata_routing"]:
            return process_routing(self, method, **params)
        own = prefix_sample_weight(self.estimator, params) if method == "fit" else params
        no_metadata = process_routing(self, method)["callback"]
        return {"estimator": {method: own}, "callback": no_metadata}

    def _validate_target(self, y: Any) -> Any:
        """Convert a single-column y to 1D, with scikit-learn's DataConversionWarning."""
        if y is None or len((y := to_indexable(y)).shape) == 1:
            return y
        if get_tags(self).target_tags.multi_output:
            return y
        vector = column_or_1d(np.asarray(y), warn=True)
        return y.iloc[:, 0] if isinstance(y, pd.DataFrame) else vector

    def _check_targets(self, y: Any) -> Any:
        return y

    def _encode_outcome(self, y: Any, outcome: Outcome) -> Any:
        return y

    def _validate_input(self, X: Any, reset: bool) -> Any:
        if reset:
            self._column_names = list(open_table(X)[0].names)
        check_feature_names(self, X, self._column_names, reset)
        return to_indexable(X)

    def _call_each(self, method: str, X: Any, params: dict[str, Any]) -> list[Any]:
        """Call `method` of each estimator on the corresponding imputation of X."""
        check_is_fitted(self, "estimators_")
        tables = self._adapter.transform_rowwise(self._validate_input(X, reset=False))
        params = self._route_params(method, params)["estimator"][method]
        pairs = zip(self.estimators_, tables, strict=True)
        return Parallel(self.n_jobs, prefer="threads")(
            delayed(getattr(estimator, method))(table, **params) for estimator, table in pairs
        )


class MultipleImputationRegressor(RegressorMixin, _BaseEnsemble):
    """Fit a regressor to each of several imputations, and average the predictions.

    New rows are completed without their outcome. A row's prediction is repeatable, and does not
    depend on the other rows.

    Parameters
    ----------
    imputer : transformer
        An imputer of this package is fitted once; any other is fitted `n_imputations` times with
        different seeds. It should be stochastic, as ``IterativeImputer(sample_posterior=True)`` is.
    estimator : regressor
    n_imputations : int, default=10
    n_jobs : int, default=None
        joblib workers for the estimators.
    random_state : int, RandomState or Generator, default=None
        The seed of the imputations; the imputer's own by default.

    Attributes
    ----------
    estimators_ : list
        One fitted regressor for each imputation.
    imputers_ : list
        The fitted imputers.
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from compatimpute import InteractionCompatibleImputer
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(200, random_state=0)
    >>> model = MultipleImputationRegressor(InteractionCompatibleImputer(), Ridge()).fit(X, y)
    >>> mean, std = model.predict(X, return_std=True)
    >>> bool(((std > 0) == X["x"].isna()).all())
    True
    """

    _outcome_kind = "numeric"

    def predict(self, X: Any, return_std: bool = False, **params: Any) -> Any:
        """Average the regressors' predictions.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        return_std : bool, default=False
            Also return the standard deviation of the averaged model over each row's imputations,
            which is zero for a complete row. It excludes the residual variance and the estimation
            error. A third-party imputer's draws depend on the row order, so with one its Monte
            Carlo error depends on the other rows.
        **params
            Passed or routed to the regressors' ``predict``.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
        std : ndarray of shape (n_samples,)
            Only if `return_std` is True.
        """
        mean = np.mean(self._call_each("predict", X, params), axis=0)
        return (mean, self._compute_std(to_indexable(X), params)) if return_std else mean

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags = get_tags(self.estimator).regressor_tags or tags.regressor_tags
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _compute_std(self, X: Any, params: dict[str, Any]) -> Array:
        if len(self.estimators_) < 2 or self._adapter.is_deterministic:
            raise ValueError(
                "return_std needs imputations that differ: n_imputations of at least 2, and an "
                "imputer with sample_posterior=True."
            )
        tables = self._adapter.transform_draws(X)
        params = self._route_params("predict", params)["estimator"]["predict"]
        # Averaging all regressors on each imputation excludes the variance between regressors.
        means = np.array(
            [np.mean([e.predict(t, **params) for e in self.estimators_], 0) for t in tables]
        )
        return np.std(means - means[0], axis=0)


class MultipleImputationClassifier(ClassifierMixin, _BaseEnsemble):
    """Fit a classifier to each of several imputations, and average the probabilities.

    New rows are completed without their outcome. A row's prediction is repeatable, and does not
    depend on the other rows.

    Parameters
    ----------
    imputer : transformer
        An imputer of this package is fitted once; any other is fitted `n_imputations` times with
        different seeds. It should be stochastic, as ``IterativeImputer(sample_posterior=True)`` is.
    estimator : classifier
        If it has no ``predict_proba``, the fits vote.
    n_imputations : int, default=10
    n_jobs : int, default=None
        joblib workers for the estimators.
    random_state : int, RandomState or Generator, default=None
        The seed of the imputations; the imputer's own by default.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted, as are the columns of `predict_proba`.
    estimators_ : list
        One fitted classifier for each imputation.
    imputers_ : list
        The fitted imputers.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    """

    _outcome_kind = "auto"

    @property
    def classes_(self) -> Array:
        return np.sort(self.estimators_[0].classes_)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Array:
        """Average the classifiers' probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        **params
            Passed or routed to the classifiers' ``predict_proba``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        mean = np.mean(self._call_each("predict_proba", X, params), axis=0)
        return mean[:, np.argsort(self.estimators_[0].classes_)]

    def predict(self, X: Any, **params: Any) -> Array:
        """Return the class with the highest average probability, or with the most votes.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        **params
            Passed or routed to the classifiers' ``predict_proba``, or ``predict`` if they vote.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if hasattr(self, "predict_proba"):
            scores = self.predict_proba(X, **params)
        else:
            votes = np.array(self._call_each("predict", X, params))
            scores = (votes[..., None] == self.classes_).sum(axis=0)
        return self.classes_[scores.argmax(axis=1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if estimator_tags := get_tags(self.estimator).classifier_tags:
            tags.classifier_tags.poor_score = estimator_tags.poor_score
            tags.classifier_tags.multi_class = estimator_tags.multi_class
        return tags

    def _check_targets(self, y: Any) -> Any:
        check_classification_targets(y)
        return y

    def _encode_outcome(self, y: Any, outcome: Outcome) -> Any:
        """Mark integer class labels as categorical, since an imputer may infer a numeric y."""
        return pd.Categorical(outcome.values[0]) if outcome.kind == "numeric" else y


def _fit_estimator(
    ensemble: _BaseEnsemble, X: Any, y: Any, params: dict[str, Any], task: Any, routed: Any
) -> Any:
    estimator = clone(ensemble.estimator)
    with (
        task.propagate_callback_context(estimator),
        run_fit_task(task, ensemble, X, y, routed, is_root=False),
    ):
        return estimator.fit(X, y, **params)
