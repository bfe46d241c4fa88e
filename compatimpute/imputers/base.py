"""The base class of the imputers: scikit-learn's interface to the sampler."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from compatimpute._common import (
    INTERNAL_PATHS,
    check_count,
    check_feature_names,
    check_n_imputations,
    make_progress_bar,
    make_rng,
    route_fit_params,
    run_fit_task,
)
from compatimpute._persistence import PlainStateEstimator
from compatimpute._typing import Array, Seed
from compatimpute.analysis import ImputationProvenance
from compatimpute.data import (
    Completions,
    Outcome,
    OutputComponents,
    Table,
    UnknownLabelsError,
    format_values,
    read_outcome_like,
    read_table_like,
)
from compatimpute.imputers import options
from compatimpute.imputers.constraints import check_cluster_level_rules
from compatimpute.imputers.disjoint_columns import warn_disjoint_pairs
from compatimpute.imputers.imputations import Imputations
from compatimpute.imputers.inputs import (
    InputEncoder,
    bind_training_table,
    describe_unmodelled_columns,
)
from compatimpute.imputers.outcome_bounds import apply_outcome_bounds, split_outcome_bounds
from compatimpute.imputers.setups import Setup
from compatimpute.mcmc import SamplerOutput, Trace, fit_models, impute_new_rows
from compatimpute.selection import (
    ColumnOptions,
    DeclaredRules,
    describe_unobserved_levels,
    parse_declared_rules,
)

COMPATIBLE_PARAMETERS = """\
survey : SurveyDesign, default=None
    The columns of X with the sampling weights, strata and clusters. The draws are conditional
    on them, and ``pool`` gives weighted estimates with linearised standard errors.
robust : bool, default=True
    Test each incomplete column's conditional on its observed rows, and correct it if it does
    not fit (``calibrated_``); use only informative auxiliary columns (``auxiliary_``). False
    draws from the formula's exact conditional, and uses every auxiliary column. With
    ``formula=None``, `fit` and `fit_transform` do not calibrate; `fit_impute` does."""
SHARED_PARAMETERS = """\
predictors : dict or str, default=None
    The model of each column given the others, such as ``{"income": "lognormal"}``, or one
    kind for all continuous columns. The kinds are ``"normal"``, ``"lognormal"``,
    ``"flexible"``, ``"binary"``, ``"nominal"``, ``"ordinal"``, ``"count"``,
    ``"semicontinuous"`` and ``"observed"``. Other columns' kinds are selected from the data.
bounds : dict, default=None
    Limits that draws are truncated to, such as ``{"age": (0, 110), "dose": (0, None)}``. y's
    name, or ``"y"``, bounds a numeric or count outcome.
    A limit may be another column or an expression, as in ``{"onset": (0, "age")}``.
missing_bounds : dict, default=None
    Limits for the missing values alone, such as ``{"level": (0, "lod")}`` for a detection limit.
skip_patterns : dict, default=None
    For a column, a condition and the value that it has where the condition holds, such as
    ``{"daily": ("smokes == 0", 0)}``.
derived : dict, default=None
    Columns that are computed from others, such as ``{"bmi": "weight / height**2"}``. Linear
    identities and functions of one column are detected without it.
missing_values : number, str or list of them, default=np.nan
    The placeholder for a missing value in X, such as -99 or ``"?"``. NaN, None and blank text
    are always missing.
sample_posterior : bool, default=True
    If False, ``fit_transform(X, y)`` is ``fit(X, y).transform(X)``.
add_indicator : bool, default=False
    Append a ``missingindicator_<name>`` column for each incomplete column in `fit`. In a
    frame with no text among its names, they take the next unused integers.
handle_unknown : {"ignore", "error", "missing"}, default="ignore"
    For a category that `fit` did not see: return it unchanged, without using it to impute other
    columns; raise an error; or impute it as a missing value.
max_iter : int, default=2000
    The maximum number of sweeps before imputations are taken. Sampling stops at convergence;
    reaching the maximum gives a ``ConvergenceWarning``.
n_jobs : int, default=None
    The number of joblib workers for large tables. The result does not depend on it.
verbose : "auto" or bool, default="auto"
    ``"auto"`` shows a progress bar during a long run, in a terminal or a notebook.
random_state : int, RandomState or Generator, default=None
    The seed of the draws.

Attributes
----------
formula_ : str or None
    The formula that the draws are compatible with; None for the baseline.
family_ : str or None
    The outcome's family; None for the baseline.
errors_ : {"normal", "mixture"} or None
    For a gaussian family, the errors that the draws assume; otherwise None. They are a
    mixture of normals if ``robust=True`` and the residuals are non-normal or heteroscedastic.
predictors_ : dict
    The kind of each modelled column.
passthrough_ : list
    The identifier, free-text and complete date columns that no parameter names. They are
    returned unchanged, and are not used to impute other columns.
derived_ : list
    The columns outside the formula that are functions of others and missing with them. They
    are imputed from the other columns, and are not used to impute them.
cluster_level_ : list
    With a grouping column, the columns that are constant within its clusters.
constraints_ : list of str
    The declared and the detected relations between columns, which every imputed row satisfies.
auxiliary_ : list
    The columns outside the formula that are used to impute the formula's columns or y. With
    ``robust=True``, those that add no information to y and the formula's columns are excluded.
calibrated_ : list
    The columns whose conditionals ``robust=True`` corrected: those whose observed rows suggest
    lack of fit and, if one of these is in the formula, the formula's other incomplete columns.
converged_ : bool
    Whether the chains converged within `max_iter` sweeps.
n_iter_ : int
    The number of sweeps before imputations were taken, including those of model selection.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of str
    Their names, if all are strings."""


def add_shared_docstring(cls: type) -> Any:
    """Insert the shared parameters and attributes into a class's docstring."""
    docstring = (cls.__doc__ or "").replace("{compatible}", COMPATIBLE_PARAMETERS)
    cls.__doc__ = docstring.replace("{shared}", SHARED_PARAMETERS)
    return cls


@dataclass(frozen=True)
class _CompletedTable:
    """An argument that `transform` returns as it is, so that only `set_output` applies."""

    data: Any


@dataclass(kw_only=True, repr=False, eq=False)
class BaseImputer(
    CallbackSupportMixin, OneToOneFeatureMixin, TransformerMixin, PlainStateEstimator, ABC
):
    """The imputers' shared parameters and methods. Subclasses define how y enters the sampler."""

    predictors: Any = None
    bounds: Any = None
    missing_bounds: Any = None
    skip_patterns: Any = None
    derived: Any = None
    missing_values: Any = np.nan
    sample_posterior: bool = True
    add_indicator: bool = False
    handle_unknown: str = "ignore"
    max_iter: int = 2000
    n_jobs: int | None = None
    verbose: Any = "auto"
    random_state: Seed = None

    @abstractmethod
    def _create_setup(
        self, table: Table, y: Any, column_options: list[ColumnOptions], declared: DeclaredRules
    ) -> tuple[Setup, Outcome | None]:
        """Encode y, and define how it enters the sampler."""

    def _fit_components(self, y: Any, table: Table) -> OutputComponents | None:
        """Return the components of y if it has several outputs and the imputer accepts them."""
        return None

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the imputation models. No training rows are stored.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The predictors, with missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The outcome of the analysis, which may have missing values. A survival outcome is
            two columns, time and event.
        **params
            Metadata for the callbacks, under metadata routing.

        Returns
        -------
        self
        """
        self._fit(X, y, 0, True, params)
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and complete X with one draw that is conditional on y.

        This differs from ``fit(X, y).transform(X)``. Draws given y preserve the association
        between X and y. Conditional means given y would overstate it, and means without y would
        attenuate its interactions.

        Parameters
        ----------
        X, y, **params
            As for `fit`.

        Returns
        -------
        DataFrame or ndarray
            X, in the same container type and with its observed values unchanged.
        """
        if not self.sample_posterior:
            return self.fit(X, y, **params).transform(X)
        return self._fit(X, y, 1, True, params)[0]

    def fit_impute(self, X: Any, y: Any = None, n_imputations: int = 20) -> Imputations:
        """Fit, and complete the training rows several times.

        Parameters
        ----------
        X, y
            As for `fit`.
        n_imputations : int, default=20

        Returns
        -------
        Imputations
        """
        check_n_imputations(n_imputations)
        imputations = self._fit(X, y, n_imputations, False, {})
        table = imputations.completions.table
        if message := describe_unobserved_levels(
            table.values.T, table.columns, self._setup.constraints
        ):
            warnings.warn(message, UserWarning, skip_file_prefixes=INTERNAL_PATHS)
        return imputations

    def transform(self, X: Any) -> Any:
        """Impute the conditional mean, or the mode for categories, given the rest of each row.

        It is deterministic, does not use y, and imputes each row independently of the others.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            New rows. Any column may have missing values.

        Returns
        -------
        DataFrame or ndarray
        """
        if isinstance(X, _CompletedTable):
            return X.data
        table = self._read_new_table(X)
        expected = self._fitted.predict_missing(self._encode_new_table(table))
        return table.fill_missing(expected.T, self._build_indicators(table))

    def transform_draws(self, X: Any, n_imputations: int = 10) -> list[Any]:
        """Complete new rows several times without y, for averaging predictions.

        All rows share the same stratified random numbers. A row's result is thus reproducible and
        does not depend on the other rows. The tables are not valid for inference: use `impute`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        n_imputations : int, default=10

        Returns
        -------
        list of DataFrame or ndarray
        """
        check_n_imputations(n_imputations)
        table = self._read_new_table(X)
        drawn = self._fitted.sample_stratified(
            self._encode_new_table(table), n_imputations, make_rng(self._seed)
        )
        indicators = self._build_indicators(table)
        return [self._wrap_output(table.fill_missing(x.T, indicators)) for x in drawn]

    def impute(self, X: Any, y: Any = None, n_imputations: int = 20) -> Imputations:
        """Complete new rows several times, from the fitted draws of the parameters.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        y : array-like, default=None
            The new rows' outcome. The draws are conditional on it where it is given.
        n_imputations : int, default=20

        Returns
        -------
        Imputations
        """
        check_n_imputations(n_imputations)
        original, setup = self._read_new_table(X), self._setup
        table, y = self._encoder.encode(original, y)
        if y is not None and setup.outcome_encoding is None:
            raise ValueError("The imputer was fitted without y, so impute cannot condition on y.")
        encoding = setup.outcome_encoding
        outcome = read_outcome_like(y, table, *encoding) if encoding and y is not None else None
        data = setup.build_input(table, None if outcome is None else outcome.values)
        check_cluster_level_rules(self._fitted.spec, data, table.columns)
        with make_progress_bar(self.verbose, "Imputing", "sweeps") as bar:
            rng = make_rng(self.random_state)
            imputed = impute_new_rows(self._fitted, data, n_imputations, rng, bar.update)
        return self._build_imputations(original, table, outcome, imputed)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return the names of the output's columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of X's columns; those seen in `fit` by default.

        Returns
        -------
        ndarray of str
        """
        names = super().get_feature_names_out(input_features)
        indicators = [f"missingindicator_{names[j]}" for j in self._indicator_indices]
        return np.array([*names, *indicators], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @with_callbacks
    def _fit(
        self, X: Any, y: Any, n_imputations: int, keep_empty: bool, params: dict[str, Any]
    ) -> Imputations:
        self._check_parameters()
        routed = route_fit_params(self, params)
        with run_fit_task(self._init_callback_context(), self, X, y, routed):
            return self._fit_models(X, y, n_imputations, keep_empty)

    def _bind_table(self, original: Table, y: Any) -> tuple[InputEncoder, Table, Setup, Any]:
        encoder = InputEncoder(original.columns, self._fit_components(y, original))
        table, y = encoder.encode(original, y)
        bounds, outcome_bounds = split_outcome_bounds(self.bounds, table.columns, y)
        declared = parse_declared_rules(
            table.columns,
            table.values.T,
            derived=self.derived,
            bounds=bounds,
            missing_bounds=self.missing_bounds,
            skip_patterns=self.skip_patterns,
        )
        column_options = options.parse_column_options(table.columns, self.predictors, declared)
        column_options = [
            ColumnOptions() if column.is_empty else column_option
            for column, column_option in zip(table.columns, column_options, strict=True)
        ]
        setup, outcome = self._create_setup(table, y, column_options, declared)
        if setup.grouping:
            encoder = replace(encoder, cluster_column=setup.grouping.column)
        return encoder, table, apply_outcome_bounds(setup, outcome, outcome_bounds), outcome

    def _fit_models(self, X: Any, y: Any, n_imputations: int, keep_empty: bool) -> Imputations:
        rng = make_rng(self.random_state)
        original, (encoder, table, setup, outcome) = bind_training_table(
            X, self.missing_values, keep_empty, lambda table: self._bind_table(table, y)
        )
        for message in describe_unmodelled_columns(original, self.missing_values):
            warnings.warn(message, UserWarning, skip_file_prefixes=INTERNAL_PATHS)
        data = setup.build_input(table, None if outcome is None else outcome.values)
        spec = setup.build_spec(data)
        if setup.grouping:
            spec = setup.grouping.add_cluster_effects(spec, data.table)
        check_cluster_level_rules(spec, data, table.columns)
        warn_disjoint_pairs(setup.columns, spec.disjoint_pairs)
        with make_progress_bar(self.verbose, "Imputing", "sweeps") as bar:
            fitted, imputed = fit_models(
                data,
                spec,
                n_imputations,
                self.max_iter,
                self.n_jobs,
                rng,
                bar.update,
            )
        self._encoder, self._setup, self._fitted = encoder, setup, fitted
        check_feature_names(self, X, [column.name for column in original.columns], reset=True)
        self._seed = int(rng.integers(2**31))
        self._indicator_indices = [
            j
            for j, rows in enumerate(original.missing_row_indices)
            if self.add_indicator and len(rows)
        ]
        self.formula_ = setup.model and setup.model.formula
        self.family_ = setup.model and setup.model.family
        self.errors_ = fitted.outcome and fitted.outcome.family.errors
        self.predictors_ = {
            c.name: m.kind
            for c, m in zip(original.columns, fitted.spec.models, strict=False)
            if not (c.is_passthrough or c.is_empty)
        }
        self.passthrough_ = [column.name for column in original.columns if column.is_passthrough]
        if fitted.cluster_column is not None:
            del self.predictors_[table.columns[fitted.cluster_column].name]
        self.cluster_level_ = [
            column.name for j, column in enumerate(original.columns) if fitted.is_cluster_level(j)
        ]
        definitions = setup.constraints.definitions
        derived = {j for j in definitions if definitions[j].is_declared}.union(setup.derived)
        self.derived_ = [table.columns[j].name for j in sorted(derived)]
        self.constraints_ = list(setup.constraints.descriptions)
        self.auxiliary_ = [table.columns[j].name for j in setup.auxiliaries.informative]
        self.calibrated_ = [table.columns[j].name for j in fitted.spec.calibrations]
        self.n_iter_ = fitted.n_sweeps
        self.converged_ = all(trace.converged for trace in imputed.traces)
        if not self.converged_:
            warnings.warn(
                self._describe_nonconvergence(imputed.traces),
                ConvergenceWarning,
                skip_file_prefixes=INTERNAL_PATHS,
            )
        return self._build_imputations(original, table, outcome, imputed)

    def _describe_nonconvergence(self, traces: Sequence[Trace]) -> str:
        failed = [trace for trace in traces if not trace.converged]
        indices = dict.fromkeys(j for trace in failed for j in trace.find_unconverged_columns())
        names = [self._setup.columns[j].name for j in indices]
        subject = f"The chains of {format_values(names)}" if names else "The chains"
        if all(trace.stop_reason == "max_iter" for trace in failed):
            return (
                f"{subject} had not converged after max_iter={self.max_iter} sweeps, so the "
                "imputations may be biased. Raise max_iter, or drop a mostly missing column."
            )
        return (
            f"{subject} did not converge: after {self.n_iter_} sweeps they were in different "
            "modes, which more sweeps would not join. Drop a mostly missing column, use fewer "
            "products, or log heavy-tailed columns in the formula."
        )

    def _check_parameters(self) -> None:
        check_count("max_iter", self.max_iter)
        options.check_n_jobs(self.n_jobs)
        options.check_choice("sample_posterior", self.sample_posterior, (True, False))
        options.check_choice("add_indicator", self.add_indicator, (True, False))
        options.check_choice("handle_unknown", self.handle_unknown, ("ignore", "error", "missing"))

    def _read_new_table(self, X: Any) -> Table:
        check_is_fitted(self)
        columns = self._encoder.columns
        check_feature_names(self, X, [column.name for column in columns], reset=False)
        try:
            table = read_table_like(
                X, columns, self.handle_unknown, self.missing_values, self._encoder.cluster_column
            )
        except UnknownLabelsError as error:
            raise ValueError(
                f"{error} Pass handle_unknown='ignore' to keep them, or 'missing' to impute them."
            ) from None
        if self._setup.survey_terms:
            self._setup.survey_terms.check_new_rows(table)
        if self._setup.grouping:
            self._setup.grouping.check_labels(table)
        return table

    def _encode_new_table(self, table: Table) -> Array:
        """Return the sampler's (columns, rows) matrix for rows without y."""
        return self._setup.build_input(*self._encoder.encode(table, None)).table

    def _wrap_output(self, completed: Any) -> Any:
        """Apply `set_output` and the global `transform_output` to a completed table."""
        return self.transform(_CompletedTable(completed))

    def _build_indicators(self, table: Table) -> dict[str, Array]:
        return {
            f"missingindicator_{table.columns[j].name}": np.isnan(table.values[:, j])
            for j in self._indicator_indices
        }

    def _build_imputations(
        self, original: Table, table: Table, outcome: Outcome | None, imputed: SamplerOutput
    ) -> Imputations:
        setup = self._setup
        completions = setup.build_completions(table, outcome, imputed, self._fitted.spec)
        indicators = self._build_indicators(original)
        if self._encoder.components:  # There is no analysis model of the outputs themselves.
            completions = Completions(table, None, completions.imputed_values)
            return Imputations(completions.transfer_to(original), indicators=indicators)
        if table is not original:  # The fitted models cannot read the original values.
            return Imputations(completions.transfer_to(original), setup.model, None, indicators)
        origin = ImputationProvenance(
            self._fitted, imputed.traces, setup.build_input, setup.formula
        )
        return Imputations(completions, setup.model, origin, indicators)
