"""Reverse keying: x becomes pivot − x, so that 1 to 5 becomes 5 to 1."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.column_names import Names, find
from spikefactor.sample.columns.frames import Codebook
from spikefactor.sample.table import MOST_CATEGORIES

# A range is a scale of its own if it has this share of the items that a longer one has.
OWN_SCALE = 0.25


def reverse_key(
    wanted: Names, features: Sequence[str], extremes: tuple[Array, Array], codebook: Codebook = ()
) -> tuple[dict[str, float], list[Note]]:
    """Return the pivots that keep the wanted features within their scale, and a note.

    A scale of worded answers is that of the `codebook`, even if nobody chose its ends.
    """
    ranges = list(zip(extremes[0].tolist(), extremes[1].tolist(), strict=True))
    # A scale of answers is short, and starts at 0 or 1 or is centred on 0.
    scales = Counter(
        (low, high)
        for low, high in ranges
        if low in (0, 1, -high) and high % 1 == 0 and high - low < MOST_CATEGORIES
    )
    worded = {
        name: (min(codes), max(codes))
        for columns, coding in codebook
        if (codes := [code for code in coding.values() if not np.isnan(code)])
        for name in columns
    }
    items: dict[tuple[float, float], list[str]] = {}
    for j in find(wanted, features):
        scale = worded.get(features[j]) or _scale_of(ranges[j], scales)
        items.setdefault(scale, []).append(features[j])
    pivots = {name: float(sum(scale)) for scale, names in items.items() for name in names}
    text = f"Reverse keyed: {list_names(pivots)}."
    # Continuous features each have a range of their own, which tells a reader nothing.
    if ends := [
        f"{low:g} to {high:g}"
        for low, high in items
        if (low, high) in (*scales, *worded.values()) and low < high
    ]:
        text += f" The answers are taken to run from {' or '.join(ends)}."
    return pivots, [Note(Kind.RECODED, text, pivots)] if pivots else []


def _scale_of(
    own: tuple[float, float], scales: Counter[tuple[float, float]]
) -> tuple[float, float]:
    """Return the shortest scale of several items that holds a range, or else the range itself."""
    holding = {each: n for each, n in scales.items() if each[0] <= own[0] and own[1] <= each[1]}
    least = max(2, OWN_SCALE * max(holding.values(), default=0))
    shared = [each for each, n in holding.items() if n >= least]
    return min(shared, key=lambda each: each[1] - each[0], default=own)


def reflection(features: Sequence[str], pivots: Mapping[str, float]) -> tuple[Array, Array]:
    """Return a and s such that a + s·x is a keyed row or mean, and s·R a keyed root."""
    offsets = np.array([pivots.get(name, 0.0) for name in features])
    return offsets, np.array([-1.0 if name in pivots else 1.0 for name in features])
