"""`scales`: score a questionnaire by its key, and report each scale's reliability."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.arguments import interval_level
from spikefactor.errors import DataError, list_names
from spikefactor.factor.key import Key, key_signs
from spikefactor.factor.labels import row_coordinates
from spikefactor.factor.scores import reliability
from spikefactor.factor.scores.answers import Answers, answers_of
from spikefactor.factor.scores.scale_intervals import interval, log_errors
from spikefactor.factor.scores.schmid_leiman import one_factor
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.results import Result, Section
from spikefactor.sample import (
    Data,
    Sample,
    as_sample,
    is_wide,
    pivots_of,
    root_of,
    scale_of,
    table_of,
    with_estimator,
)
from spikefactor.sample.columns.frames import Codebook, as_frame, column_names, match_columns
from spikefactor.sample.columns.keying import reflection, reverse_key
from spikefactor.sample.quantities import recorded_table
from spikefactor.sample.screening.worded_answers import code_answers
from spikefactor.sample.table import MOST_CATEGORIES

# The usual rule of scoring manuals: a person needs half of a scale's items to get a score.
LEAST_ANSWERED = 0.5
# What the samples say of these is said once for all scales.
REWORDED = (Kind.MISSING_VALUES, Kind.ESTIMATOR, Kind.LATENT, Kind.ROWS_LEFT_OUT, Kind.CLUSTERS)


@dataclass(frozen=True, eq=False, repr=False)
class Scales(Result):
    """A questionnaire's scales.

    Attributes
    ----------
    reliability
        Over `scale`: `alpha` and `omega` of the sum, each with `_lower` and `_upper`, the number
        of `items`, and their `mean_correlation`. For ordinal items `omega` is Green and Yang's
        categorical omega, and `latent_alpha` is the alpha of their polychoric correlations.
    items
        Over `feature`, with its `scale` as a coordinate: whether it is `reversed`, its `mean`, `sd`
        and share `missing` as recorded, its correlation with the sum of the scale's other items
        (`item_total`), and `alpha_without` it.
    frequencies
        The share of each ordinal item's answers, over `feature` and `response`, as recorded.
    scores
        Each row's mean of the keyed items that it answered, over `obs` and `scale`. It is None for
        a matrix without rows.
    notes
        What was done to the data, and the items that seem to be keyed wrongly.
    """

    reliability: xr.Dataset
    items: xr.Dataset
    frequencies: xr.DataArray
    scores: xr.DataArray | None
    notes: tuple[Note, ...]

    def to_pandas(self) -> pd.DataFrame:
        """Return the reliability, with a row for each scale."""
        return self.reliability.to_dataframe()

    def item_table(self) -> pd.DataFrame:
        """Return `items`, with a row for each item of each scale."""
        return self.items.to_dataframe().set_index("scale", append=True).swaplevel()

    def sections(self) -> list[Section]:
        """Return the reliability and the items."""
        level = self.reliability.attrs["ci_prob"]
        title = f"The reliability of each scale's sum, with {level:.0%} intervals:"
        table = self.to_pandas().drop(columns=["mean_correlation", "latent_alpha"], errors="ignore")
        return [title, table, self.item_table(), *self.notes]


def scales(
    data: Data, key: Key, *, least_answered: float = LEAST_ANSWERED, ci_prob: float | None = None
) -> Scales:
    """Score each scale of a key, and return its reliability and its items' statistics.

    Parameters
    ----------
    data
        A `Sample`, or a table with observations in rows. Columns outside the key are ignored.
    key
        Each scale's items, as in `{"calm": ["q1", "-q2"], "bold": "b*"}`. A minus reverses an item.
    least_answered
        The share of a scale's items that a row must have to get a score.
    ci_prob
        The intervals' level. By default ArviZ's.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> found = scales(holzinger_swineford(), {"verbal": "t05_geninfo:t09_wordmean"})
    >>> round(found.reliability["alpha"].item(), 2)
    0.91
    """
    if not 0 <= least_answered <= 1:
        raise DataError(f"least_answered is {least_answered!r}. Give a share from 0 to 1.")
    level = interval_level(ci_prob)
    source, codebook, notes = _coded(data)
    if isinstance(source, Sample):
        signs = key_signs(key, source.features, pivots_of(source))
    else:
        signs = key_signs(key, column_names(source))
    samples = [as_sample(_pearson(source, list(signs.index[signs[name] != 0]))) for name in signs]
    rows = _rows(source, list(signs.index[signs.any(axis=1)]))
    found, items, scores = [], [], {}
    for (name, column), sample in zip(signs.items(), samples, strict=True):
        keyed = column[list(sample.features)]
        found.append(_reliability(sample, keyed.to_numpy()))
        items.append(_items(sample, keyed.to_numpy()).assign(scale=name))
        notes += [note for note in sample.notes if note.kind not in REWORDED]
        if rows is not None:
            pivots, reversal = reverse_key(
                list(keyed.index[keyed < 0]),
                sample.features,
                recorded_table(sample).extremes,
                codebook,
            )
            scores[name] = _scores(rows[keyed.index], pivots, least_answered)
            notes += reversal
    table, by_item = pd.DataFrame(found, _labels(signs.columns, "scale")), pd.concat(items)
    notes += _wrong_keys(by_item)
    scored = None
    if rows is not None:
        by_item.insert(3, "missing", rows.isna().mean()[by_item.index].to_numpy())
        coords = row_coordinates(rows.index, ["scale"]).assign(scale=list(scores))
        scored = xr.DataArray(np.transpose([*scores.values()]), coords, ("obs", "scale"), "scores")
        notes += _missing_notes(rows, scored, least_answered)
    return Scales(
        _with_intervals(table, level),
        xr.Dataset(by_item.astype({"scale": object})).set_coords("scale"),
        _frequencies(source, pd.DataFrame() if rows is None else rows),
        scored,
        tuple(dict.fromkeys(notes)),
    )


def _coded(data: Data) -> tuple[Sample | pd.DataFrame, Codebook, list[Note]]:
    if not isinstance(data, Sample):
        return code_answers(as_frame(data), None, {})
    notes = [note for note in data.notes if note.kind is Kind.CLUSTERS]
    return data, () if data.rows is None else table_of(data).codebook, notes


def _labels(names: Iterable[str], dim: str) -> pd.Index:
    return pd.Index(list(names), dtype=object, name=dim)


def _rows(source: Sample | pd.DataFrame, items: list[str]) -> pd.DataFrame | None:
    if not isinstance(source, Sample):
        return match_columns(source, items)
    if source.rows is None:
        return None
    return pd.DataFrame(source.rows, source.index, list(source.features))[items]


def _pearson(source: Sample | pd.DataFrame, items: list[str]) -> Sample:
    """Return one scale's items with their ordinary covariance, pair by pair as in psych."""
    if isinstance(source, Sample):
        own = source.select(items)
        return own if own.rows is None else with_estimator(own, "pearson", gaps="pairwise")
    return Sample.from_rows(
        source, columns=items, estimator="pearson", gaps="pairwise", transform="none"
    )


def _reliability(sample: Sample, signs: Array) -> dict[str, Any]:
    """Return a scale's row, with the standard errors of log(1 − alpha) and log(1 − omega)."""
    m, keys = len(signs), signs[:, None]
    if m < 2:
        return {"items": m}
    root, unit = (root_of(sample, standardize=each) for each in (False, True))
    loadings = one_factor(unit)
    errors = log_errors(sample, signs, loadings)
    row = {"items": m, "alpha": reliability.alpha(root, keys)[0]}
    answers = Answers.continuous(root)
    if sample.rows is not None and table_of(sample).few_valued.all() and not is_wide(sample):
        latent = with_estimator(sample, "polychoric")
        answers = answers_of(latent) or answers
        loadings = one_factor(root_of(latent, standardize=True))
        row["latent_alpha"] = reliability.alpha(root_of(latent, standardize=True), keys)[0]
    return row | {
        "omega": reliability.omega(answers, keys, loadings**2)[0],
        "mean_correlation": (np.sum((unit @ signs) ** 2) - m) / (m * (m - 1)),
        "alpha_error": errors[0],
        "omega_error": errors[1],
    }


def _with_intervals(table: pd.DataFrame, level: float) -> xr.Dataset:
    columns = {"items": table["items"]}
    for name in ("alpha", "omega"):
        estimate, error = table.reindex(columns=[name, f"{name}_error"]).to_numpy(float).T
        lower, upper = interval(estimate, error, level)
        # Alpha can be negative, but omega is a share of variance.
        lower = lower.clip(0) if name == "omega" else lower
        columns |= {name: estimate, f"{name}_lower": lower, f"{name}_upper": upper}
    columns |= table.filter(["mean_correlation", "latent_alpha"]).to_dict("series")
    return xr.Dataset(pd.DataFrame(columns), attrs={"ci_prob": level})


def _items(sample: Sample, signs: Array) -> pd.DataFrame:
    root, deviations = root_of(sample, standardize=False), scale_of(sample, standardize=True)
    others = signs[:, None] * (1 - np.eye(len(signs)))
    rest = root @ others
    spread = np.linalg.norm(rest, axis=0)
    columns = {
        "reversed": signs < 0,
        "mean": sample.mean if sample.rows is not None else np.nan,
        "sd": deviations,
        "item_total": signs
        * np.vecdot(root.T, rest.T)
        / deviations
        / np.where(spread, spread, np.nan),
        "alpha_without": reliability.alpha(root, others),
    }
    return pd.DataFrame(columns, _labels(sample.features, "feature"))


def _scores(rows: pd.DataFrame, pivots: dict[str, float], least_answered: float) -> Array:
    offsets, directions = reflection(list(rows.columns), pivots)
    values = offsets + directions * rows.to_numpy()
    counts = np.isfinite(values).sum(axis=1)
    enough = counts >= max(least_answered * len(offsets), 1)
    return np.nansum(values, axis=1) / np.where(enough, counts, np.nan)


def _frequencies(source: Sample | pd.DataFrame, rows: pd.DataFrame) -> xr.DataArray:
    weights: Array = np.ones(len(rows))
    tallies = {}
    if isinstance(source, Sample) and source.rows is not None:
        table = recorded_table(source)
        weights = table.case_weights
        rows = pd.DataFrame(table.values, columns=list(table.features))[rows.columns]
    for name, values in zip(rows, rows.to_numpy().T, strict=True):
        levels, codes = np.unique_inverse(values[seen := ~np.isnan(values)])
        if 0 < len(levels) <= MOST_CATEGORIES:
            tallies[name] = levels, np.bincount(codes, weights[seen])
    responses = np.unique([value for levels, _ in tallies.values() for value in levels])
    shares = np.zeros((len(tallies), len(responses)))
    for row, (values, counts) in zip(shares, tallies.values(), strict=True):
        row[np.searchsorted(responses, values)] = counts / counts.sum()
    coords = [_labels(tallies, "feature"), pd.Index(responses, name="response")]
    return xr.DataArray(shares, coords, name="frequencies")


def _wrong_keys(items: pd.DataFrame) -> list[Note]:
    against = list(dict.fromkeys(items.index[items["item_total"] < 0]))
    text = (
        f"These items correlate negatively with the rest of their scale: {list_names(against)}. "
        'Check the key. A leading minus, as in "-q2", reverses an item.'
    )
    return [Note(Kind.ASSUMPTION, text, against)] if against else []


def _missing_notes(rows: pd.DataFrame, scores: xr.DataArray, least_answered: float) -> list[Note]:
    if not (count := int(rows.isna().any(axis=1).sum())):
        return []
    text = (
        f"{count:,} rows have missing answers. Each covariance uses the rows that have both items, "
        f"and each score is the mean of the items answered. Scores left missing, since fewer than "
        f"{least_answered:.0%} of their items were answered: {int(scores.isnull().sum()):,}."
    )
    return [Note(Kind.MISSING_VALUES, text)]
