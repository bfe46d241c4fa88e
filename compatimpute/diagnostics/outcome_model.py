"""Residual checks of the analysis model in the completed tables, for any family."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from compatimpute._typing import Array
from compatimpute.design import Term, build_imputation_design
from compatimpute.design.names import quote_name
from compatimpute.diagnostics.context import DiagnosticContext
from compatimpute.diagnostics.finding import Finding, NotApplicable, check_row_count
from compatimpute.diagnostics.lack_of_fit import (
    MAX_RESIDUAL,
    LackOfFitTests,
    describe_non_normality,
)
from compatimpute.diagnostics.random_effects import sample_random_predictor
from compatimpute.diagnostics.scores import OmittedTerm, Regressors, Residuals
from compatimpute.estimation import compute_linear_predictor

SIGNIFICANCE_LEVEL = 0.01
MIN_EFFECT_SIZE = 0.01
MIN_OVERDISPERSION = 1.3


class OutcomeFit:
    """The analysis model, refitted to each sampled table's rows with an observed y.

    The parameters are a posterior draw, which every family can give and which exists under
    separation. Score tests are as valid at such a draw as at the maximum.
    """

    def __init__(self, context: DiagnosticContext) -> None:
        self.context, self.analysis = context, context.analysis
        self.family, self.name = self.analysis.family, context.get_name(-1)
        design, y = (
            self.analysis.design.compute_matrix(context.values),
            self.analysis.y.take(context.rows),
        )
        usable = np.isfinite(design).all(axis=(0, 1)) & ~y.missing_mask
        self.design, self.y = design.compress(usable, axis=2), y.take(usable).add_chain_axis()
        n_rows = int(usable.sum())
        check_row_count(n_rows, len(design))
        if not self.y.is_informative:
            raise NotApplicable("y does not vary in these rows")
        self.imputed_fraction = float(context.missing_mask[:, usable].any(axis=0).mean())
        formula, table = self.analysis.formula, context.table
        if formula.random and formula.cluster_index is not None:  # their draw is one more term
            values, random = context.values[..., usable], formula.random.without_auxiliaries()
            random_design = build_imputation_design(random, table.columns, table.values)
            arrays = (
                self.design,
                random_design.compute_matrix(values),
                values[formula.cluster_index, 0],
            )
            offset = sample_random_predictor(self.family, *arrays, self.y, context.rng)
            self.design = np.concatenate([self.design, offset])
        posterior = self.family.create_posterior(
            self.design, self.y, n_changing=n_rows, n_informative=n_rows
        )
        self.parameters = posterior.draw(self.design, self.y, context.rng)
        self.eta = compute_linear_predictor(self.parameters.coef, self.design)
        if (
            self.family.is_gaussian
            and np.var(self.y.values - self.eta) < 1e-8 * self.y.values.var()
        ):
            raise NotApplicable("the formula gives y exactly")

    def check_residuals(self) -> Iterator[Finding]:
        """Report omitted squares and products, and non-normal errors."""
        reported = set()
        for omitted in self._omitted_terms:
            terms = [self._main_effects[regressor][0] for regressor in omitted.product]
            if (key := frozenset(terms)) not in reported:
                reported.add(key)
                yield self._report_omitted_term(terms, omitted)
        if self.family.is_gaussian and (shape := describe_non_normality(self._errors)):
            yield Finding(
                "residuals",
                self.name,
                f"The analysis model takes the errors of {self.name!r} to be normal, but {shape}. "
                "Transform y, or name a family that suits it, such as 'negbin' for a count."
                + self._describe_auxiliaries(),
            )

    def check_spread(self) -> Iterator[Finding]:
        """Report heteroscedastic normal errors, or overdispersed counts."""
        if (
            self.family.outcome_kind == "count" and not self.parameters.nuisance.size
        ):  # no dispersion
            yield from self._check_overdispersion()
        if self.family.is_gaussian and (
            spread := self._build_tests(self.eta).test_spread(self._errors)
        ):
            j = [*self._columns, -1][spread.regressor]
            across = "the fitted value" if j < 0 else repr(self.context.get_name(j))
            yield Finding(
                "spread",
                self.context.get_name(j),
                f"The analysis model gives {self.name!r} one variance, but "
                f"{spread.describe(across)}. Transform y (a log often helps), or add the product "
                "that makes an effect vary; if groups differ, impute each by itself."
                + self._describe_auxiliaries(),
            )

    def _describe_auxiliaries(self) -> str:
        """Return a sentence if the residuals are not those of the formula alone."""
        if set(self._columns) <= self.analysis.formula.variables:
            return ""
        return " The residuals are adjusted for the auxiliary columns; drop any computed from y."

    @cached_property
    def _main_effects(self) -> list[tuple[Term, int]]:
        """Each column's first univariate term, once for each of its design columns."""
        first: dict[frozenset[int], Term] = {}
        for term in self.analysis.terms:
            if len(term.variables) == 1:
                first.setdefault(term.variables, term)
        indices = self.analysis.design.term_columns
        return [(term, index) for term in first.values() for index in indices.get(term.name, ())]

    @cached_property
    def _columns(self) -> list[int]:
        return [min(term.variables) for term, _ in self._main_effects]

    def _build_tests(self, extra: Array) -> LackOfFitTests:
        matrix = np.concatenate([self.design[[index for _, index in self._main_effects]], extra])
        regressors = Regressors(matrix, self._columns + [-1] * len(extra))
        regressors.is_nonbinary &= (regressors.columns[:, None] == regressors.columns).sum(
            axis=0
        ) == 1  # no splines
        return LackOfFitTests(regressors, SIGNIFICANCE_LEVEL / len(self._directions))

    @cached_property
    def _directions(self) -> list[Residuals]:
        """The residuals of all the linear predictors together, then of each if there are more."""
        count = self.family.n_predictors
        terms = self.family.compute_row_statistics(self.y, self.parameters.nuisance)
        found = []
        for direction in [np.ones(count), *(np.eye(count) if count > 1 else ())]:
            slope = np.broadcast_to(direction[:, None, None], self.eta.shape)
            first, second = self.family.compute_directional_derivatives(self.eta, slope, terms)
            found.append(
                Residuals(first, np.maximum(-second, 0), self.design, self.imputed_fraction)
            )
        return found

    @cached_property
    def _omitted_terms(self) -> list[OmittedTerm]:
        tests = self._build_tests(self.eta[:0])
        found = [
            tests.find_omitted_terms(residuals, MIN_EFFECT_SIZE) for residuals in self._directions
        ]
        return max(found, key=lambda omitted_terms: omitted_terms[0].z if omitted_terms else 0)

    @property
    def _errors(self) -> Residuals:
        """The residuals adjusted for omitted terms, which can mimic other lack of fit."""
        return self._omitted_terms[-1].residuals if self._omitted_terms else self._directions[0]

    def _report_omitted_term(self, terms: list[Term], omitted: OmittedTerm) -> Finding:
        columns = list(dict.fromkeys(min(term.variables) for term in terms))
        columns.sort(key=lambda j: -len(self.context.table.missing_row_indices[j]))
        names = [self.context.get_name(j) for j in columns]
        first, *others = (
            quote_name(term.name) if term.name in map(str, names) else term.name for term in terms
        )
        description = f"a nonlinear term in {names[0]!r}"
        addition = f"I({first}**2)" if len(terms) == 2 else f"bs({first}, df=4)"
        if len(columns) == 2:
            description, addition = (
                f"a product of {names[0]!r} and {names[1]!r}",
                f"{first}:{others[0]}",
            )
        return Finding(
            "residuals",
            names[0],
            f"The analysis model misses {description} (z = {omitted.z:.1f}). Add {addition} to the "
            "formula, and impute again.",
        )

    def _check_overdispersion(self) -> Iterator[Finding]:
        squares = np.square(self._errors.score) / (self._errors.weight + 1e-9)
        ratio = squares.mean()
        # Capped, so that one outlying count cannot decide the test.
        excess = np.minimum(squares, MAX_RESIDUAL**2).mean(axis=0) - 1
        is_significant = excess.sum() > -ndtri(SIGNIFICANCE_LEVEL / 2) * np.linalg.norm(excess)
        if is_significant and ratio > MIN_OVERDISPERSION:
            yield Finding(
                "spread",
                self.name,
                f"The counts in {self.name!r} vary {ratio:.1f} times as much as the "
                f"{self.family.name} model allows. Impute and pool with family='negbin'.",
            )


def check_compatibility(context: DiagnosticContext) -> Iterator[Finding]:
    """Report the parts of the analysis model that the imputation model does not span."""
    if differences := context.incompatibilities:
        formula = context.analysis.formula
        imputed = formula.variables.intersection(context.incomplete)
        involved = (term.variables for term in formula.terms if term.name in differences)
        name = context.get_name(min(imputed & frozenset().union(*involved) or imputed, default=-1))
        yield Finding(
            "residuals",
            name,
            f"{name!r} was imputed without {', '.join(differences)}, which may bias the estimates "
            "toward zero. Impute again under the analysis model.",
        )
