"""Resolution and quoting of column names in formula text. Names are never evaluated."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral

from compatimpute.data.column import Column, require_modelled

_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_TOKEN = re.compile(
    rf"`(?P<backticked>[^`]*)`|(?<![\w.])Q\(\s*(?P<q_argument>{_STRING}|\d+)\s*\)|{_STRING}|\^"
    r"|%in%|(?<![\w.])(?P<word>[^\W\d][\w.]*)"
)
_ALIAS = re.compile(r"_quoted_\d+_")
_OPERAND_START = re.compile(r"""\s*([\w'"`(\[{~]|!(?!=))""")
_COEFFICIENT_DELIMITER = re.compile(r"[:,()\[\]]| [-+*/%<>=!&|]+ ")


class Namespace:
    """Maps names to column indices, with aliases for names that are not Python identifiers."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        # scikit-learn calls integer-named columns x0, x1, ...; Python's parser normalises accents.
        self._indices = (
            {f"x{c.name}": j for j, c in enumerate(columns) if isinstance(c.name, Integral)}
            | {unicodedata.normalize("NFKC", str(c.name)): j for j, c in enumerate(columns)}
            | {str(c.name): j for j, c in enumerate(columns)}
        )
        self._aliases: dict[str, tuple[str, str]] = {}  # alias: (name, source text)

    def __contains__(self, token: str) -> bool:
        return self._get_name(token) in self._indices

    def escape_names(self, text: str) -> str:
        """Replace quoted and reserved names by aliases, and ``^`` (Python's XOR) by ``**``."""
        return _TOKEN.sub(self._escape_token, text)

    def restore_names(self, code: str) -> str:
        """Replace each alias in ``code`` by its source text."""
        return _ALIAS.sub(lambda match: self._aliases.get(match[0], ("", match[0]))[1], code)

    def get_label(self, token: str) -> str:
        """Return the factor name of a single token, without backticks unless it needs them."""
        source = self.restore_names(token)
        return source if source.startswith("Q(") else self.disambiguate_name(self._get_name(token))

    def disambiguate_name(self, name: str) -> str:
        """Quote a column name that could name another coefficient, as ``x:z`` could beside x."""
        parts = _COEFFICIENT_DELIMITER.split(name)
        if len(parts) > 1 and any(part in self._indices for part in parts if part):
            return quote_name(name)
        return "`Intercept`" if name == "Intercept" else name

    def get_index(self, token: str) -> int:
        name = self._get_name(token)
        if name not in self._indices:
            candidates = [quote_name(str(column.name)) for column in self.columns]
            raise ValueError(f"X has no column {name!r}{format_suggestion(name, candidates)}")
        return require_modelled(self.columns, self._indices[name])

    def _get_name(self, token: str) -> str:
        return self._aliases[token][0] if token in self._aliases else token

    def _escape_token(self, match: re.Match[str]) -> str:
        if match["backticked"] is not None:
            return self._add_alias(match["backticked"], match[0])
        if match["q_argument"] is not None:
            literal = ast.literal_eval(match["q_argument"])
            return self._add_alias(str(literal), f"Q({literal!r})")
        if match["word"] is not None:
            return self._escape_word(match)
        if match[0] == "^":
            return "**"
        # Brackets and operators inside a string literal must not reach the formula tokenizer.
        return re.sub(r"[()\[\]{}`&|~!]", lambda char: rf"\x{ord(char[0]):02x}", match[0])

    def _escape_word(self, match: re.Match[str]) -> str:
        """Alias a bare column name that Python cannot parse, such as ``lambda`` or ``x.1``."""
        word = match[0]
        name = word if word in self._indices else word.rpartition(".")[0]  # as in lambda.mean()
        is_valid = all(p.isidentifier() and not keyword.iskeyword(p) for p in name.split("."))
        if is_valid or not name or name not in self._indices:
            return word
        if word in ("and", "or", "not", "in") and _OPERAND_START.match(match.string, match.end()):
            return word
        if re.search(r"\w\s*=\s*$", match.string[: match.start()]):  # as in raw=True
            return word
        return self._add_alias(name, name) + word.removeprefix(name)

    def _add_alias(self, name: str, source: str) -> str:
        alias = f"_quoted_{len(self._aliases)}_"
        self._aliases[alias] = (name, source)
        return f" {alias}"


def quote_name(name: str) -> str:
    """Return formula text that parses to the column ``name``."""
    if name.isidentifier() and name.isascii() and not _ALIAS.search(name):
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return an error message suffix with the candidate that is closest to ``name``."""
    casefolded = {candidate.casefold(): candidate for candidate in candidates}
    closest = get_close_matches(name.casefold(), casefolded, n=1, cutoff=0)
    return f"; the closest is {casefolded[closest[0]]}" if closest else ""
