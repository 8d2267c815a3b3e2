"""SPSS and Stata files, with their labels, missing codes and dates."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.reading.sheet import Request, Sheet
from spikefactor.sample.columns.frames import plain_words
from spikefactor.sample.screening.worded_answers import non_answers
from spikefactor.sample.table import left_out

# These labels mean no answer even on the number next to the scale.
PLAINLY_NONE = re.compile(
    r"[-\d\W]*((i )?do(n't| not) know|refus(ed|al)|no answer|prefer not to (say|answer))"
)
# The display formats of dates and times. pyreadstat converts only the commonest of them.
TIME_FORMAT = re.compile(
    r"%-?(?:t(?P<stata>[cCdwmqhygb])|(?P<old>d)).*|(?P<spss>MOYR|QYR|WKYR|MONTH|WKDAY|[MD]?TIME|[AEJS]?DATE|YMDHMS).*"
)
FILTER = "filter_$"
# Each kind of date counts from an origin, in steps of so many units.
STEPS = {
    "c": ("1960-01-01", "ms", 1),
    "C": ("1960-01-01", "ms", 1),
    "d": ("1960-01-01", "D", 1),
    "w": ("1960-01-01", "D", 365.2425 / 52),
    "m": ("1960-01", "M", 1),
    "q": ("1960-01", "M", 3),
    "h": ("1960-01", "M", 6),
    "y": ("0000", "Y", 1),
    **dict.fromkeys(["MOYR", "QYR", "WKYR"], ("1582-10-14", "s", 1)),
}


def read_labelled(content: bytes, request: Request) -> Sheet:
    """Keep the codes, and blank those that are declared missing or labelled as no answer."""
    from pyreadstat import read_dta, read_sav

    reader: Any = read_sav if content.startswith(b"$FL") else read_dta
    frame, meta = reader(io.BytesIO(content))
    labels = {name: text for name, text in meta.column_names_to_labels.items() if text}
    for name, display in meta.original_variable_types.items():
        match = TIME_FORMAT.fullmatch(display or "")
        if match and frame[name].dtype.kind in "if" and name not in request.named:
            frame[name] = _as_dates(frame[name], match["stata"] or match["old"] or match["spss"])
    _, meta = reader(io.BytesIO(content), user_missing=True)
    declared = [*meta.missing_ranges, *meta.missing_user_values]
    text = f"Read the file's own missing codes as missing values in {list_names(declared)}."
    notes = [Note(Kind.MISSING_CODES, text, declared)] if declared else []
    if request.screen:
        notes += _blank_non_answers(frame, meta.variable_value_labels)
    if FILTER in frame and FILTER not in request.named:
        del frame[FILTER]
        notes.append(left_out("as the record of Select Cases, which is not applied", [FILTER]))
    return Sheet(frame, labels, notes)


def _blank_non_answers(frame: pd.DataFrame, labels: dict[str, dict[Any, str]]) -> list[Note]:
    """Blank the codes beyond the ends of a scale whose labels say that there is no answer."""
    found = []
    for name, texts in labels.items():
        texts = {code: plain_words(it) for code, it in texts.items() if not isinstance(code, str)}
        absent = non_answers(texts.values())
        codes = {code for code, text in texts.items() if text in absent}
        if codes and len(answers := texts.keys() - codes) > 1:
            used = {*texts, *frame[name].dropna().unique()}
            codes = {code for code in codes if _is_beyond(code, texts[code], answers, used)}
            if (is_code := frame[name].isin(codes)).any():
                frame[name] = frame[name].mask(is_code)
                found.append(name)
    text = (
        f'Read as missing the codes with a label such as "Don\'t know" or "Refused" in '
        f"{list_names(found)}. screen=False keeps them."
    )
    return [Note(Kind.MISSING_CODES, text, found)] if found else []


def _is_beyond(code: float, text: str, answers: set[float], used: set[float]) -> bool:
    """Say whether a code lies outside a scale, and cannot be its continuation.

    "Does not apply" or "Would refuse" may end a scale, so an unused number must set those off.
    """
    low, high = min(answers), max(answers)
    first, last = (code, low) if code < low else (high, code)
    is_set_off = sum(first < other <= last for other in used) < last - first
    return not low < code < high and (is_set_off or bool(PLAINLY_NONE.fullmatch(text)))


def _as_dates(column: pd.Series, kind: str) -> Any:
    """Return dates, or text for a time that is no date, such as a day of the week."""
    if kind not in STEPS:
        return column.map(f"{kind} {{:g}}".format, na_action="ignore")
    origin, unit, step = STEPS[kind]
    elapsed = np.round(step * column.to_numpy(float)).astype(f"timedelta64[{unit}]")
    return (np.datetime64(origin) + elapsed).astype("datetime64[ms]")
