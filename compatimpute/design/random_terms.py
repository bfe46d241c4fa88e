"""Separation of a formula's random-effects term, in lme4's notation, from its fixed terms."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compatimpute.data.column import Column
from compatimpute.design.names import Namespace

_QUOTED = re.compile(r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_EXAMPLE = "as in 'x + (1 + x | school)'"


class RandomTermText(NamedTuple):
    """A formula's fixed terms, its random terms, and the index of its grouping column."""

    fixed: str
    random: str
    cluster_index: int


def split_random_term(text: str, columns: Sequence[Column]) -> RandomTermText | None:
    """Split a formula at its term ``(terms | column)``; return None if it has none."""
    masked = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    if not (spans := list(_iter_random_spans(masked))):
        return None
    if len(spans) > 1:
        raise ValueError(
            f"The formula {text!r} has {len(spans)} random-effects terms; the limit is 1. It takes "
            f"one grouping column, with correlated effects, {_EXAMPLE}. A second grouping column "
            "with few levels can be a fixed term."
        )
    ((start, bar, end),) = spans
    if masked[bar + 1] == "|":
        raise ValueError(
            f"Uncorrelated random effects (||) are not supported in {text!r}. Use |, {_EXAMPLE}."
        )
    before, after = text[:start].rstrip(), text[end + 1 :].lstrip()
    if before[-1:] not in ("", "+", "~") or after[:1] not in ("", "+", "-"):
        raise ValueError(f"The random-effects term of {text!r} must be added with +, {_EXAMPLE}.")
    if before.endswith("+"):
        fixed = f"{before[:-1]} {after}"
    else:
        fixed = f"{before} {after.removeprefix('+') or '1'}"
    if not (random := text[start + 1 : bar].strip()):
        raise ValueError(f"The formula {text!r} has no terms before |. Name them, {_EXAMPLE}.")
    return RandomTermText(fixed.strip(), random, _find_cluster_index(text[bar + 1 : end], columns))


def _iter_random_spans(masked: str) -> Iterator[tuple[int, int, int]]:
    """Yield the offsets of "(", "|" and ")" for each such group outside function calls."""
    depth, start, bar = 0, 0, None
    for offset, character in enumerate(masked):
        if character in "([{":
            if not depth:
                start, bar = offset, None
            depth += 1
        elif character in ")]}":
            depth -= 1
            if not depth and bar and masked[start] == "(" and not _is_call(masked, start):
                yield start, bar, offset
        elif character == "|" and depth == 1:
            bar = bar or offset


def _is_call(masked: str, start: int) -> bool:
    return bool(re.match(r"\w", masked[:start].rstrip()[-1:]))


def _find_cluster_index(text: str, columns: Sequence[Column]) -> int:
    names = Namespace(columns)
    token = names.escape_names(text).strip()
    if not re.fullmatch(r"[\w.]+", token):
        raise ValueError(
            f"The grouping factor {text.strip()!r} must be the name of one column; nested and "
            "crossed factors are not supported. To group by a combination, store it in a column."
        )
    return names.get_index(token)
