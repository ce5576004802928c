"""The regular expressions in `rank_pattern` and `alpha_pattern`, which a stranger may have written.

Python's matcher backtracks, and cannot be stopped once it has started. So its steps are counted
first, by following all its attempts at once: for each position in a name, how many reach it.
"""

import collections
import math
import re
import string
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeAlias

from .settings import Settings

_SPARE_PATTERNS, _MOST_STEPS = 1000, 1_000_000
_QUANTIFIER = re.compile(r"([*+?]|\{(?=[\d,])(\d*)(?:(,)(\d*))?\})[?+]?")
_SET, _OPENING = r"\[\^?\]?(?:\\.|[^\]\\])*\]", r"\((?:\?(?:[:=!]|<[=!]|P<\w+>))?"
_TOKEN = re.compile(rf"\\.|{_SET}|{_OPENING}|{_QUANTIFIER.pattern}|.", re.DOTALL)
_HAS_CHOICES = re.compile(r"[*+?{|]")
_ANCHORS = ("^", "$", r"\A", r"\Z", r"\b", r"\B")

_Attempts: TypeAlias = collections.Counter[int]


def matching(patterns: Settings, layers: Collection[str]) -> dict[str, str]:
    """For each layer, the first pattern that matches its name from a dot on, if one does."""
    if (count := len(list(patterns))) > len(layers) + _SPARE_PATTERNS:
        raise ValueError(f"{patterns.source} has {count:,} patterns for {len(layers)} layers.")
    # Layers that differ only in their numbers are counted once, with 0 for any digit.
    forms, counter = {re.sub(r"\d", "0", x) for x in layers}, _StepCounter()
    found: dict[str, str] = {}
    for pattern in patterns:
        whole = rf"(.*\.)?({pattern})$"
        try:
            counter.add(len(pattern))
            compiled = re.compile(whole)
            if _HAS_CHOICES.search(pattern):
                counter.count(_parse(each[0] for each in _TOKEN.finditer(whole)), forms)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(
                f"{patterns.source} has the faulty pattern {pattern[:100]!r}: {error}. Write the "
                "layers' names in its place."
            ) from None
        found |= {x: pattern for x in layers if x not in found and compiled.match(x)}
    return found


class _Piece(NamedTuple):
    """A character or a group, and how often it may repeat. An anchor is an empty look-ahead."""

    character: re.Pattern[str] | None = None
    branches: "tuple[list[_Piece], ...]" = ()
    looks: str = ""  # "ahead" or "behind", if the group consumes nothing.
    least: int = 1
    most: float = 1


def _parse(tokens: Iterator[str], opening: str = "(") -> _Piece:
    """The group that the tokens continue. They are those of a valid expression."""
    branches: list[list[_Piece]] = [[]]
    for token in tokens:
        pieces = branches[-1]
        if token == ")":
            break
        if token == "|":
            branches.append([])
        elif token.startswith("("):
            pieces.append(_parse(tokens, token))
        elif quantifier := _QUANTIFIER.fullmatch(token):
            if not pieces:
                raise re.error("flags, comments and conditions are not implemented")
            least, most = _bounds(*quantifier.groups())
            pieces[-1] = pieces[-1]._replace(least=least, most=most)
        else:
            pieces.append(_Piece(looks="ahead") if token in _ANCHORS else _Piece(re.compile(token)))
    looks = {"(?=": "ahead", "(?!": "ahead", "(?<=": "behind", "(?<!": "behind"}.get(opening, "")
    return _Piece(branches=tuple(branches), looks=looks)


def _bounds(sign: str, least: str, comma: str, most: str) -> tuple[int, float]:
    if usual := {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}.get(sign):
        return usual
    return int(least or 0), float(most or math.inf) if comma else int(least)


class _StepCounter:
    """Counts no fewer steps than the matcher takes, and raises when they are too many."""

    def __init__(self) -> None:
        self._steps = 0

    def add(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise re.error("it backtracks, or takes too many steps with those before it")

    def count(self, pattern: _Piece, names: Collection[str]) -> None:
        for name in names:
            self._repeat(pattern, name, collections.Counter([0]))

    def _repeat(self, piece: _Piece, name: str, attempts: _Attempts) -> _Attempts:
        """The attempts that get past the piece."""
        passed, times = collections.Counter(attempts if piece.least == 0 else ()), 0
        # Beyond the least number, the matcher stops repeating what consumes nothing.
        while attempts and times < min(piece.most, piece.least + len(name) + 1):
            self.add(attempts.total())
            attempts, times = self._once(piece, name, attempts), times + 1
            if times >= piece.least:
                passed.update(attempts)
        return passed

    def _once(self, piece: _Piece, name: str, attempts: _Attempts) -> _Attempts:
        if piece.character:
            fits = (i for i in attempts if _may_match(piece.character, name[i : i + 1]))
            return collections.Counter({i + 1: attempts[i] for i in fits})
        starts, passed = attempts, collections.Counter[int]()
        if piece.looks == "behind":
            starts = collections.Counter(dict.fromkeys(range(len(name)), attempts.total()))
        for branch in piece.branches:
            reached = starts
            self.add(1)
            for each in branch:
                if not (reached := self._repeat(each, name, reached)):
                    break
            passed.update(reached)
        return attempts if piece.looks else passed


def _may_match(pattern: re.Pattern[str], character: str) -> bool:
    return bool(pattern.search(string.digits if character == "0" else character))
