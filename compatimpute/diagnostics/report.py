"""The report that `Imputations.diagnose` returns."""

from functools import cached_property
from html import escape
from textwrap import fill

import pandas as pd

from compatimpute.analysis.model import AnalysisModel, describe_categories
from compatimpute.analysis.provenance import ImputationProvenance
from compatimpute.data import Completions
from compatimpute.diagnostics.chains import build_convergence_table
from compatimpute.diagnostics.checks import Checks
from compatimpute.diagnostics.context import DiagnosticContext
from compatimpute.diagnostics.finding import Finding, NotApplicable
from compatimpute.diagnostics.tables import (
    build_distribution_table,
    build_estimate_table,
    build_proportion_table,
)

LINE_WIDTH = 88
MAX_PRINTED = 12
MAX_FORMULA_LENGTH = 200
TABLES = ("convergence", "distributions", "shares", "estimates")


def diagnose(
    completions: Completions,
    model: AnalysisModel | None,
    origin: ImputationProvenance | None,
    imputation_model: AnalysisModel | None,
) -> Report:
    """Run every check that applies to these imputations."""
    context = DiagnosticContext(completions, model, origin, imputation_model)
    findings: list[Finding] = []
    checked: list[str] = []
    skipped: dict[str, str] = {}
    for check, parts in Checks(context).get_subchecks().items():
        reasons = {}
        for label, subcheck in parts.items():
            try:
                findings += subcheck()
            except NotApplicable as reason:
                reasons[f"{check} of the {label}" if label else check] = str(reason)
        skipped |= reasons
        checked += [check] * (len(reasons) < len(parts))
    return Report(context, findings, checked, skipped)


class Report:
    """The findings of the diagnostic checks, with remedies and summary tables.

    Made by ``Imputations.diagnose``. Each table is computed when it is first read.

    Attributes
    ----------
    findings : list of Finding
        Each has a ``check``, a ``column`` and a ``message``. Empty if nothing was found.
    checked : list of str
        The checks that ran, in whole or in part.
    skipped : dict
        The reason for each check, or part of one, that did not run.
    """

    def __init__(
        self,
        context: DiagnosticContext,
        findings: list[Finding],
        checked: list[str],
        skipped: dict[str, str],
    ) -> None:
        self._context = context
        self.findings, self.checked, self.skipped = findings, checked, skipped

    @cached_property
    def convergence(self) -> pd.DataFrame:
        """``r_hat`` and ``effective_size`` of each incomplete column and of the outcome model.

        Both come from the last three quarters of the chains, and are noisy for short chains.
        """
        return build_convergence_table(self._context)

    @cached_property
    def distributions(self) -> pd.DataFrame:
        """Observed and imputed count, mean, sd, min and max, by numeric column and group of y."""
        return build_distribution_table(self._context)

    @cached_property
    def shares(self) -> pd.DataFrame:
        """Observed and imputed proportions, by categorical column, group of y and level."""
        return build_proportion_table(self._context)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The pooled analysis beside the complete-case fit; ``attrs["notes"]`` explains NaN."""
        return build_estimate_table(self._context)

    def __repr__(self) -> str:
        items = [f"- {finding.check}: {finding.message}" for finding in self.findings[:MAX_PRINTED]]
        if (more := len(self.findings) - MAX_PRINTED) > 0:
            items.append(f"- {more} more in .findings")
        tables = f"Tables: {', '.join('.' + name for name in TABLES)}"
        blocks = [
            self._format_heading(),
            [self._format_verdict(), *items],
            [*self._format_coverage(), tables],
        ]
        return "\n\n".join("\n".join(map(_wrap_line, block)) for block in blocks)

    def _repr_html_(self) -> str:
        items = (f"<li><b>{f.check}</b>: {escape(f.message)}</li>" for f in self.findings)
        parts = [
            _format_lines(self._format_heading()),
            f"<p><b>{self._format_verdict()}</b></p><ul>{''.join(items)}</ul>",
            _format_lines(self._format_coverage()),
            *(_format_details(name, getattr(self, name)) for name in TABLES),
        ]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _format_heading(self) -> list[str]:
        context, completions = self._context, self._context.completions
        outcome_count = sum(draws.shape[1] for _, _, draws in context.outcome_draws)
        lines = [
            f"Diagnosis of {len(completions)} imputation(s) of "
            f"{completions.imputed_values.shape[1] + outcome_count:,} missing value(s) in "
            f"{len(context.table.values):,} rows"
        ]
        if context.has_analysis:
            analysis = context.analysis
            text = analysis.formula.text
            text = text if len(text) <= MAX_FORMULA_LENGTH else f"{text[:MAX_FORMULA_LENGTH]} ..."
            lines.append(
                f"Analysis: {text} ({analysis.family.name}{analysis.model.format_options()})"
            )
            lines += filter(None, [describe_categories(analysis.outcome)])
        return lines

    def _format_verdict(self) -> str:
        count = len(self.findings)
        if not count:
            return "No findings. No check can show that values are missing at random."
        return f"{count} finding{'s' * (count > 1)}:"

    def _format_coverage(self) -> list[str]:
        failed = {finding.check for finding in self.findings}
        passed = [check for check in self.checked if check not in failed]
        by_reason: dict[str, list[str]] = {}
        for check, reason in self.skipped.items():
            by_reason.setdefault(reason, []).append(check)
        return [f"Passed: {', '.join(passed)}."] * bool(passed) + [
            f"Not run: {', '.join(checks)} ({reason})." for reason, checks in by_reason.items()
        ]


def _wrap_line(line: str) -> str:
    return fill(
        line, LINE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _format_details(name: str, table: pd.DataFrame) -> str:
    notes = table.attrs.get("notes", [])
    if table.empty and not notes:
        return ""
    body = table.to_html(escape=True, float_format="{:.4g}".format, na_rep="", max_rows=60)
    return f"<details><summary>.{name}</summary>{body}{_format_lines(notes)}</details>"


def _format_lines(lines: list[str]) -> str:
    return "".join(f"<div>{escape(line)}</div>" for line in lines)
