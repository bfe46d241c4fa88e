"""Residual checks of each incomplete column's model, in the completed tables.

Selection on y biases a column's observed values, so the tests use its completed values.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, softmax

from compatimpute._typing import Array
from compatimpute.analysis.provenance import ImputationProvenance
from compatimpute.diagnostics.context import DiagnosticContext
from compatimpute.diagnostics.finding import Finding, NotApplicable, check_row_count
from compatimpute.diagnostics.lack_of_fit import (
    MAX_RESIDUAL,
    LackOfFitTests,
    describe_non_normality,
)
from compatimpute.diagnostics.scores import OmittedTerm, Regressors, Residuals
from compatimpute.predictors import ColumnSpec, DiscreteDistribution, Distribution

SIGNIFICANCE_LEVEL = 0.01
MIN_EFFECT_SIZE = 0.025
MIN_IMPUTED_FRACTION = 0.02  # below this, a column's model barely affects the analysis
MAX_LEVELS = 6


def check_predictor_models(context: DiagnosticContext) -> list[Finding]:
    """Return the "residuals" and "spread" findings of the predictor models."""
    if context.origin is None:
        raise NotApplicable("a long table does not contain the imputer's models")
    n_terms = max(
        (len(context.origin.fitted.get_regressor_indices(j)) for j in context.incomplete), default=0
    )
    check_row_count(len(context.rows), n_terms)
    findings = []
    for columns, rows in _split_by_level(context, context.origin):
        fits = PredictorFits(context, context.origin, columns, rows)
        findings += [finding for j in fits.columns for finding in fits.check_column(j)]
    return findings


def _split_by_level(
    context: DiagnosticContext, origin: ImputationProvenance
) -> Iterator[tuple[list[int], Array | slice]]:
    """Yield columns with their independent rows: one of each cluster for cluster-level columns."""
    cluster_level = [j for j in context.incomplete if origin.fitted.is_cluster_level(j)]
    yield [j for j in context.incomplete if j not in cluster_level], slice(None)
    if cluster_level:
        labels = context.values[origin.fitted.cluster_column, 0]
        yield cluster_level, np.unique(labels, return_index=True)[1]


class PredictorFits:
    """The imputer's predictor models at their average parameters, applied to the sampled tables."""

    def __init__(
        self,
        context: DiagnosticContext,
        origin: ImputationProvenance,
        columns: list[int],
        rows: Array | slice,
    ) -> None:
        self.context, self.fitted = context, origin.fitted
        self.values = _get_sampler_values(context, origin)[..., rows]
        self.matrix = self.fitted.build_regressor_matrix(self.values)
        derived = origin.formula.derived if origin.formula else frozenset()
        derived |= set(self.fitted.constraints.definitions)
        main_effects = [
            (j, index)
            for j in range(len(self.values))
            if j not in derived
            for index in self.fitted.get_own_indices(j)
        ]
        self.regressors = Regressors(
            self.matrix[[index for _, index in main_effects]], [j for j, _ in main_effects]
        )
        self.imputed_fraction = float(context.missing_mask.any(axis=0).mean())
        self.columns = [
            j
            for j in columns
            if context.missing_mask[j].mean() >= MIN_IMPUTED_FRACTION
            and not self.fitted.get_column_spec(j).is_constant
            and j not in derived
            and j not in self.fitted.constraints.domains  # truncated by design
        ]

    def check_column(self, j: int) -> Iterator[Finding]:
        name, directions = self.context.get_name(j), self._compute_residuals(j)
        tests = LackOfFitTests(
            self.regressors,
            SIGNIFICANCE_LEVEL / len(self.columns) / len(directions),
            excluded_column=j,
        )
        omitted_terms = max(
            (tests.find_omitted_terms(r, MIN_EFFECT_SIZE) for r in directions), key=len
        )
        prefix = f"The {self.fitted.get_predictor_kind(j)} model that imputes {name!r}"
        if omitted_terms:
            description = " and ".join(dict.fromkeys(map(self._describe_term, omitted_terms)))
            evidence = f"{prefix} misses {description} (z = {omitted_terms[0].z:.1f})."
            yield Finding(
                "residuals", name, f"{evidence} {self._suggest_remedy(j, omitted_terms[0].product)}"
            )
        if (
            self.fitted.get_column_spec(j).is_factor
            and self.fitted.get_column_spec(j).kind != "ordinal"
        ):
            return
        errors = omitted_terms[-1].residuals if omitted_terms else directions[0]
        if shape := describe_non_normality(errors):
            evidence = f"{prefix} misspecifies the error distribution: {shape}."
            yield Finding("residuals", name, f"{evidence} {self._suggest_remedy(j, ())}")
        if spread := tests.test_spread(errors, 1 - self.context.missing_mask[j].mean()):
            across = repr(self.context.get_name(self.regressors.columns[spread.regressor]))
            evidence = f"{prefix} misspecifies the variance: {spread.describe(across)}."
            yield Finding(
                "spread", name, f"{evidence} {self._suggest_remedy(j, (spread.regressor,))}"
            )

    def _compute_residuals(self, j: int) -> list[Residuals]:
        column_spec, x = self.fitted.get_column_spec(j), self.values[j].ravel()
        distribution = self.fitted.get_distribution_given_regressors(j, self.matrix)
        if isinstance(distribution, DiscreteDistribution) and column_spec.kind in (
            "binary",
            "nominal",
        ):
            pairs = _compute_level_residuals(distribution, x)
        else:
            score = compute_quantile_residuals(distribution, column_spec, x, self.context.rng)
            pairs = [(score, np.full_like(score, score.var()))]
        shape, base = self.values.shape[1:], self.matrix[self.fitted.get_regressor_indices(j)]
        return [
            Residuals(score.reshape(shape), weight.reshape(shape), base, self.imputed_fraction)
            for score, weight in pairs
        ]

    def _describe_term(self, omitted: OmittedTerm) -> str:
        columns = dict.fromkeys(self.regressors.columns[list(omitted.product)].tolist())
        names = [repr(self.context.get_name(j)) for j in columns]
        if len(names) == 2:
            return f"a product of {names[0]} and {names[1]}"
        return f"{'a trend' if len(omitted.product) == 1 else 'a nonlinear term'} in {names[0]}"

    def _suggest_remedy(self, j: int, regressors: tuple[int, ...]) -> str:
        """Suggest a remedy for lack of fit along `regressors`; if empty, for non-normality."""
        name, profile = self.context.get_name(j), self.fitted.get_column_spec(j)
        if self.context.is_baseline:
            return "Use InteractionCompatibleImputer with the formula of your analysis."
        if profile.is_user_specified and profile.kind != "flexible":
            return "Remove it from predictors=, so that its model adapts to the data."
        if collinear := self.fitted.get_collinear_columns(j):
            return (
                f"It is nearly collinear with {self.context.get_name(collinear[0])!r} and the "
                "other columns. If the formula does not need one of the two, drop that one."
            )
        if regressors:
            columns = self.regressors.columns[list(regressors)].tolist()
            factors = [k for k in columns if self.fitted.get_column_spec(k).is_factor]
            other = self.context.get_name((factors or columns)[0])
            if factors:
                return f"Split the rows by {other!r}, and impute each part by itself."
            return f"Transform {other!r}, or split the rows by it and impute each part by itself."
        if self.fitted.get_predictor_kind(j) != "flexible" and profile.point_mass is None:
            return f"Pass predictors={{{name!r}: 'flexible'}}."
        return f"Look in {name!r} for errors and heaped values, or give it the kind 'observed'."


def _get_sampler_values(context: DiagnosticContext, origin: ImputationProvenance) -> Array:
    """Return the (columns, tables, rows) values, which for a baseline end with y's fields."""
    if not context.is_baseline:
        return context.values
    if context.completions.outcome is None:
        raise NotApplicable("the baseline's models need y")
    imputation_indices = [
        origin.build_input(
            replace(context.table, values=context.values[:, i].T),
            context.completions.build_outcome_matrix(i)[:, context.rows],
        ).table
        for i in context.imputation_indices
    ]
    return np.stack(imputation_indices, axis=1)


def _compute_level_residuals(
    distribution: DiscreteDistribution, x: Array
) -> list[tuple[Array, Array]]:
    """Return the score and information of the most frequent levels; of one level if binary."""
    probabilities = softmax(distribution.log_weight, axis=0)
    levels = np.argsort(-probabilities.sum(axis=1))[: MAX_LEVELS if len(probabilities) > 2 else 1]
    return [
        (
            (x == distribution.values[k]) - probabilities[k],
            probabilities[k] * (1 - probabilities[k]),
        )
        for k in levels
    ]


def compute_quantile_residuals(
    distribution: Distribution, profile: ColumnSpec, x: Array, rng: np.random.Generator
) -> Array:
    """Return Dunn and Smyth's residuals, which are standard normal if the model is right."""
    if profile.is_discrete or (profile.values is None and not profile.support.step):
        below, up_to = distribution.cdf(x)
    else:
        low, high = _get_rounding_interval(profile, x)
        below, up_to = distribution.cdf(low)[0], distribution.cdf(high)[1]
    level = np.clip(below + rng.random(len(x)) * (up_to - below), 0, 1)
    return np.clip(ndtri(level), -MAX_RESIDUAL, MAX_RESIDUAL)


def _get_rounding_interval(profile: ColumnSpec, x: Array) -> tuple[Array, Array]:
    """Return the interval of values that round to each recorded value."""
    if profile.values is None:
        half = np.where(x == profile.point_mass, 0, profile.support.step / 2)
        return x - half, x + half
    values = profile.values
    edges = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
    index = np.searchsorted(edges[1:-1], x)
    return edges[index], edges[index + 1]
