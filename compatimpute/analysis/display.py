"""Format a table of estimates, with its heading and notes, as text or HTML."""

from collections.abc import Sequence
from html import escape

import pandas as pd

_FORMATS = {"df": ".1f", "p_value": ".3g", "fmi": ".2f", "mc_error": ".2g"}


def format_text(heading: Sequence[str], table: pd.DataFrame, notes: Sequence[str]) -> str:
    """Format the table as plain text."""
    return "\n".join([*heading, "", _format_table(table).to_string(), "", *notes]).rstrip()


def format_html(heading: Sequence[str], table: pd.DataFrame, notes: Sequence[str]) -> str:
    """Format the table as HTML, with every name escaped."""
    body = (
        _format_paragraph(heading)
        + _format_table(table).to_html(escape=True)
        + _format_paragraph(notes)
    )
    # The classes keep notebooks from reading a dollar sign in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class AnnotatedFrame(pd.DataFrame):
    """A DataFrame that prints the lines of ``attrs["notes"]`` below its values."""

    @property
    def _constructor(self) -> type[AnnotatedFrame]:
        return AnnotatedFrame

    def __repr__(self) -> str:
        return "\n".join([repr(pd.DataFrame(self)), *self.attrs.get("notes", [])])

    def _repr_html_(self) -> str:
        return self.to_html(escape=True) + _format_paragraph(self.attrs.get("notes", []))


def _format_table(table: pd.DataFrame) -> pd.DataFrame:
    cells = {
        name: [format(value, _FORMATS.get(name, "#.4g")) for value in column]
        for name, column in table.items()
    }
    return pd.DataFrame(cells, index=list(table.index))


def _format_paragraph(lines: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>"
