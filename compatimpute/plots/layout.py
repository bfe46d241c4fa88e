"""Axes, labels and styles that all plots share."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.transforms import offset_copy

from compatimpute.data import Column

# Okabe and Ito's colours. Each series also has its own marker, dashes or hatching.
BLUE, ORANGE, GREEN, GREY, BLACK = "#0072B2", "#D55E00", "#009E73", "#8C8C8C", "#222222"
LIGHT_GREY = "#E4E4E4"
WIDTH, HEIGHT, ROW_HEIGHT = 7.0, 4.2, 0.26
MAX_ROWS = 200


def require_pyplot() -> Any:
    """Return pyplot, which resolves the lazy import of the optional matplotlib."""
    try:
        return plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib, which is in the 'plot' extra. In compatimpute's source "
            'directory, run: pip install ".[plot]"'
        ) from error


def prepare_axes(ax: Axes | None, n_rows: float | None = None, width: float = WIDTH) -> Axes:
    """Return the caller's Axes, or new ones that are tall enough for `n_rows` labelled rows."""
    if n_rows is not None and n_rows > MAX_ROWS:
        raise ValueError(
            f"This plot would have {n_rows:.0f} rows, and the limit is {MAX_ROWS}. Select fewer "
            "columns or terms."
        )
    if ax is None:
        height = HEIGHT if n_rows is None else 1.4 + ROW_HEIGHT * max(n_rows, 4)
        ax = require_pyplot().subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_label(name: Any, limit: int = 32) -> str:
    """Return a name as plain text on one line, truncated in the middle to `limit` characters."""
    return format_labels([name], limit)[0]


def format_labels(names: Iterable[Any], limit: int = 32) -> list[str]:
    """Format each name; names whose truncations collide show the part where they differ."""
    texts = [" ".join(str(name).split()) for name in names]
    shortened = {text: _truncate_middle(text, limit) for text in texts}
    for text, truncated in list(shortened.items()):
        if collisions := [
            other
            for other in shortened
            if other != text and _truncate_middle(other, limit) == truncated
        ]:
            index = max(_find_first_difference(text, other) for other in collisions)
            start = text.rfind(" ", max(index - limit // 2, 0), max(index - 3, 0)) + 1 or max(
                index - 4, 0
            )
            end = start + limit - 2
            shortened[text] = "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
    return [shortened[text].replace("$", r"\$") for text in texts]


def _find_first_difference(first: str, second: str) -> int:
    return next(i for i, (a, b) in enumerate(zip_longest(first, second)) if a != b)


def _truncate_middle(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def format_level(column: Column, value: float) -> str:
    """Return the label of a category code, or a number as a string."""
    return f"{value:g}" if column.levels is None else str(column.levels[int(value)])


def set_title(ax: Axes, text: str) -> None:
    """Set a title, which must already be escaped."""
    ax.set_title(text, loc="left", fontsize="medium")


def add_legend(ax: Axes, n_columns: int = 2, handles: list[Any] | None = None) -> None:
    """Put the legend under the x label, where it hides no data.

    Without `handles`, Matplotlib omits the labels that start with an underscore.
    """
    ticks = ax.get_xticklabels()
    offset = 36 + max(
        (6 * len(tick.get_text()) for tick in ticks if tick.get_rotation()), default=0
    )
    transform = offset_copy(ax.transAxes, ax.figure, y=-offset, units="points")  # type: ignore[arg-type]
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=transform,
        ncols=n_columns,
        frameon=False,
        fontsize="small",
    )


def label_rows(ax: Axes, left: list[str], right: list[str] | None = None) -> None:
    """Label rows 0, 1, ... from the top down, on the left and optionally on the right."""
    rows = range(len(left))
    ax.set_yticks(rows, left)
    ax.set_ylim(len(left) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for row, text in enumerate(right or []):
        ax.text(1.02, row, text, transform=ax.get_yaxis_transform(), va="center", size="small")
