"""A plot of pooled survival or cumulative incidence curves."""

lazy from matplotlib.axes import Axes

from compatimpute.analysis import PooledCurves
from compatimpute.plots import layout

_COLOURS = (layout.BLUE, layout.ORANGE, layout.GREEN, "#CC79A7", layout.BLACK, "#E69F00")
_LINE_STYLES = ("-", "--", ":", "-.")
MAX_CURVES = 12  # the number of distinct pairs of colour and line style
MAX_MARKED_TIMES = 12


def survival(curves: PooledCurves, *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Show each row's survival or cumulative incidence curve, with pointwise intervals.

    Parameters
    ----------
    curves : PooledCurves
        The result of ``pooled.predict_survival``. The index of its X labels the curves.
    alpha : float, default=0.05
        One minus the intervals' coverage.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    if not isinstance(curves, PooledCurves):
        raise TypeError(
            f"curves must be the result of pooled.predict_survival(X); got {type(curves).__name__}."
        )
    table = curves.to_frame(alpha)
    causes = table["cause"].unique().tolist() if "cause" in table else []
    labels = table["row"].map(str)
    if len(causes) > 1:
        labels += ", cause " + table["cause"].map(str)
    groups = table.groupby(labels.to_numpy(), sort=False)
    if len(groups) > MAX_CURVES:
        raise ValueError(
            f"This plot would have {len(groups)} curves, and the limit is {MAX_CURVES}. Pass fewer "
            "rows to predict_survival."
        )
    ax, names = layout.prepare_axes(ax), layout.format_labels(labels.unique())
    lines = []
    for index, (name, (_, group)) in enumerate(zip(names, groups, strict=True)):
        curve, colour = group.sort_values("time"), _COLOURS[index % len(_COLOURS)]
        style = _LINE_STYLES[index % len(_LINE_STYLES)]
        marker = "o" if len(curve) <= MAX_MARKED_TIMES else ""
        lines += ax.plot(
            curve["time"], curve["estimate"], style, c=colour, marker=marker, label=name
        )
        ax.fill_between(
            curve["time"], curve["lower"], curve["upper"], color=colour, alpha=0.15, lw=0
        )
    quantity = curves.quantity + (f" of cause {causes[0]}" if len(causes) == 1 else "")
    ax.set(xlabel="time", ylabel=quantity, ylim=(0, None if causes else 1.02))
    layout.set_title(ax, f"Pooled {quantity}, with pointwise {100 * (1 - alpha):g}% intervals")
    layout.add_legend(ax, min(len(names), 4), lines)
    return ax
