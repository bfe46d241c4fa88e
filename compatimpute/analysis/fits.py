"""Fit one analysis model to every imputation, and compare nested fits."""

from collections.abc import Iterator

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.compatibility import get_nonproportional_names
from compatimpute.analysis.identification import flag_unidentified, join_names
from compatimpute.analysis.joint_tests import JointTest, run_likelihood_ratio_test
from compatimpute.analysis.model import AnalysisModel, BoundModel, ModelFit, with_model_outcome
from compatimpute.analysis.random_effects import (
    compute_parameter_df,
    compute_pooled_log_likelihoods,
    is_random_design_nested,
)
from compatimpute.analysis.rubin import Estimates
from compatimpute.analysis.sandwich import CovarianceEstimator
from compatimpute.data import Completions, Response
from compatimpute.mixed import MixedFit


class ModelFits:
    """A model's fit to each completed table.

    Attributes
    ----------
    completions : Completions
        With y encoded as the model requires.
    bound : BoundModel
    estimator : CovarianceEstimator
    row_masks : ndarray of shape (imputations or 1, rows)
        The analysed rows: those of any subgroup that have a positive sampling weight.
    fits : list of ModelFit
    """

    def __init__(
        self, completions: Completions, model: AnalysisModel, row_masks: Array | None = None
    ) -> None:
        self.completions = completions = with_model_outcome(model, completions)
        assert completions.outcome is not None  # with_model_outcome raises otherwise
        self.bound = BoundModel(model, completions.table, completions.outcome)
        self.estimator = CovarianceEstimator(self.bound)
        if row_masks is None:
            row_masks = np.ones((1, self.bound.y.row_count), dtype=bool)
        if self.estimator.sample is not None:
            row_masks = row_masks & (self.estimator.sample.weights > 0)
        self.row_masks = row_masks[:1] if (row_masks == row_masks[0]).all() else row_masks
        used = completions.table.values[:, sorted(self.bound.formula.variables)]
        self._incomplete_rows = np.flatnonzero(np.isnan(used).any(axis=1))
        uses_imputed = len(self._incomplete_rows) or self.bound.y.missing_mask.any()
        fits = (self._fit_imputation(i, *data) for i, data in enumerate(self.iter_designs()))
        is_varying = uses_imputed or len(self.row_masks) > 1
        self.fits: list[ModelFit] = list(fits) if is_varying else [next(fits)] * len(completions)

    def get_row_indices(self, i: int) -> Array:
        """Return the table's rows that imputation i analyses."""
        return np.flatnonzero(self.row_masks[i % len(self.row_masks)])

    @property
    def mixed_fits(self) -> list[MixedFit]:
        """The fits of a mixed model; empty for any other."""
        return [fit.mixed for fit in self.fits if fit.mixed]

    def iter_designs(self) -> Iterator[tuple[Array, Response]]:
        """Yield the analysed rows' design and response; the next imputation may overwrite them."""
        completions, rows = self.completions, self._incomplete_rows
        matrix = self.bound.build_matrix(completions.build_matrix(0))
        for i in range(len(completions)):
            if i and len(rows):
                matrix[:, rows] = self.bound.build_matrix(completions.build_matrix(i)[rows])
            y = self.bound.build_response(completions.build_outcome_matrix(i))
            if self.bound.random_design:
                y = self.bound.add_random_design(completions.build_matrix(i), y)
            if not len(selected := self.get_row_indices(i)):
                raise ValueError(f"rows selects no row to analyse in imputation {i}.")
            design = matrix if len(selected) == y.row_count else matrix.take(selected, axis=1)
            yield design, self.estimator.select_rows(y, selected)

    def _fit_imputation(self, i: int, matrix: Array, y: Response) -> ModelFit:
        levels = self.bound.outcome.levels or ()
        if levels and y.row_count < self.bound.y.row_count:
            counts = np.bincount(y.values.astype(np.intp), minlength=len(levels))
            if not counts.all():
                raise ValueError(
                    f"None of the analysed rows has {self.bound.outcome.name}="
                    f"{levels[counts.argmin()]!r}. Select more rows, or merge y's categories."
                )
        return self.estimator.fit_matrix(matrix, y, self.get_row_indices(i))

    def get_estimates(self) -> tuple[Estimates, list[str]]:
        """Return the estimates, with NaN for unidentified parameters, and notes on those."""
        if not self.bound.names:
            raise ValueError(f"The formula {self.bound.formula.text!r} leaves nothing to estimate.")
        params, cov, _, df, diverged, aliased, _ = map(np.array, zip(*self.fits, strict=True))
        if df.min() < 1:
            raise ValueError(
                f"The model has {len(self.bound.names)} parameters, which leaves these data no "
                "degrees of freedom for standard errors. Pool a formula with fewer terms."
            )
        mixed = self.mixed_fits
        df_complete = compute_parameter_df(mixed, aliased) if mixed else float(df.min())
        is_design_based = self.estimator.sample is not None
        estimates = Estimates(self.bound.names, params, cov, df_complete, is_design_based)
        return flag_unidentified(estimates, aliased, diverged, self.bound.is_nuisance)

    def with_formula(self, formula: str) -> ModelFits:
        """Fit another formula to the same imputations."""
        if not isinstance(formula, str):
            raise TypeError(f"Pass the smaller model's formula or pooled result, not {formula!r}.")
        model = self.bound.model.with_changes(self.bound.table, formula)
        return ModelFits(self.completions, model, self.row_masks)

    def compare(self, smaller: ModelFits) -> JointTest:
        """Test this model against one nested in it."""
        _check_comparable(self, smaller)
        k = self._count_free_parameters() - smaller._count_free_parameters()
        if k < 1 or not _is_nested(smaller, self):
            raise ValueError(
                f"{smaller.bound.formula.text!r} is not a smaller model nested in "
                f"{self.bound.formula.text!r}. Call compare() on the larger model."
            )
        at_own, at_pooled = self._compute_log_likelihoods() - smaller._compute_log_likelihoods()
        dropped = tuple(name for name in self.bound.names if name not in smaller.bound.names)
        dropped += tuple(sorted(self._get_variance_names() - smaller._get_variance_names()))
        return run_likelihood_ratio_test(at_own, at_pooled, k, dropped)

    def _get_variance_names(self) -> set[str]:
        design = self.bound.random_design
        return {f"var({name})" for name in design.names} if design else set()

    def _count_free_parameters(self) -> int:
        flags = np.array([(f.aliased, f.diverged & ~self.bound.is_nuisance) for f in self.fits])
        if (is_inconsistent := (flags != flags[0]).any(axis=(0, 1))).any():
            raise ValueError(
                f"Only some imputations determine {join_names(self.bound.names, is_inconsistent)}, "
                "so their fits cannot be compared. Drop the term, or merge sparse categories."
            )
        count = int((~self.fits[0].aliased).sum())
        if mixed := self.fits[0].mixed:  # a residual variance is not counted in either model
            count += len(mixed.variance_params) - self.bound.family.is_gaussian
        return count

    def _compute_log_likelihoods(self) -> Array:
        """Return (2, imputations) log-likelihoods: at each fit's and at the mean estimates."""
        family, mean = self.bound.family, np.mean([fit.params for fit in self.fits], axis=0)
        at_own = np.array([fit.log_likelihood for fit in self.fits])
        if mixed := self.mixed_fits:
            tables = (
                (matrix[~self.bound.find_aliased(matrix)], y) for matrix, y in self.iter_designs()
            )
            has_intercept = self.bound.design.has_intercept
            at_pooled = compute_pooled_log_likelihoods(family, mixed, tables, has_intercept)
            return np.array([at_own, at_pooled])
        at_pooled = np.array(
            [family.compute_total_log_likelihood(mean, *table) for table in self.iter_designs()]
        )
        if family.is_gaussian:
            at_pooled = _evaluate_at_mean_variance(at_own, at_pooled, self.row_masks.sum())
        return np.array([at_own, at_pooled])


def _evaluate_at_mean_variance(at_own: Array, profiled: Array, n_rows: int) -> Array:
    """Re-evaluate profiled normal log-likelihoods at the fits' mean error variance."""
    # A profiled log-likelihood is -n/2 log(variance) plus a constant, so it gives the variance.
    mean_variance = np.mean(np.exp(2 * (at_own[0] - at_own) / n_rows))
    ratio = np.exp(2 * (at_own[0] - profiled) / n_rows) / mean_variance
    return profiled + n_rows / 2 * (np.log(ratio) + 1 - ratio)


def _check_comparable(larger: ModelFits, smaller: ModelFits) -> None:
    if any(f.estimator.is_sandwich or len(f.row_masks) > 1 for f in (larger, smaller)):
        raise ValueError(
            "compare() needs a likelihood on fixed rows, so it does not support survey, cov_type, "
            "or rows that differ between imputations. Use test(), the Wald test."
        )
    if not np.array_equal(larger.row_masks, smaller.row_masks):
        raise ValueError("Both models must be pooled with the same rows.")
    larger_spec, smaller_spec = (
        (b.family.name, b.model.link, b.model.get_exposure_indices(b.table), b.outcome.levels)
        for b in (larger.bound, smaller.bound)
    )
    if larger_spec != smaller_spec:
        raise ValueError("Both models must have the same family, link, exposure and categories.")
    larger_sets, smaller_sets = (
        (b.formula.strata, b.model.get_entry_indices(b.table), b.model.cause)
        for b in (larger.bound, smaller.bound)
    )
    if larger_sets != smaller_sets:
        raise ValueError("Both models must have the same strata(), entry and cause.")
    if not all(map(_are_equal, _get_arrays(larger), _get_arrays(smaller), strict=False)):
        raise ValueError("Both models must be pooled from the same imputations.")


def _get_arrays(fits: ModelFits) -> list[Array]:
    completions = fits.completions
    last_y = completions.build_outcome_matrix(len(completions) - 1)
    return [completions.table.values, completions.imputed_values, last_y]


def _are_equal(left: Array, right: Array) -> bool:
    return np.array_equal(left, right, equal_nan=True)


def _is_nested(smaller: ModelFits, larger: ModelFits) -> bool:
    """Whether the larger model spans the smaller, non-proportional terms included."""
    (inner, inner_y), (outer, outer_y) = next(smaller.iter_designs()), next(larger.iter_designs())
    spanned = larger.bound.find_aliased(np.vstack([outer, inner]))[len(outer) :].all()
    larger_spec, smaller_spec = (
        get_nonproportional_names(f.bound.model, f.bound.table) for f in (larger, smaller)
    )
    spanned = spanned and is_random_design_nested(inner_y, outer_y)
    return bool(spanned) and smaller_spec <= larger_spec
