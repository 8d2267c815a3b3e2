"""Answers that are written in words, coded as numbers in their order."""

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.sample.columns.column_names import ColumnError
from spikefactor.sample.columns.frames import (
    MOSTLY,
    NONE,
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
# How often each column holds each answer.
type Columns = dict[str, Counter[str]]

# Scales with two sides, as in "strongly disagree" or "agree a little", from the weakest adverb up.
SIDES = [
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("inaccurate", "accurate"),
    ("unlikely", "likely"),
    ("untrue", "true"),
]
ADVERBS = (
    "slightly|a little|mildly, somewhat|tend to|partly|partially|rather, moderately, mostly, , "
    "strongly|very, very strongly|completely|fully|totally|definitely|extremely|very much"
)
# Scales that rise from nothing. Bars join answers that no questionnaire puts side by side.
LADDERS = [
    "never|none|none of the time|not at all, almost never|hardly ever|very rarely|very seldom, "
    "rarely|seldom|infrequently|not often|a little of the time, occasionally|once in a while, "
    "sometimes|some of the time, about half the time|about half of the time, "
    "fairly often|quite often|a good bit of the time, often|frequently, "
    "usually|mostly|most of the time, very often|very frequently, "
    "almost always|nearly always, always|all the time|all of the time|every time",
    "not at all, several days, more than half the days|more than half of the days, "
    "nearly every day",
    "never, less than monthly, monthly, weekly, daily|daily or almost daily",
    "not at all|not|none|very slightly or not at all, not very|not much, a little|a little bit|"
    "slightly, somewhat|some, moderately|fairly, quite a bit|quite|a lot|mostly, very|very much, "
    "extremely|completely|certainly",
    "none|absent, minimal|very mild|slight, mild, moderate, severe, very severe|extreme",
]
# These answer a consent form as often as an item, so they must outnumber the other features.
YES_OR_NO = {"no": 0, "yes": 1}
# "2 - Disagree", "(2) Disagree", "Disagree (2)", or a bare number beside those.
NUMBERED = re.compile(
    r"[(\[]?(?P<code>[-+]?\d{1,2})(?:\.0|(?:\s*[-–—=:.)\](]\s*|\s)(?P<words>(?:[^\W\d]|[<>]).*))?"
    r"|(?P<before>[^\W\d].*?)\s*(?:[(\[]|=\s*|\s[-–—]\s|\s)(?P<after>[-+]?\d{1,2})[)\]]?"
)
# The number of such an answer is a missing code, though it may stand right beside the scale.
NO_ANSWER = re.compile(
    r"(n't|not) (?P<verb>know|appl)(y|icable)?(?!.* at all)|prefer not|refused?|no answer|\bn/a"
)
# A column with more different entries is free text.
MOST_ENTRIES = 40
# An inner answer that none of so many people gave, in each of several items, was not offered if
# the second number went beyond it.
ALL_CHOSEN, FEWEST_BEYOND = 50, 15


def _ranks(ladder: str) -> dict[str, int]:
    steps = enumerate(ladder.split(", "))
    return {word: rank for rank, step in steps for word in step.split("|")}


def _rising(ladder: str, ending: str = "") -> dict[str, int]:
    """Return a ladder's ranks. An end may take in its neighbours, as in "never or rarely"."""
    ranks = _ranks(ladder)
    for end in filter(ranks.__contains__, ("never", "always")):
        near = [word for word, rank in ranks.items() if 0 < abs(rank - ranks[end]) <= 2]
        for word in near:
            ranks[f"{end} or {word}"] = ranks[f"{word} or {end}"] = ranks[end]
    return {word + ending: rank for word, rank in ranks.items()}


def _two_sided(against: str, towards: str) -> dict[str, int]:
    scale = dict.fromkeys(
        ["neutral", "neutral; no opinion", "undecided", "neither", "uncertain"], 0
    )
    for joint in (" nor ", " or ", "/"):
        scale[f"neither {against}{joint}{towards}"] = 0
        scale[f"neither {towards}{joint}{against}"] = 0
    for adverb, rank in _ranks(ADVERBS).items():
        for side, signed in ((against, -1 - rank), (towards, 1 + rank)):
            scale[f"{adverb} {side}".strip()] = scale[f"{side} {adverb}".strip()] = signed
    return scale


USUAL_SCALES = [*(_two_sided(*sides) for sides in SIDES), *map(_rising, LADDERS)]


def code_answers(
    frame: pd.DataFrame, answers: Answers | None, declared: Declared
) -> tuple[pd.DataFrame, Codebook, list[Note]]:
    """Return the frame with its worded answers as numbers, the codings, and a note on each.

    Each column goes to the scale that has most of its answers, and first to one of the user's.
    """
    given = [] if answers is None else _given_scales(answers)
    columns, spellings = _worded_columns(frame, given, declared)
    # Whether "None" is an answer depends on the scale that the other words choose.
    nones = {name: words.pop(NONE) for name, words in columns.items() if NONE in words}
    # These scales bring their own numbers, and the usual ones only an order.
    own = list(filter(None, map(_own_numbers, columns.values())))
    numbered: list[Scale] = [*given, dict(ChainMap(*own)) if len(own) > 1 else _anchored(columns)]
    endings = sorted(set(map(_shared_ending, columns.values())) - {""})
    usual = USUAL_SCALES + [_rising(ladder, each) for each in endings for ladder in LADDERS]
    n_binary, n_scaled = (
        sum(any(_share_on(each, words) > MOSTLY for each in some) for words in columns.values())
        for some in ([YES_OR_NO], [*numbered, *usual])
    )
    numbered += [YES_OR_NO] * (n_binary > n_scaled + sum(numeric_columns(frame)))
    scales, members = [*numbered, *usual], defaultdict[int, Columns](dict)
    for name, words in columns.items():
        shares = np.array([_share_on(scale, words) for scale in scales])
        shares[: len(given)] += shares[: len(given)] > MOSTLY
        if shares.max() > MOSTLY:
            members[int(shares.argmax())][name] = words
    for number, items in members.items():
        taken = {scales[number].get(word) for words in items.values() for word in words}
        if scales[number].get(NONE) not in {*taken, None}:
            for name in items.keys() & nones:
                items[name][NONE] = nones[name]
    if given and min(members, default=len(given)) >= len(given):
        seen = list_names(spellings.values()) or "no words"
        raise DataError(f"No column holds those answers=. The table has: {seen}.")
    codebook: list[tuple[tuple[str, ...], Scale]] = []
    for number, items in sorted(members.items()):
        if placed := _placed(items, scales[number], spellings, is_strict=number < len(given)):
            is_coded = number < len(numbered)
            codebook += (
                [(tuple(placed), scales[number])] if is_coded else _versions(placed, scales[number])
            )
    notes = []
    for names, coding in codebook:
        used = sorted({word for name in names for word in columns[name]}, key=coding.__getitem__)
        codes = ", ".join(f"{spellings[word]!r} = {coding[word]}" for word in used)
        notes.append(
            Note(Kind.RECODED, f"Coded the answers of {list_names(names)}: {codes}.", names)
        )
    return with_words_coded(frame, tuple(codebook)), tuple(codebook), notes


def _share_on(scale: Scale, words: Counter[str]) -> float:
    return sum(n for word, n in words.items() if word in scale) / words.total()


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


def _worded_columns(
    frame: pd.DataFrame, given: list[Scale], declared: Declared
) -> tuple[Columns, dict[str, str]]:
    """Return the columns that hold a few different answers, and how each answer is spelt."""
    columns, spellings = {}, {}
    for column in (frame.iloc[:, position] for position in text_columns(frame)):
        has_own_order = getattr(column.dtype, "ordered", False) and not given
        if is_nested(column) or has_own_order or column.nunique() > MOST_ENTRIES:
            continue
        words, blank = Counter[str](), missing_words(codes_of(str(column.name), declared))
        for entry, count in column.value_counts(sort=False).items():
            if count and (word := plain_words(entry)) not in blank.difference(*given):
                words[word] += count
                spellings[word] = str(entry).strip()
        if words.keys() - {"true", "false", NONE}:
            columns[str(column.name)] = words
    return columns, spellings


def non_answers(texts: Collection[str]) -> set[str]:
    """Return those of an item's answers that mean no answer.

    One whose verb the others share is the end of their scale, as "Doesn't apply" is beside
    "Applies somewhat".
    """
    found = {text: match for text in texts if (match := NO_ANSWER.search(text))}
    others = " ".join(text for text in texts if text not in found)
    return {text for text, it in found.items() if not (it["verb"] and it["verb"] in others)}


def _own_numbers(answers: Counter[str]) -> dict[str, int]:
    """Return the numbers that the answers carry, if each number has words of its own."""
    numbers, pairs, absent = {}, set(), non_answers(answers)
    for match in filter(None, map(NUMBERED.fullmatch, answers)):
        if match[0] in absent:
            continue
        numbers[match[0]] = int(match["code"] or match["after"])
        if words := match["words"] or match["before"]:
            pairs.add((numbers[match[0]], words.strip("() ")))
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({words for _, words in pairs}) > 0
    return numbers if is_one_to_one else {}


def _shared_ending(answers: Counter[str]) -> str:
    """Return the words that all answers end in, as "never true" and "often true" do."""
    first, *others = answers
    endings = (first[space.start() :] for space in re.finditer(" ", first))
    return next((end for end in endings if others and all(w.endswith(end) for w in others)), "")


def _anchored(columns: Columns) -> dict[str, int]:
    """Return the scale of columns that name only its ends, as in never, 2, 3, 4 and always."""
    mixed = (each for each in columns.values() if 0 < sum(map(str.isdecimal, each)) < len(each))
    uses = Counter(word for each in mixed for word in each)
    shared = {word for word, n_columns in uses.items() if n_columns >= FEWEST_ITEMS}
    numbers = sorted(map(int, filter(str.isdecimal, shared)))
    for scale in USUAL_SCALES if len(numbers) > 1 and (np.diff(numbers) == 1).all() else ():
        if len(ends := sorted(shared & scale.keys(), key=scale.__getitem__)) == 2:
            words = [ends[0], *map(str, numbers), ends[1]]
            return {word: code for code, word in enumerate(words, numbers[0] - 1)}
    return {}


def _placed(items: Columns, scale: Scale, spellings: dict[str, str], *, is_strict: bool) -> Columns:
    """Return the columns in which each answer has a rank of its own.

    Any other answer is refused among items. In a lone question it leaves the column as text.
    """
    odd = {}
    for name, words in items.items():
        ranks = Counter(map(scale.get, words))
        odd[name] = [spellings[w] for w in words if w not in scale or ranks[scale[w]] > 1]
    unplaced = list(dict.fromkeys(word for each in odd.values() for word in each))
    if unplaced and (is_strict or len(items) >= FEWEST_ITEMS):
        raise ColumnError(
            f"The place of {list_names(map(repr, unplaced))} among the answers of "
            f"{list_names(items)} is unknown. Pass missing={unplaced} if that means no answer, or "
            "list all the answers in order with answers=.",
            [name for name in items if odd[name]],
        )
    return {name: words for name, words in items.items() if not odd[name]}


def _versions(items: Columns, scale: Scale) -> list[tuple[tuple[str, ...], Scale]]:
    """Give a code to each rank that an item offered, even where nobody chose it.

    A table may have several versions of a scale, such as one of five points and one of seven. A
    version is a set of ranks that several items share, and is symmetric if the scale has two sides.
    """
    signs = (1, -1) if min(scale.values()) < 0 else (1,)
    used = {n: frozenset(sign * scale[w] for w in items[n] for sign in signs) for n in items}
    shared = Counter(used[name] for name in items if items[name].total() >= ALL_CHOSEN)

    def stands_beside(ranks: frozenset[int], longer: frozenset[int]) -> bool:
        """Whether a set lacks inner answers only, and not because few went as far as those."""
        alike = (items[name] for name in items if used[name] == ranks)
        lacking = max(map(abs, longer - ranks))
        beyond = sum(n for words in alike for w, n in words.items() if abs(scale[w]) > lacking)
        return {min(longer), max(longer)} <= ranks and beyond >= FEWEST_BEYOND

    versions = [
        ranks
        for ranks, n_items in shared.items()
        if n_items >= FEWEST_ITEMS
        and all(stands_beside(ranks, longer) for longer in shared if longer > ranks)
    ]
    members = defaultdict(list)
    for name, own in used.items():
        holding = [each for each in versions if each >= own]
        members[min(holding, key=len, default=frozenset().union(*used.values()))].append(name)
    if not any(NONE in words for words in items.values()):
        scale = {word: rank for word, rank in scale.items() if word != NONE}
    return [
        (tuple(names), {w: sorted(ranks).index(r) + 1 for w, r in scale.items() if r in ranks})
        for ranks, names in members.items()
    ]
