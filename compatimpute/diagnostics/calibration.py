"""Report the columns whose compatible conditional does not fit the observed rows."""

from collections.abc import Iterator

from compatimpute.diagnostics.context import DiagnosticContext
from compatimpute.diagnostics.finding import Finding, NotApplicable


def check_calibration(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each calibrated column."""
    if context.origin is None or not context.origin.fitted.is_calibratable:
        raise NotApplicable("it needs an imputer with robust=True and independent rows")
    for j in context.origin.fitted.rejected_columns:
        name = context.get_name(j)
        yield Finding(
            "calibration",
            name,
            f"The formula or a predictor model does not fit, so the draws of {name!r} "
            "were corrected to match the rows in which it is observed. If the formula is only "
            "approximate, pool with cov_type='HC3'.",
        )
