"""The imputer for an analysis with interactions, in any family."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sklearn.utils import Tags

from compatimpute.analysis import AnalysisModel
from compatimpute.data import Outcome, OutputComponents, SurveyDesign, Table, is_multioutput
from compatimpute.imputers.base import BaseImputer, add_shared_docstring
from compatimpute.imputers.compatible import create_compatible_setup
from compatimpute.imputers.setups import Setup
from compatimpute.selection import ColumnOptions, DeclaredRules


@add_shared_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class InteractionCompatibleImputer(BaseImputer):
    """Impute predictors from the conditional that a regression with interactions implies.

    Parameters
    ----------
    formula : str, default=None
        The right-hand side of your analysis, such as ``"log(bili) * hepato + age"``. An array's
        columns are ``x0``, ``x1``, ... Columns outside it are auxiliary. None means main effects
        and pairwise interactions: all of them if they are few, or else the significant ones.
        A term such as ``(1 + x | school)`` adds random effects.
    family : str, default="auto"
        ``"gaussian"``, ``"binomial"``, ``"ordinal"``, ``"multinomial"``, ``"poisson"``,
        ``"negbin"``, ``"cox"`` or ``"weibull"``. ``"auto"`` infers it from y: binomial for two
        values, ordinal for an ordered categorical, multinomial for other labels or 3 to 10 distinct
        integers, Cox for a time and an event, and otherwise gaussian. Event codes 0 (censored),
        1, 2, ... are competing risks.
    categories : sequence, default=None
        The labels of a categorical y, lowest or reference first.
    exposure : str, default=None
        For a count y, a complete column of X whose log is the offset.
    entry : str, default=None
        For a survival y, a complete column of X with the time after which each row is at risk.
    {compatible}
    {shared}

    Examples
    --------
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(random_state=0)
    >>> imputations = InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y)
    >>> list(imputations.pool().params.index)
    ['Intercept', 'x', 'z', 'x:z']
    """

    formula: str | None = field(default=None, kw_only=False)
    family: str = "auto"
    categories: Sequence[Any] | None = None
    exposure: Hashable | None = None
    entry: Hashable | None = None
    survey: SurveyDesign | None = None
    robust: bool = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _fit_components(self, y: Any, table: Table) -> OutputComponents | None:
        kind = AnalysisModel(None, self.family, exposure=self.exposure).outcome_kind
        kind = kind if self.entry is None else "survival"
        return OutputComponents.fit(y, table) if is_multioutput(y, kind) else None

    def _create_setup(
        self, table: Table, y: Any, column_options: list[ColumnOptions], declared: DeclaredRules
    ) -> tuple[Setup, Outcome]:
        model = AnalysisModel(
            self.formula,
            self.family,
            self.categories,
            exposure=self.exposure,
            entry=self.entry,
            survey=self.survey,
        )
        return create_compatible_setup(
            model, table, y, column_options, declared, screen_products=True, robust=self.robust
        )
