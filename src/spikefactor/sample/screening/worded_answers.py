"""Answers that are written in words, coded as numbers in their order."""

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.sample.frames import (
    MOSTLY,
    Codebook,
    Declared,
    codes_of,
    is_nested,
    missing_words,
    numeric_columns,
    plain_words,
    text_columns,
    with_words_coded,
)
from spikefactor.sample.table import FEWEST_ITEMS

type Answers = Sequence[str] | Sequence[Sequence[str]]
# Each answer's rank on a scale.
type Scale = Mapping[str, int]

# Scales with two sides, as in "strongly disagree" or "agree a little", from the weakest adverb up.
SIDES = [
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("inaccurate", "accurate"),
    ("unlikely", "likely"),
    ("untrue", "true"),
]
ADVERBS = (
    "slightly|a little|mildly, somewhat|tend to|partly|rather, moderately, mostly, , "
    "strongly|very, very strongly|completely|totally|definitely|extremely|very much"
)
# Scales that rise from nothing. Bars join answers that no questionnaire puts side by side.
LADDERS = [
    "never, almost never|hardly ever|very rarely, rarely|seldom, occasionally, sometimes, "
    "about half the time|about half of the time, fairly often|quite often, often|frequently, "
    "usually|most of the time, very often|very frequently, almost always|nearly always, "
    "always|all the time|all of the time|every time",
    "none of the time, a little of the time, some of the time, a good bit of the time, "
    "most of the time, all of the time",
    "not at all, several days, more than half the days|more than half of the days, "
    "nearly every day",
    "never, less than monthly, monthly, weekly, daily|daily or almost daily",
    "not at all, a little|a little bit|slightly, somewhat, moderately, quite a bit|a lot, "
    "very|very much, extremely",
]
# These answer a consent form as often as an item, so they are coded only if most columns hold them.
YES_OR_NO = {"no": 0, "yes": 1}
# "2 - Disagree", "(2) Disagree", "Disagree (2)", or a bare number beside those.
NUMBERED = re.compile(
    r"[(\[]?(?P<code>[-+]?\d{1,2})(?:\.0|(?:\s*[-–—=:.)\](]\s*|\s)(?P<words>[^\W\d].*))?"
    r"|(?P<before>[^\W\d].*?)\s*(?:[(\[]|=\s*|\s[-–—]\s|\s)(?P<after>[-+]?\d{1,2})[)\]]?"
)
# The number of such an answer is a missing code, though it may stand right beside the scale.
NO_ANSWER = re.compile(r"(n't|not) (know|apply|applicable)|prefer not|refused?|no answer|\bn/a")
# A column with more different entries is free text.
MOST_ENTRIES = 40
# An inner answer that none of so many people gave, in each of several items, was not offered.
ALL_CHOSEN = 50


def _ranks(ladder: str) -> dict[str, int]:
    return {word: rank for rank, step in enumerate(ladder.split(", ")) for word in step.split("|")}


def _two_sided(against: str, towards: str) -> dict[str, int]:
    scale = dict.fromkeys(["neutral", "undecided", "neither", "uncertain"], 0)
    for joint in ("nor", "or"):
        scale[f"neither {against} {joint} {towards}"] = 0
        scale[f"neither {towards} {joint} {against}"] = 0
    for adverb, rank in _ranks(ADVERBS).items():
        for side, signed in ((against, -1 - rank), (towards, 1 + rank)):
            scale[f"{adverb} {side}".strip()] = scale[f"{side} {adverb}".strip()] = signed
    return scale


USUAL_SCALES = [*(_two_sided(*sides) for sides in SIDES), *map(_ranks, LADDERS)]


class Worded(NamedTuple):
    """A column of text, with how often it holds each answer and how it spells them."""

    name: str
    counts: Counter[str]
    spellings: dict[str, str]

    def share_on(self, scale: Scale) -> float:
        """Return the share of the answers that the scale has."""
        return sum(n for word, n in self.counts.items() if word in scale) / self.counts.total()

    def unplaced_on(self, scale: Scale) -> list[str]:
        """Return the answers that the scale lacks, or ranks level with another of them."""
        ranks = Counter(map(scale.get, self.counts))
        odd = [word for word in self.counts if word not in scale or ranks[scale[word]] > 1]
        return [self.spellings[word] for word in odd]


def code_answers(
    frame: pd.DataFrame, answers: Answers | None, declared: Declared
) -> tuple[pd.DataFrame, Codebook, list[Note]]:
    """Return the frame with its worded answers as numbers, the codings, and a note on each."""
    given = [] if answers is None else _given_scales(answers)
    columns = _worded_columns(frame, given, declared)
    if given and not any(each.share_on(scale) > MOSTLY for each in columns for scale in given):
        seen = list_names(dict.fromkeys(word for each in columns for word in each.counts))
        raise DataError(f"No column holds those answers=. The table has: {seen or 'no words'}.")
    if not columns:
        return frame, (), []
    # These scales bring their own numbers, and the usual ones only an order.
    own = list(filter(None, map(_own_numbers, columns)))
    numbered: list[Scale] = [dict(ChainMap(*own))] if len(own) > 1 else []
    n_columns = len(columns) + sum(numeric_columns(frame))
    if sum(each.share_on(YES_OR_NO) > MOSTLY for each in columns) > MOSTLY * n_columns:
        numbered.append(YES_OR_NO)
    groups: list[tuple[Scale, list[Worded]]] = []
    for scales in (given, numbered, USUAL_SCALES):
        for scale, items in _items_by_scale(columns, scales, is_strict=scales is given):
            groups += _versions(items, scale) if scales is USUAL_SCALES else [(scale, items)]
            columns = [each for each in columns if each not in items]
    codebook = tuple((tuple(each.name for each in items), coding) for coding, items in groups)
    return (
        with_words_coded(frame, codebook),
        codebook,
        [_note(coding, items) for coding, items in groups],
    )


def _given_scales(answers: Any) -> list[Scale]:
    """Return the user's scales, each with the codes 1, 2, and so on."""
    is_ordered = np.iterable(answers) and not isinstance(answers, str | set | Mapping)
    listed = list(answers) if is_ordered else []
    has_several = bool(listed) and isinstance(listed[0], list | tuple)
    scales: list[Scale] = []
    for words in listed if has_several else [listed]:
        scales.append({plain_words(word): code for code, word in enumerate(words, 1)})
        if not len(scales[-1]) == len(words) > 1:
            raise DataError(
                "answers must list two or more different answers from the lowest to the highest, "
                'as in answers=["Low", "Medium", "High"].'
            )
    return scales


def _worded_columns(frame: pd.DataFrame, given: list[Scale], declared: Declared) -> list[Worded]:
    """Return the columns that hold a few different texts, less those that mean no answer."""
    columns = []
    for position in text_columns(frame):
        column = frame.iloc[:, position]
        has_own_order = getattr(column.dtype, "ordered", False) and not given
        if is_nested(column) or has_own_order:
            continue
        entries = column.value_counts(sort=False)
        if len(entries) > MOST_ENTRIES:
            continue
        worded = Worded(str(column.name), Counter(), {})
        blank = missing_words(codes_of(worded.name, declared)).difference(*given)
        for entry, count in entries.items():
            if count and (word := plain_words(entry)) not in blank:
                worded.counts[word] += count
                worded.spellings[word] = str(entry).strip()
        if worded.counts.keys() - {"true", "false"}:
            columns.append(worded)
    return columns


def _own_numbers(column: Worded) -> dict[str, int]:
    """Return the numbers that the answers carry, if each number has words of its own."""
    numbers, pairs = {}, set()
    for match in filter(None, map(NUMBERED.fullmatch, column.counts)):
        if NO_ANSWER.search(match[0]):
            continue
        numbers[match[0]] = int(match["code"] or match["after"])
        if words := match["words"] or match["before"]:
            pairs.add((numbers[match[0]], words.strip("() ")))
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({words for _, words in pairs}) > 0
    return numbers if is_one_to_one else {}


def _items_by_scale(
    columns: list[Worded], scales: Sequence[Scale], *, is_strict: bool
) -> list[tuple[Scale, list[Worded]]]:
    """Give each column to the scale that has most of its answers.

    An answer with no place is refused among items. In a lone question it leaves the column as text.
    """
    members = defaultdict(list)
    for column in columns:
        shares = [column.share_on(scale) for scale in scales]
        if max(shares, default=0) > MOSTLY:
            members[int(np.argmax(shares))].append(column)
    groups = []
    for number, items in members.items():
        scale = scales[number]
        unplaced = list(dict.fromkeys(word for each in items for word in each.unplaced_on(scale)))
        if unplaced and (is_strict or len(items) >= FEWEST_ITEMS):
            raise DataError(
                f"The place of {list_names(map(repr, unplaced))} among the answers of "
                f"{list_names(each.name for each in items)} is unknown. Pass missing={unplaced} "
                "if that means no answer, or list all the answers in order with answers=."
            )
        if placed := [each for each in items if not each.unplaced_on(scale)]:
            groups.append((scale, placed))
    return groups


def _versions(items: list[Worded], scale: Scale) -> list[tuple[Scale, list[Worded]]]:
    """Give a code to each rank that an item offered, even where nobody chose it.

    A table may have several versions of a scale, such as one of five points and one of seven. A
    version is a set of ranks that several items share, and is symmetric if the scale has two sides.
    """
    signs = (1, -1) if min(scale.values()) < 0 else (1,)
    used = [frozenset(sign * scale[w] for w in each.counts for sign in signs) for each in items]
    is_full = [each.counts.total() >= ALL_CHOSEN for each in items]
    shared = Counter(compress(used, is_full))
    # A set that only lacks the end of a longer one is that version, with an answer nobody chose.
    versions = [
        ranks
        for ranks, n_items in shared.items()
        if n_items >= FEWEST_ITEMS
        and all({min(longer), max(longer)} <= ranks for longer in shared if longer > ranks)
    ]
    members = defaultdict(list)
    for item, own in zip(items, used, strict=True):
        holding = [each for each in versions if each >= own]
        members[min(holding, key=len, default=frozenset().union(*used))].append(item)
    groups: list[tuple[Scale, list[Worded]]] = []
    for offered, group in members.items():
        codes = {rank: code for code, rank in enumerate(sorted(offered), 1)}
        groups.append(({w: codes[rank] for w, rank in scale.items() if rank in codes}, group))
    return groups


def _note(coding: Scale, items: list[Worded]) -> Note:
    spellings = {word: text for each in items for word, text in each.spellings.items()}
    words = sorted(spellings, key=coding.__getitem__)
    codes = ", ".join(f"{spellings[word]!r} = {coding[word]}" for word in words)
    names = [each.name for each in items]
    return Note(Kind.RECODED, f"Coded the answers of {list_names(names)}: {codes}.", names)
