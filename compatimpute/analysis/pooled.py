"""The pooled result, with its tests, contrasts, slopes and predictions."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from compatimpute._typing import Array
from compatimpute.analysis import display, rubin
from compatimpute.analysis.contrasts import find_parameter_indices, parse_contrasts
from compatimpute.analysis.fits import ModelFits
from compatimpute.analysis.identification import emit_warnings
from compatimpute.analysis.joint_tests import JointTest, run_wald_test
from compatimpute.analysis.marginal_effects import MEASURES, MarginalEffects
from compatimpute.analysis.prediction import pool_predictions
from compatimpute.analysis.slopes import compute_slope_weights
from compatimpute.analysis.variance_components import pool_variance_components
lazy from compatimpute.analysis.survival_curves import CurveEstimates, PooledCurves, predict_curves


class ModelLabels(NamedTuple):
    """The text that identifies a pooled model in printouts."""

    family: str
    formula: str | None
    options: str = ""
    categories: str | None = None
    ratio_name: str | None = None
    details: tuple[str, ...] = ()


class Pooled:
    """A model's estimates, pooled over imputations by Rubin's rules.

    Made by ``Imputations.pool`` and ``pool``. A parameter that the data do not determine is NaN
    throughout, and ``notes`` says why.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        Estimates, standard errors, their ratios and two-sided p-values, indexed by term.
    df : Series
        Barnard and Rubin's degrees of freedom.
    fmi : Series
        The fraction of missing information.
    mc_error : Series
        The standard error of each estimate over repeats of the whole imputation.
    n_imputations : int
        How many fits were pooled.
    family : str
        The model's family, or for another library's fit its class.
    formula : str or None
        The model's formula, if it is known.
    ratio_name : str or None
        What an exponentiated estimate is called, such as ``"odds ratio"``.
    outcome_description : str or None
        For a categorical y, the modelled and the reference category.
    nuisance_names : tuple of str
        The dispersion and scale parameters among the terms.
    notes : tuple of str
        The warnings that apply to the estimates.
    """

    def __init__(
        self,
        estimates: rubin.Estimates | CurveEstimates,
        labels: ModelLabels,
        *,
        notes: Sequence[str] = (),
        fits: ModelFits | None = None,
    ) -> None:
        self.family, self.formula, self.notes = labels.family, labels.formula, tuple(notes)
        self.ratio_name, is_nuisance = labels.ratio_name, fits.bound.is_nuisance if fits else ()
        self.nuisance_names = tuple(compress(estimates.names, is_nuisance))
        self.outcome_description = labels.categories
        self.n_imputations = len(estimates.params)
        self._estimates, self._labels, self._fits = estimates, labels, fits
        self._index = pd.Index(estimates.names, name="term")
        self._combined = combined = rubin.combine_estimates(
            estimates.params, estimates.variances, estimates.df_complete
        )
        with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
            ratio = combined.estimate / combined.std_error
        self.params = self._make_series(combined.estimate, "estimate")
        self.bse = self._make_series(combined.std_error, "std_error")
        self.tvalues = self._make_series(ratio, "statistic")
        self.pvalues = self._make_series(2 * stdtr(combined.df, -np.abs(ratio)), "p_value")
        self.df = self._make_series(combined.df, "df")
        self.fmi = self._make_series(combined.fmi, "fmi")
        self.mc_error = self._make_series(combined.mc_error, "mc_error")

    @property
    def variance_components(self) -> pd.DataFrame:
        """A mixed model's variances, correlations and ICC, with 95% intervals and their ``fmi``.

        The ICC of a binary or ordinal outcome is on the latent scale. A count has none.
        """
        if self._fits is None or self._fits.bound.random_design is None:
            raise AttributeError(
                "variance_components needs a pooled formula with random effects, such as "
                "'x + (1 | school)'."
            )
        return pool_variance_components(self._fits.mixed_fits, self._fits.bound.random_design.names)

    def cov_params(self) -> pd.DataFrame:
        """Return the estimates' covariance, within and between imputations together."""
        total = self._estimates.cov.mean(axis=0) + rubin.compute_between_covariance(
            self._estimates.params
        )
        return pd.DataFrame(total, index=self._index, columns=self._index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each coefficient's confidence interval.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the coverage.

        Returns
        -------
        DataFrame
            The ``lower`` and ``upper`` limits, by term.
        """
        lower, upper = self._combined.compute_interval(alpha)
        return pd.DataFrame({"lower": lower, "upper": upper}, index=self._index)

    def summary(self, exponentiate: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates as one table.

        Parameters
        ----------
        exponentiate : bool, default=False
            Give odds, rate or hazard ratios: exponentiate ``estimate``, ``lower`` and ``upper``.
            The other columns stay on the scale of the coefficients, as the printed table states.
        alpha : float, default=0.05
            One minus the intervals' coverage.

        Returns
        -------
        DataFrame
            One row for each term.
        """
        parts = [self.params, self.bse, self.conf_int(alpha), self.tvalues, self.df, self.pvalues]
        table = pd.concat([*parts, self.fmi, self.mc_error], axis=1)
        if not exponentiate:
            return table
        table, ratios = display.AnnotatedFrame(table), ["estimate", "lower", "upper"]
        with np.errstate(over="ignore"):
            table[ratios] = np.exp(table[ratios])
        ratio = f", the {self._labels.ratio_name} of a term" if self._labels.ratio_name else ""
        table.attrs["notes"] = [
            f"estimate, lower, upper: exp(coefficient){ratio}.",
            "std_error, mc_error: log scale (that of the coefficient).",
            *filter(None, [self._labels.categories]),
        ]
        return table

    def imputations_needed(self, tolerance: float = 0.05) -> int:
        """Return how many imputations would make every term's result repeatable.

        Parameters
        ----------
        tolerance : float, default=0.05
            How much a standard error may vary, as a fraction of itself, if the imputation is
            repeated. An estimate may vary by twice this fraction of its standard error.

        Returns
        -------
        int
            The number, itself estimated from the present imputations.
        """
        if not 0 < tolerance < 1:
            raise ValueError(f"tolerance must lie between 0 and 1; got {tolerance!r}.")
        ratio = np.nan_to_num(self._combined.missing_variance_ratio).max(initial=0.0)
        return rubin.compute_required_imputations(float(ratio), tolerance)

    def test(self, terms: str | Sequence[str] | None = None) -> JointTest:
        """Test that several parameters are all zero, by the pooled Wald test D1.

        Parameters
        ----------
        terms : str or list of str, optional
            Parameters or terms. A term such as ``"group"`` stands for all of its coefficients.
            By default, every term but the intercept.

        Returns
        -------
        JointTest
            With ``statistic``, ``df`` and ``pvalue``.
        """
        names = self._estimates.names
        indices = find_parameter_indices(terms, names, self._fits.bound if self._fits else None)
        selected = tuple(names[j] for j in indices)
        return run_wald_test(self._estimates.apply_weights(np.eye(len(names))[indices], selected))

    def compare(self, smaller: str | Pooled) -> JointTest:
        """Compare with a nested model, by the pooled likelihood-ratio test D3.

        Parameters
        ----------
        smaller : str or Pooled
            The smaller model's formula, or its pooled result from the same imputations.

        Returns
        -------
        JointTest
            With ``statistic``, ``df`` and ``pvalue``.
        """
        fits = self._get_fits("compare")
        if isinstance(smaller, Pooled):
            return fits.compare(smaller._get_fits("compare"))
        return fits.compare(fits.with_formula(smaller))

    def contrast(self, weights: Any) -> Pooled:
        """Estimate weighted sums of the parameters.

        Parameters
        ----------
        weights : dict, DataFrame or array-like
            One contrast as ``{parameter: weight}``, or several as ``{label: {parameter:
            weight}}``. Or a row for each contrast: a frame whose columns are parameters, or a
            matrix with a column for every parameter.

        Returns
        -------
        Pooled
            With one row for each contrast.
        """
        return self._pool_combinations(*parse_contrasts(weights, self._estimates.names))

    def slope(self, column: Hashable, at: Mapping[Hashable, Any] | None = None) -> Pooled:
        """Estimate the change in the linear predictor for each unit of a column.

        Parameters
        ----------
        column : str
            The column. For a categorical one, each level is compared with the first.
        at : dict, optional
            One value or a list of them for each column that the slope depends on; every
            combination is given. A numeric column that is left out is fixed at its observed mean,
            and a categorical one takes each of its levels.

        Returns
        -------
        Pooled
            With one row for each slope.
        """
        return self._pool_combinations(
            *compute_slope_weights(self._get_fits("slope").bound, column, at or {})
        )

    def estimate_marginal_effect(
        self,
        column: Hashable,
        measure: str = "difference",
        by: Hashable | None = None,
        *,
        values: Any = None,
        variance: str = "auto",
    ) -> Pooled:
        """Estimate a column's average effect on the predicted mean or probability.

        The column is set to each of its levels in all analysed rows, and the predictions are
        averaged, with any survey weights (standardisation). A continuous column gets the average
        derivative, or for a ratio the factor per unit.

        Parameters
        ----------
        column : str
            A column of the formula. Each level is compared with the first.
        measure : {"difference", "ratio", "odds_ratio", "mean"}, default="difference"
            How the standardised means are compared; ``"mean"`` returns them. Ratios are pooled
            and tested on the log scale, and reported as ratios.
        by : str, optional
            A column of X. The predictions are averaged within each of its groups.
        values : list, optional
            The values of `column` to use in place of its levels, the reference first.
        variance : {"auto", "conditional", "unconditional"}, default="auto"
            Whether the other columns are fixed, or their sampling variance is added. ``"auto"``
            adds it under a survey design.

        Returns
        -------
        Pooled
            With one row for each comparison, category of a multi-category y, and group.
        """
        fits = self._get_fits("estimate_marginal_effect")
        effects = MarginalEffects(fits, column, measure, by, values)
        estimates, notes = effects.estimate(variance)
        emit_warnings(notes, stacklevel=2)
        name, is_ratio = measure.replace("_", " "), MEASURES[measure].operator == "/"
        labels = self._labels._replace(
            categories=self._labels.categories if effects.output_count == 1 else None,
            ratio_name=f"marginal {name}" if is_ratio else None,
            details=(*self._labels.details, f"Estimate: marginal {name}, averaged over the rows"),
        )
        result_class = PooledRatios if is_ratio else Pooled
        return result_class(estimates, labels, notes=[*self.notes, *notes])

    def predict(self, X: Any, alpha: float = 0.05) -> pd.DataFrame:
        """Return pooled predictions for new rows, with confidence intervals.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows that are complete in the formula's columns. A frame needs only those columns.
        alpha : float, default=0.05
            One minus the intervals' coverage.

        Returns
        -------
        DataFrame
            Columns ``estimate``, ``std_error``, ``lower`` and ``upper``. For an ordinal or
            multinomial outcome each contains one column of probabilities for each category; a
            binomial one gives the second category's. Intervals are made on the logit scale for
            probabilities and the log scale for positive quantities.
        """
        return pool_predictions(self._get_fits("predict"), X, alpha)

    def predict_survival(
        self, X: Any, times: Any = None, *, start: float | None = None
    ) -> PooledCurves:
        """Estimate new rows' survival or, under competing risks, their cumulative incidence.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows that are complete in the formula's columns, those in ``strata()`` included.
        times : float or array-like, default=None
            By default, 101 evenly spaced times over the follow-up.
        start : float, default=None
            Condition on no event by this time, as is usual under delayed entry.

        Returns
        -------
        PooledCurves
            A `Pooled` with one term for each row and time. Under competing risks it has the
            incidence of the pooled ``cause``, or else of every cause.
        """
        fits = self._get_fits("predict_survival")
        return predict_curves(fits, self._labels, self.notes, X, times, start)

    def __repr__(self) -> str:
        return display.format_text(*self._build_printout())

    def _repr_html_(self) -> str:
        return display.format_html(*self._build_printout())

    def _build_printout(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        labels = self._labels
        heading = [
            f"Pooled over {self.n_imputations} imputations",
            f"Family: {labels.family}{labels.options}",
            *filter(None, [labels.formula and f"Formula: {labels.formula}", labels.categories]),
            *labels.details,
        ]
        notes = ["lower, upper: 95% interval. fmi: fraction of missing information."]
        if self._fits and labels.ratio_name:
            notes.append(f"summary(exponentiate=True) gives each term's {labels.ratio_name}.")
        if self._fits and self._fits.mixed_fits:
            components = self.variance_components["estimate"].items()
            heading.append(
                f"Clusters: {self._fits.mixed_fits[0].cluster_count:,}; "
                + ", ".join(f"{name} = {value:.3g}" for name, value in components)
            )
        if (needed := self.imputations_needed()) > self.n_imputations:
            notes.append(f"About {needed} imputations would make standard errors repeat to 5%.")
        return heading, self.summary().drop(columns="statistic"), [*notes, *self.notes]

    def _make_series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, index=self._index, name=name)

    def _pool_combinations(self, weights: Array, labels: tuple[str, ...]) -> Pooled:
        estimates = self._estimates.apply_weights(weights, labels)
        return type(self)(estimates, self._labels, notes=self.notes)

    def _get_fits(self, method: str) -> ModelFits:
        if self._fits is None:
            raise ValueError(
                f"{method}() needs the model itself, so call it on the result of "
                "imputations.pool(formula). test() and contrast() work on any pooled result."
            )
        return self._fits


class PooledRatios(Pooled):
    """Ratios whose logarithms are pooled; tests and contrasts apply to the logarithms."""

    def __init__(
        self, estimates: rubin.Estimates, labels: ModelLabels, *, notes: Sequence[str] = ()
    ) -> None:
        super().__init__(estimates, labels, notes=notes)
        self.params = self._make_series(np.exp(self._combined.estimate), "estimate")
        self.bse *= self.params
        self.mc_error *= self.params

    def cov_params(self) -> pd.DataFrame:
        return super().cov_params() * np.outer(self.params, self.params)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return super().conf_int(alpha).apply(np.exp)

    def summary(self, exponentiate: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ratios; they are already exponentiated."""
        return super().summary(False, alpha)

    def _build_printout(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        heading, table, notes = super()._build_printout()
        return heading, table, ["p_value: against a ratio of 1, on the log scale.", *notes]
