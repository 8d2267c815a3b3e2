"""`compare_invariance`: the levels of measurement invariance, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import tqdm

from spikefactor import models
from spikefactor.errors import DataError, look_up
from spikefactor.factor.key import Key
from spikefactor.models.confirmatory.design import LEVELS
from spikefactor.models.settings import read_settings, require_no_open_model
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Seed
from spikefactor.parallel import whole_seed
from spikefactor.posterior.confirmatory.confirmatory_fit import ConfirmatoryFit, confirmatory_fit
from spikefactor.posterior.over_k import loo_columns, pointwise_loo
from spikefactor.posterior.sampling import sample_posterior
from spikefactor.results import Result, Section
from spikefactor.sample import Data

STRICTEST_FIRST = ("scalar", "approximate", "metric", "configural")
# A level is kept unless another predicts better by this many standard errors.
CLEAR_GAP = 2.0
# Every draw costs a density for each row. With these chains, LOO's Monte Carlo error is already
# far below the standard errors of its gaps.
CHAINS = 2
MEANINGS = {
    "scalar": "The groups' latent means can be compared.",
    "approximate": "Latent means can be compared, if small differences are allowed for.",
    "metric": "The factors' variances and correlations can be compared, but not their means.",
    "configural": "The loadings differ, so the factors are not on one scale in all groups.",
}


@dataclass(frozen=True, eq=False, repr=False)
class InvarianceComparison(Result):
    """The levels of invariance by LOO and by their fit.

    Attributes
    ----------
    table
        Over `level`: `elpd_loo`, its `loo_gap` from the best and that gap's `loo_gap_error`, the
        number of `unreliable_rows`, and the Bayesian `rmsea` and `cfi`.
    level
        The strictest level that no other clearly beats.
    fits
        Each level's estimates, with its latent means and the items that differ.
    notes
        What was done to the data, and which runs failed their checks.
    """

    table: xr.Dataset
    level: str
    fits: dict[str, ConfirmatoryFit]
    notes: tuple[Note, ...]

    @property
    def verdict(self) -> str:
        """The level that holds, what follows from it, and whether the pattern fits at all."""
        loosest = self.fits[max(self.fits, key=STRICTEST_FIRST.index)]
        return (
            f"The strictest level that predicts left-out rows within {CLEAR_GAP:g} standard errors "
            f"of the best is {self.level} invariance. {MEANINGS[self.level]} {loosest.verdict}"
        )

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each level."""
        return self.table.to_dataframe()

    def tables(self) -> dict[str, tuple[str, pd.DataFrame]]:
        """Return the levels, the items that differ under the strictest, and the chosen level's."""
        tables = {"levels": ("The levels. A higher elpd_loo predicts better.", self.to_pandas())}
        strictest = min(self.fits, key=STRICTEST_FIRST.index)
        if differing := self.fits[strictest].tables().get("differing_items"):
            tables["differing_items"] = differing
        own = self.fits[self.level].tables()
        return tables | {name: each for name, each in own.items() if name not in tables}

    def sections(self) -> list[Section]:
        """Return the verdict, the levels, the items that differ and any latent means."""
        tables = self.tables()
        shown = [
            tables[name] for name in ("levels", "differing_items", "latent_means") if name in tables
        ]
        return [self.verdict, *(part for each in shown for part in each), *self.notes]


def compare_invariance(
    data: Data,
    pattern: Key,
    groups: Any,
    *,
    levels: Sequence[str] = tuple(LEVELS),
    draws: int | None = None,
    random_seed: Seed = DEFAULT_SEED,
    **options: Any,
) -> InvarianceComparison:
    """Sample a pattern under each level of invariance, and compare the levels by LOO.

    `pattern`, `groups` and any other `options` are those of `models.factor`.

    Examples
    --------
    >>> import spikefactor as sf
    >>> tests, pattern = sf.datasets.holzinger_swineford(), {"verbal": "t05_geninfo:t09_wordmean"}
    >>> compare_invariance(tests, pattern, tests.index % 2, levels=["metric", "scalar"]).level
    'scalar'
    """
    levels = list(dict.fromkeys([levels] if isinstance(levels, str) else levels))
    if not levels or groups is None:
        raise DataError("Give the groups, as a label for each row, and at least one level.")
    for level in levels:
        look_up(LEVELS, level, "level of invariance")
    require_no_open_model("compare_invariance")
    fits, pointwise, notes, seed = {}, [], list[Note](), whole_seed(random_seed)
    for level in tqdm(levels, "Sampling each level", leave=False, disable=None):
        model = models.factor(data, pattern=pattern, groups=groups, invariance=level, **options)
        posterior = sample_posterior(
            model,
            data=data,
            predictive_draws=1,
            draws=draws,
            chains=CHAINS,
            progressbar=False,
            random_seed=seed,
        )
        fits[level] = confirmatory_fit(posterior)
        clusters = read_settings(model).design.sample.clusters
        pointwise.append(pointwise_loo(posterior["log_likelihood"].to_dataset(), clusters))
        notes += [
            Note(note.kind, f"{level.capitalize()}: {note}", note.names)
            if note.kind in (Kind.SAMPLING, Kind.NOT_CONVERGED)
            else note
            for note in fits[level].notes
        ]
    columns = loo_columns(np.array(pointwise))
    columns |= {
        name: np.array([getattr(fit, name) for fit in fits.values()]) for name in ("rmsea", "cfi")
    }
    holds = -columns["loo_gap"] <= CLEAR_GAP * columns["loo_gap_error"]
    return InvarianceComparison(
        xr.Dataset(
            {name: ("level", column) for name, column in columns.items()}, {"level": levels}
        ),
        min(np.array(levels)[holds].tolist(), key=STRICTEST_FIRST.index),
        fits,
        tuple(dict.fromkeys(notes)),
    )
