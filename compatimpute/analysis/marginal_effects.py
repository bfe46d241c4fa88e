"""Average marginal effects and standardised means, with delta-method covariances."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from compatimpute._typing import Array
from compatimpute.analysis.fits import ModelFits
from compatimpute.analysis.model import BoundModel, ModelFit
from compatimpute.analysis.prediction import find_non_estimable_rows
from compatimpute.analysis.rubin import Estimates
from compatimpute.analysis.slopes import format_value, is_discrete, read_column_values
from compatimpute.data import Response, get_column_index
from compatimpute.data.variables import Variable, list_variables

PARAMETER_STEP = 1e-3  # in standard errors
COLUMN_STEP = 1e-4  # in standard deviations
MIN_EIGENVALUE = 1e-6  # a design-based correlation matrix can be singular
VARIANCES = ("auto", "conditional", "unconditional")


class Measure(NamedTuple):
    """The scale on which standardised means are compared, and the operator in their labels."""

    link: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    operator: str


MEASURES = {
    "mean": Measure(np.asarray, np.ones_like, ""),
    "difference": Measure(np.asarray, np.ones_like, "-"),
    "ratio": Measure(np.log, np.reciprocal, "/"),
    "odds_ratio": Measure(logit, lambda mean: 1 / (mean * (1 - mean)), "/"),
}


class MarginalEffects:
    """The effects of one column on the mean prediction, on the link scale of a measure.

    A scenario sets the column in every row, to a level or a small step from its own value. An
    effect is a linear contrast of the scenarios' transformed mean predictions in a group of rows.
    """

    def __init__(
        self, fits: ModelFits, column: Hashable, measure: str, by: Hashable | None, values: Any
    ) -> None:
        self.fits, self.bound, bound = fits, fits.bound, fits.bound
        self.j = get_column_index(bound.table.columns, column)
        _check_request(bound, self.j, measure)
        self.measure, variables = MEASURES[measure], list_variables(fits.completions)
        observed = variables[self.j].observed
        self.levels = None
        if values is not None:
            self.levels = read_column_values(bound.table.columns[self.j], values, "values")
        elif is_discrete(bound, self.j) or len(np.unique(observed)) == 2:
            self.levels = np.unique(observed)
        else:
            self.step = self._select_step(variables[self.j])
        self.contrasts, labels = self._build_contrasts()
        self.grouping, groups = None, [""]
        if by is not None:
            self.grouping = variables[get_column_index(bound.table.columns, by)]
            self.group_values, names = self.grouping.list_groups()
            groups = [f" at {self.grouping.column.name}={name}" for name in names]
        prediction = bound.family.predict(
            fits.fits[0].params, np.zeros((len(bound.design.names), 1))
        )
        self.output_count, outputs = len(prediction), [""]
        if self.output_count > 1:
            outputs = [f" for {bound.outcome.name}={level}" for level in bound.outcome.levels or ()]
        self.names = tuple(map("".join, product(labels, outputs, groups)))

    def estimate(self, variance: str) -> tuple[Estimates, list[str]]:
        """Return each imputation's effects and their covariance, and notes on undefined ones."""
        if variance not in VARIANCES:
            raise ValueError(f"variance must be one of {VARIANCES}; got {variance!r}.")
        fits = self.fits
        is_unconditional = variance == "unconditional" or (
            variance == "auto" and fits.estimator.sample is not None
        )
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            results = [
                self._estimate_imputation(i, *data, is_unconditional)
                for i, data in enumerate(fits.iter_designs())
            ]
        params, cov = map(np.array, zip(*results, strict=True))
        estimates = replace(fits.get_estimates()[0], names=self.names, params=params, cov=cov)
        is_undefined = ~np.isfinite(params + cov.diagonal(axis1=1, axis2=2)).all(axis=0)
        note = (
            f"There is no estimate for {', '.join(np.array(self.names)[is_undefined])}: in some "
            "imputation the group has no rows, a ratio's mean is not positive, or the predictions "
            "depend on a term that has no estimate."
        )
        return estimates.mask_parameters(is_undefined), [note] if is_undefined.any() else []

    def _build_contrasts(self) -> tuple[Array, list[str]]:
        """Return an (effects, scenarios) matrix, and the effects' labels."""
        name, operator = str(self.bound.table.columns[self.j].name), self.measure.operator
        if self.levels is None:
            if not operator:
                raise ValueError(
                    f"column={name!r} is continuous, so measure='mean' needs values=[...]."
                )
            return np.array([[-1.0, 1.0]]) / (2 * self.step), [name]
        labels = [format_value(self.bound, self.j, level) for level in self.levels]
        identity = np.eye(len(labels))
        if not operator:
            return identity, [f"{name}[{label}]" for label in labels]
        if len(labels) < 2:
            raise ValueError(f"values must list at least two values of {name!r} to compare.")
        effects = [f"{name}[{label} {operator} {labels[0]}]" for label in labels[1:]]
        return identity[1:] - identity[0], effects

    def _estimate_imputation(
        self, i: int, matrix: Array, y: Response, is_unconditional: bool
    ) -> tuple[Array, Array]:
        fit, rows, estimator = self.fits.fits[i], self.fits.get_row_indices(i), self.fits.estimator
        averaging = y.apply_weights(self._build_group_indicators(i, rows))
        averaging /= averaging.sum(axis=1, keepdims=True)
        steps = _build_parameter_steps(fit)
        exposure = 1.0 if y.exposure is None else y.exposure
        effects, changes, sampling = [], [], []
        for scenario in self._iter_scenarios(i, rows):
            predict = partial(self.bound.family.predict, design=scenario)
            predictions = predict(fit.params) * exposure
            means = predictions @ averaging.T
            means[:, averaging @ self._find_undetermined(fit, matrix, scenario) > 0] = np.nan
            slope, weights = self.measure.derivative(means)[..., None], (averaging * exposure).T
            differences = [
                (predict(fit.params + s) - predict(fit.params - s)) @ weights for s in steps
            ]
            effects.append(self.measure.link(means))
            changes.append(slope * np.stack(differences, axis=-1) / 2)
            if is_unconditional:
                sampling.append(slope * averaging * (predictions[:, None] - means[..., None]))
        gradient = self._apply_contrasts(changes) @ np.linalg.inv(steps).T
        cov = gradient @ fit.cov @ gradient.T
        if is_unconditional and estimator.is_sandwich:
            influence = estimator.compute_influence(self.bound.fit_matrix(matrix, y), matrix, y)
            influence = gradient @ influence + self._apply_contrasts(sampling)
            cov = estimator.compute_covariance(influence, rows)
        elif is_unconditional:  # under the model, the scores are uncorrelated with the covariates
            cov += estimator.compute_covariance(self._apply_contrasts(sampling), rows)
        return self._apply_contrasts(effects)[:, 0], cov

    def _apply_contrasts(self, scenarios: Sequence[Array]) -> Array:
        """Map each scenario's (outputs, groups, k) values to (names, k)."""
        effects = [
            sum(weight * values for weight, values in zip(row, scenarios, strict=True) if weight)
            for row in self.contrasts
        ]
        return np.reshape(effects, (len(self.names), -1))

    def _build_group_indicators(self, i: int, rows: Array) -> Array:
        if self.grouping is None:
            return np.ones((1, len(rows)))
        return (self.grouping.build_completed(i)[rows] == self.group_values[:, None]).astype(float)

    def _iter_scenarios(self, i: int, rows: Array) -> Iterator[Array]:
        """Yield the design of each scenario."""
        values = self.fits.completions.build_matrix(i)[rows]
        own = values[:, self.j].copy()
        for setting in own + [[-self.step], [self.step]] if self.levels is None else self.levels:
            values[:, self.j] = setting
            yield self.bound.build_matrix(values)

    def _find_undetermined(self, fit: ModelFit, matrix: Array, scenario: Array) -> Array:
        """Return the rows whose prediction depends on a parameter that has no estimate."""
        is_undetermined = np.full(matrix.shape[1], (fit.diverged & ~self.bound.is_nuisance).any())
        if fit.aliased.any():
            is_undetermined |= find_non_estimable_rows(
                matrix, scenario, self.bound.find_aliased(matrix)
            )
        return is_undetermined

    def _select_step(self, variable: Variable) -> float:
        """Return a step that stays in the formula's domain; raise if there is no derivative."""
        design, j = self.bound.design, self.j
        own, (low, high) = np.append(variable.observed, variable.draws), design.get_domain(j)
        step = min(COLUMN_STEP * (own.std() or 1.0), 0.01 * min(own.min() - low, high - own.max()))
        values = self.fits.completions.build_matrix(0).T
        terms = [
            design.compute_dependent_terms(j, [*values[:j], values[j] + k * step, *values[j + 1 :]])
            for k in (-2, -1, 1, 2)
        ]
        narrow, wide = terms[2] - terms[1], terms[3] - terms[0]
        # A step function varies between rows, and its differences are zero or not linear in k.
        is_smooth = np.abs(wide - 2 * narrow).sum(axis=1) < 0.1 * np.abs(narrow).sum(axis=1)
        if not (step > 0 and (is_smooth | (np.ptp(terms[0], axis=1) == 0)).all()):
            raise ValueError(
                f"The formula has no derivative in column={variable.column.name!r} at some "
                "values. Pass values=[a, b] to compare two values."
            )
        return float(step)


def _check_request(bound: BoundModel, j: int, measure: str) -> None:
    if not isinstance(measure, str) or measure not in MEASURES:
        raise ValueError(f"measure must be one of {tuple(MEASURES)}; got {measure!r}.")
    if j not in bound.formula.variables:
        name = bound.table.columns[j].name
        raise ValueError(f"The formula {bound.formula.text!r} does not use {name!r}.")
    if bound.random_design is not None:
        raise ValueError(
            "estimate_marginal_effect() does not support random effects. Pool the formula without "
            "them, with survey=SurveyDesign(cluster=...) for cluster-robust errors."
        )
    if not bound.family.predicts_mean:
        raise ValueError(
            f"The {bound.family.name} family predicts no mean or probability, so it has no "
            "marginal effects. Use slope() for hazard ratios."
        )
    if measure == "odds_ratio" and bound.outcome.levels is None:
        raise ValueError(
            f"measure='odds_ratio' needs a categorical y, but this one is {bound.outcome.kind}. "
            "Use 'difference' or 'ratio'."
        )


def _build_parameter_steps(fit: ModelFit) -> Array:
    """Return as rows a small step along each principal axis of the covariance."""
    errors = np.sqrt(np.diag(fit.cov))
    unit = np.where(errors > 0, errors, 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(fit.cov / np.outer(unit, unit))
    root = unit[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE))
    return PARAMETER_STEP * root.T
