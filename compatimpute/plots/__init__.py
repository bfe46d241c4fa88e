"""Plots of missingness, imputations and estimates. They need the ``plot`` extra (matplotlib).

Each takes ``ax=`` and returns the Axes that it drew on.
"""

from compatimpute.plots.cell_conditional import conditional
from compatimpute.plots.chains import traces
from compatimpute.plots.curves import survival
from compatimpute.plots.estimates import cross_validation, tipping
from compatimpute.plots.forest_plot import forest
from compatimpute.plots.imputed_values import observed_imputed, residual_spread
from compatimpute.plots.missing_patterns import missingness

__all__ = [
    "conditional",
    "cross_validation",
    "forest",
    "missingness",
    "observed_imputed",
    "residual_spread",
    "survival",
    "tipping",
    "traces",
]
