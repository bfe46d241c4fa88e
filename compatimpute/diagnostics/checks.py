"""The registry of diagnostic checks and their subchecks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from compatimpute.diagnostics.calibration import check_calibration
from compatimpute.diagnostics.chains import check_convergence
from compatimpute.diagnostics.context import Analysis, DiagnosticContext
from compatimpute.diagnostics.finding import Finding, NotApplicable
from compatimpute.diagnostics.order import find_order_conflict
from compatimpute.diagnostics.outcome_model import OutcomeFit, check_compatibility
from compatimpute.diagnostics.predictor_models import check_predictor_models
from compatimpute.diagnostics.proportional_hazards import check_proportional_hazards
from compatimpute.diagnostics.proportional_odds import (
    check_proportional_odds,
    select_cutpoints,
)
from compatimpute.diagnostics.sparsity import check_sparsity
from compatimpute.diagnostics.support import check_support

Subcheck = Callable[[], Iterable[Finding]]

INCOMPATIBILITY_NOTE = (
    " These draws did not follow this analysis, which can also cause that: check again after "
    "imputing compatibly with it."
)


class Checks:
    """The checks of one context, which share cached model fits."""

    def __init__(self, context: DiagnosticContext) -> None:
        self.context = context

    def get_subchecks(self) -> dict[str, dict[str, Subcheck]]:
        """Return each check's subchecks, keyed by the model tested if there are several."""
        context = self.context
        return {
            "convergence": {"": lambda: check_convergence(context)},
            "support": {"": lambda: check_support(context)},
            "residuals": {
                "analysis model": self._check_outcome_residuals,
                "predictor models": lambda: self._get_predictor_findings("residuals"),
            },
            "spread": {
                "analysis model": lambda: self._add_incompatibility_note(
                    self._outcome.check_spread()
                ),
                "predictor models": lambda: self._get_predictor_findings("spread"),
            },
            "sparse_category": {"": lambda: check_sparsity(context)},
            "proportional_odds": {"": self._check_proportional_odds},
            "proportional_hazards": {"": self._check_proportional_hazards},
            "category_order": {"": self._check_category_order},
            "calibration": {"": lambda: check_calibration(context)},
        }

    @cached_property
    def _outcome(self) -> OutcomeFit:
        return OutcomeFit(self.context)

    @cached_property
    def _predictors(self) -> list[Finding]:
        return check_predictor_models(self.context)

    @cached_property
    def _order_conflict(self) -> str | None:
        analysis = self._get_ordinal_analysis()
        return find_order_conflict(analysis.design, self.context.table, analysis.outcome)

    def _check_outcome_residuals(self) -> Iterator[Finding]:
        yield from check_compatibility(self.context)
        yield from self._add_incompatibility_note(self._outcome.check_residuals())

    def _add_incompatibility_note(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Note that incompatible imputations can also cause a lack of fit."""
        context = self.context
        is_incompatible = context.is_baseline or bool(context.incompatibilities)
        for finding in findings:
            yield replace(finding, message=finding.message + INCOMPATIBILITY_NOTE * is_incompatible)

    def _get_predictor_findings(self, check: str) -> list[Finding]:
        return [finding for finding in self._predictors if finding.check == check]

    def _get_ordinal_analysis(self) -> Analysis:
        analysis = self.context.analysis
        if analysis.outcome.kind != "ordinal" or len(analysis.outcome.levels or ()) < 3:
            raise NotApplicable("y is not analysed as three or more ordered categories")
        return analysis

    def _check_proportional_odds(self) -> Iterator[Finding]:
        if self._order_conflict:
            raise NotApplicable("the order of the categories must be corrected first")
        if len(cuts := select_cutpoints(self._outcome)) < 2:
            raise NotApplicable("fewer than two cut-points have enough rows on both sides")
        return self._add_incompatibility_note(check_proportional_odds(self._outcome, cuts))

    def _check_proportional_hazards(self) -> Iterator[Finding]:
        if self.context.analysis.outcome.kind != "survival":
            raise NotApplicable("y is not a survival time")
        return self._add_incompatibility_note(check_proportional_hazards(self._outcome))

    def _check_category_order(self) -> Iterator[Finding]:
        if message := self._order_conflict:
            yield Finding("category_order", self.context.get_name(-1), message)
