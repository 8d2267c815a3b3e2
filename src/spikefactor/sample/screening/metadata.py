"""Columns that a survey platform adds to its export, known by name, place or values."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.sample.columns.column_names import ColumnError
from spikefactor.sample.columns.frames import LARGEST, MISSING_WORDS, MOSTLY, texts_of
from spikefactor.sample.table import FEWEST_ITEMS, MOST_CATEGORIES, MOST_SCREENED, Table

# The names of Qualtrics, LimeSurvey, SurveyMonkey and REDCap, in lower case and without
# punctuation. One that is not `certain`, like "Status", may be a feature's.
PLATFORM_NAME = re.compile(
    r"(?P<certain>durationinseconds|recipient(lastname|firstname|email)|external(data)?reference|"
    r"userlanguage|q(recaptcha.+|relevantid.+|totalduration|ballotboxstuffing|straightlining.+|"
    r"duplicaterespondent|unanswered.+|terminateflag|datapolicyviolations)|"
    r"(lastpage){1,2}|startlanguage|collector(id|nm)|redcap.+|surveyidentifier|repeatinstance)|"
    r"(start|end|recorded|submit)date|date(stamp|submitted|started|lastaction|created|modified)|"
    r"status|progress|finished|response(id|set)|ipaddr(ess)?|(first|last)name|emailaddress|token|"
    r"location(latitude|longitude|accuracy)|distributionchannel|(seed){1,2}|ref(errer)?url|"
    r"(?P<time>(interview|total)time)|grouptime\d+|customdata\d*|custom1|"
    r".+timestamp|.*(firstclick|lastclick|pagesubmit|clickcount)"
)
# So many of the others together are an export.
FEWEST_NAMES = 3
PUNCTUATION = re.compile(r"[^\w\0]|_")
# LimeSurvey can follow each code with its text, as in "seed. Seed".
AFTER_CODE = re.compile(r"(\. |---)[^\0]*")
# REDCap's status of a form is 0, 1 or 2. With no 2 and no record_id, they may be binary items.
FORM_STATUS = re.compile(r"(?i).+[_ ]complete|complete\?(\.\d+)?")
STATUSES = {"0", "1", "2", "Incomplete", "Unverified", "Complete"}
# Display order is sought in so many first rows, and judged on at least and at most so many.
FIRST_ORDERS, FEWEST_ORDERS, ORDER_ROWS = 60, 10, 1000
# The mean of a random place is within so many standard errors of the middle.
BY_CHANCE = 4
# What no respondent types: a date with the time of day, the code of a language, and a random seed.
TIME_STAMP, LANGUAGE, SMALLEST_SEED = r".*\d[-/.].+\d:\d\d", r"[a-z]{2}(-\w+)?$", 1e8
# Platforms put at most this many columns of numbers among those, before the questions.
MOST_LEADING = 4
# The slowest respondent takes this many times as long as the fastest, and more seconds than a
# slider has points.
SLOWER, LONGEST_SLIDER = 5, 100
# A total time is the longest in nearly every row, and correlates at least so much with a part.
TOTAL_SHARE, TOTAL_CORRELATION = 0.95, 0.3
BACKGROUND_NAMES = frozenset({"age", "sex", "gender", "female", "male", "education", "batch"})


def named_metadata(
    frame: pd.DataFrame, names: tuple[str, ...], labels: Mapping[str, str]
) -> list[int]:
    """Return the positions of the columns that have a platform's own names.

    Older exports call those columns V1, V2 and so on, and name them in their labels.
    """
    if isinstance(frame.columns, pd.RangeIndex):
        return []
    head = names[:MOST_SCREENED]
    found, statuses = _matches(head, labels), _form_status(frame, head)
    if not (statuses or len(found) >= FEWEST_NAMES or any(m["certain"] for m in found.values())):
        return []
    found = _matches(names, labels)
    # LimeSurvey ends with the time of each question, and Qualtrics gives a browser's version.
    timings = range(min((j for j in found if found[j]["time"]), default=len(names)), len(names))
    versions = {name.replace("_Browser", "_Version") for name in names if "_Browser" in name}
    others = [
        j
        for j, name in enumerate(names)
        if name in versions or (j in timings and "time" in name.lower())
    ]
    return sorted({*found, *others, *_form_status(frame, names)})


def _matches(names: tuple[str, ...], labels: Mapping[str, str]) -> dict[int, re.Match[str]]:
    if labels:
        names = tuple(str(labels.get(n, n)) if re.fullmatch(r"[VQ][\d_]+", n) else n for n in names)
    bare = PUNCTUATION.sub("", AFTER_CODE.sub("", "\0".join(names).lower())).split("\0")
    return {j: match for j, match in enumerate(map(PLATFORM_NAME.fullmatch, bare)) if match}


def _form_status(frame: pd.DataFrame, names: tuple[str, ...]) -> list[int]:
    named = [
        j
        for j, name in enumerate(names)
        if "complete" in name.lower() and FORM_STATUS.fullmatch(name)
    ]
    texts = {j: frame.iloc[:, j].dropna().astype("str").str.removesuffix(".0") for j in named}
    cells = {j: set(text[~text.str.lower().isin(MISSING_WORDS)]) for j, text in texts.items()}
    found = [j for j in named if cells[j] <= STATUSES]
    is_redcap = "record_id" in (*names, frame.index.name)
    return found if is_redcap or any(cells[j] - {"0", "1"} for j in found) else []


def display_order(table: Table) -> list[int]:
    """Return the sets of columns that say in which random order the questions were shown.

    No row has a number twice in such a set. A table of nothing else holds rankings.
    """
    (low, high), head = table.extremes, table.values[:FIRST_ORDERS]
    # Two dummies that exclude each other, such as male and female, are no order.
    columns = np.flatnonzero((low >= 0) & (low < high) & (high > 1) & (high <= len(high)))
    columns = columns[~(head[:, columns] % 1 > 0).any(axis=0)]
    if not 1 < len(columns) <= MOST_SCREENED:
        return []
    rows, low, high = table.values[:ORDER_ROWS], low[columns], high[columns]
    head = head[:, columns]
    are_apart = ~(head[:, None] == head[..., None]).any(axis=0) & (low < high[:, None])
    are_apart &= are_apart.T
    found: list[int] = []
    # A column has about as many places as there are columns that never tie with it.
    for start in np.flatnonzero(high - low <= 2 * are_apart.sum(axis=0)):
        chosen = [columns[start]]
        for j in columns[start:][are_apart[start, start:]]:
            chosen += [j] * (j not in found and not (rows[:, chosen] == rows[:, [j]]).any())
        if len(chosen) > 1 and chosen[0] not in found:
            found += np.compress(_are_shuffled(rows[:, chosen]), chosen).tolist()
    return sorted(found) if len(found) < np.count_nonzero(np.less(*table.extremes)) else []


def _are_shuffled(places: np.ndarray) -> np.ndarray:
    """Mark columns that share out a few places, none coming early or late as a favourite does."""
    is_filled = np.isfinite(places)
    n_shared = (is_filled.sum(axis=1) > 1) @ is_filled.astype(int)
    is_member = n_shared > MOSTLY * is_filled.sum(axis=0)
    n_places = len(np.unique(places[is_filled & is_member]))
    if n_shared.max() < FEWEST_ORDERS or n_places > is_member.sum():
        return np.zeros_like(is_member)
    # A list that is only reversed at random has columns with ranges of their own.
    columns = pd.DataFrame(places[:, is_member]).agg(["min", "max", "mean", "sem"]).T
    middle = columns.groupby(["min", "max"])["mean"].transform("mean")
    return is_member & ((columns["mean"] - middle).abs() <= BY_CHANCE * columns["sem"]).all()


def item_span(table: Table) -> range:
    """Return the columns from the first item to the last. Items share a scale with neighbours."""
    low, high = table.extremes
    is_item = (high == np.rint(high)) & (low < high) & (high < LARGEST)
    # An item may lack the highest answer, if it has the same lowest one as its neighbour.
    is_same = np.abs(np.diff(np.where(is_item, high, np.nan))) <= (low[1:] == low[:-1])
    starts = np.flatnonzero(is_same[:-1] & is_same[1:])
    return range(starts[0], starts[-1] + FEWEST_ITEMS) if len(starts) else range(0)


def placed_metadata(
    frame: pd.DataFrame, table: Table, texts: list[int], named: list[str]
) -> list[int]:
    """Return the numbers that stand among a platform's time stamps, outside the items."""
    # REDCap names all its columns, and a time stamp before a form says nothing of what follows.
    if not texts or any(map(FORM_STATUS.fullmatch, named)) or not (items := item_span(table)):
        return []
    cells = {j: text for j, text in texts_of(frame, texts).items() if j not in items}
    stamps = [j for j, text in cells.items() if text.str.match(TIME_STAMP).mean() > MOSTLY]
    if not stamps or (stamps[0] > items.start and not named):
        return []
    (low, high), names = table.extremes, table.features
    numbers = [
        j for j in np.flatnonzero(low < high).tolist() if names[j].lower() not in BACKGROUND_NAMES
    ]
    marks = [j for j, text in cells.items() if text.str.match(LANGUAGE).all()]
    marks += [j for j in numbers if high[j] > SMALLEST_SEED]
    last = max((j for j in stamps + marks if j < items.start), default=-1)
    leading = [j for j in numbers if j <= last]
    trailing = [j for j in numbers if j > stamps[-1] >= items.stop]
    after = [j for j in numbers if j >= items.stop]
    times = _response_times(table, after, is_export=stamps[-1] >= items.stop)
    return sorted({*(leading if len(leading) <= MOST_LEADING else []), *times, *trailing})


def _response_times(table: Table, columns: list[int], *, is_export: bool) -> list[int]:
    """Return the columns that hold seconds. Without a time stamp or a total, they are in doubt."""
    low, high = table.extremes
    times = [j for j in columns if 0 <= low[j] < high[j] - MOST_CATEGORIES]
    if sum(high[j] > SLOWER * low[j] for j in times) < 2 or high[times].max() <= LONGEST_SLIDER:
        return []
    if is_export or _has_total(table.values[:, times]):
        return times
    doubtful = [table.features[j] for j in times]
    raise ColumnError(
        f"{list_names(doubtful)} follow the items and are off their scale, as the times that a "
        'survey platform records are. If they are features, pass columns="*".',
        doubtful,
    )


def _has_total(times: np.ndarray) -> bool:
    total = int(np.nanmean(times, axis=0).argmax())
    is_longest = ~(times > times[:, [total]]).any(axis=1)
    correlations = pd.DataFrame(times).corr("spearman")[total].drop(total)
    return bool(is_longest.mean() > TOTAL_SHARE and correlations.max() > TOTAL_CORRELATION)


def background_notes(table: Table) -> list[Note]:
    """Point out features that are named like background variables, or go far beyond the items."""
    names, tops = table.features[:MOST_SCREENED], table.extremes[1][:MOST_SCREENED].tolist()
    top, n_items = Counter(tops).most_common(1)[0]
    top = MOST_CATEGORIES if n_items > MOSTLY * len(tops) > 1 and top < MOST_CATEGORIES else np.inf
    found = [
        n for n, own in zip(names, tops, strict=True) if own > top or n.lower() in BACKGROUND_NAMES
    ]
    remedy = "If they only describe the rows, exclude them or make them covariates."
    text = f"Analysed as features: {list_names(found)}. {remedy}"
    return [Note(Kind.ASSUMPTION, text, found)] if found else []
