"""The imputer for an ordinal outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from compatimpute.analysis import AnalysisModel
from compatimpute.data import Outcome, SurveyDesign, Table
from compatimpute.imputers.base import BaseImputer, add_shared_docstring
from compatimpute.imputers.compatible import create_compatible_setup
from compatimpute.imputers.setups import Setup
from compatimpute.selection import ColumnOptions, DeclaredRules


@add_shared_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class OrdinalOutcomeImputer(BaseImputer):
    """Impute predictors from the conditional that a cumulative-link model implies.

    The model is ``P(y <= k) = F(cutpoint[k] - eta)``, so a positive coefficient moves probability
    to the higher categories. A binary outcome is the case of two categories.

    Parameters
    ----------
    formula : str, default=None
        The right-hand side of your analysis. Columns outside it are auxiliary. None means main
        effects. A term such as ``(1 | patient)`` adds random effects.
    categories : sequence, default=None
        y's labels, lowest first. By default, an ordered categorical's order or numeric order;
        text labels are never sorted alphabetically.
    link : {"logit", "probit", "cloglog"}, default="logit"
        The inverse of F.
    nonproportional : sequence of str, default=None
        Terms that get a coefficient for each cut-point.
    {compatible}
    {shared}

    Examples
    --------
    >>> from compatimpute.datasets import make_ordinal
    >>> X, y = make_ordinal(random_state=0)
    >>> OrdinalOutcomeImputer("x * z", random_state=0).fit_transform(X, y).isna().any().tolist()
    [False, False]
    """

    formula: str | None = field(default=None, kw_only=False)
    categories: Sequence[Any] | None = None
    link: str = "logit"
    nonproportional: Sequence[str] | None = None
    survey: SurveyDesign | None = None
    robust: bool = True

    def _create_setup(
        self, table: Table, y: Any, column_options: list[ColumnOptions], declared: DeclaredRules
    ) -> tuple[Setup, Outcome]:
        model = AnalysisModel(
            self.formula,
            "ordinal",
            self.categories,
            self.link,
            self.nonproportional,
            survey=self.survey,
        )
        return create_compatible_setup(
            model, table, y, column_options, declared, screen_products=False, robust=self.robust
        )
