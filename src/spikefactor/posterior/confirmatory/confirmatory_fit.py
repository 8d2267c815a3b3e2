"""`confirmatory_fit`: what a confirmatory posterior says, in tables and in words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.arguments import interval_level
from spikefactor.errors import DataError, list_names
from spikefactor.notes import Note, notes_in_attrs
from spikefactor.posterior.confirmatory.modifications import CROSS_LOADING, INTERCEPT, LOADING, PAIR
from spikefactor.posterior.draw_summary import summarise
from spikefactor.results import Result, Section

ESTIMATES = (
    *("loadings", "uniquenesses", "factor_correlation"),
    *("standardized_loadings", "intercepts", "factor_mean", "factor_sd", "df"),
)
# The customary largest RMSEA and smallest CFI of each grade of fit. Anything worse is poor.
GRADES = {"close": (0.06, 0.95), "acceptable": (0.08, 0.9), "mediocre": (0.1, 0.9)}
# An interval of CFI that spans these values allows both a poor and a close fit.
VAGUE_CFI = 0.85, 0.95
MOST_SHOWN = 8


@dataclass(frozen=True, eq=False, repr=False)
class ConfirmatoryFit(Result):
    """A confirmatory posterior's estimates, its fit, and the changes that the data ask for.

    Attributes
    ----------
    estimates
        Each parameter over `statistic`: its mean, its sd, and its interval's lower and upper end.
    indices
        The same for `rmsea` and `cfi`, or None. The attributes have `chi_square` and `df`.
    modifications
        All of `cross_loadings`, `residual_pairs` and `differing_items`, as they are stored.
    signs
        The pattern, as 1, −1 or 0 for each feature and factor.
    n_obs, invariance, ci_prob
        The number of rows, the level of invariance or None, and the intervals' probability.
    notes
        What was done to the data, and what is doubtful about the result.
    """

    estimates: xr.Dataset
    indices: xr.Dataset | None
    modifications: xr.Dataset | None
    signs: xr.DataArray
    n_obs: int
    invariance: str | None
    ci_prob: float
    notes: tuple[Note, ...]

    @property
    def rmsea(self) -> float:
        """The posterior mean of the Bayesian RMSEA."""
        return np.nan if self.indices is None else float(self.indices["rmsea"][0])

    @property
    def cfi(self) -> float:
        """The posterior mean of the Bayesian CFI."""
        return np.nan if self.indices is None else float(self.indices["cfi"][0])

    @property
    def cross_loadings(self) -> pd.DataFrame:
        """The standardised loadings outside the pattern that the data ask for."""
        return self._asked([CROSS_LOADING], "factor").drop(columns="kind")

    @property
    def residual_pairs(self) -> pd.DataFrame:
        """The residual correlations that the data ask for."""
        return self._asked([PAIR], "with").drop(columns="kind")

    @property
    def differing_items(self) -> pd.DataFrame:
        """The loadings and intercepts in which a group differs from the rest, standardised."""
        return self._asked([LOADING, INTERCEPT], "group")

    def _asked(self, kinds: list[str], other: str) -> pd.DataFrame:
        if self.modifications is None:
            return pd.DataFrame(columns=["kind", "item", other])
        table = self.modifications.to_dataframe().rename(columns={"other": other})
        return table[table["kind"].isin(kinds)].reset_index(drop=True)

    @property
    def verdict(self) -> str:
        """The model, and how well it fits."""
        p, k = self.signs.shape
        model = f"{k} factor{'s' * (k > 1)} for {p:,} items in {self.n_obs:,} rows"
        if self.invariance:
            model += (
                f", with {self.invariance} invariance in {self.estimates.sizes['group']} groups"
            )
        if self.indices is None:
            return f"The pattern has {model}."
        if np.isnan(self.rmsea):
            return f"The pattern has {model}. It has no degrees of freedom, so it cannot misfit."
        *_, lowest, highest = self.indices["cfi"].values.tolist()
        is_vague = lowest < VAGUE_CFI[0] and highest > VAGUE_CFI[1]
        grades = (
            word
            for word, (rmsea, cfi) in GRADES.items()
            if self.rmsea <= rmsea and (is_vague or self.cfi >= cfi)
        )
        word = next(grades, "poor") + " by RMSEA" * is_vague
        weak = " The items correlate so weakly that CFI says little, and few patterns would misfit."
        figures = " and ".join(
            f"{name.upper()} {mean:.3f} ({lower:.3f} to {upper:.3f})"
            for name, (mean, _, lower, upper) in (
                (n, self.indices[n].values) for n in ("rmsea", "cfi")
            )
        )
        return (
            f"The pattern has {model}. Its fit is {word}: Bayesian "
            f"{figures}, with {self.ci_prob:.0%} intervals.{weak * is_vague}"
        )

    def _table(self, name: str) -> pd.DataFrame:
        """Return a parameter's statistics, with a row for each entry."""
        draws = self.estimates[name]
        index = draws.isel(statistic=0).to_series().index
        statistics = draws.values.reshape(len(draws), -1).T
        return pd.DataFrame(statistics, index, draws["statistic"].values.tolist())

    def to_pandas(self) -> pd.DataFrame:
        """Return the pattern's loadings, by factor."""
        table = self._table("loadings")
        table = table[np.resize(self.signs.values != 0, len(table))]
        order = pd.Index(self.signs["factor"].values).get_indexer(table.index.get_level_values(-1))
        levels = ["factor", "feature", *["group"] * bool(self.invariance)]
        position = np.arange(len(table)) % np.count_nonzero(self.signs)
        return table.iloc[np.lexsort([position, order])].reorder_levels(levels)

    def tables(self) -> dict[str, tuple[str, pd.DataFrame]]:
        """Return each table that has rows, by name, with its caption."""
        correlations, k = self._table("factor_correlation"), self.signs.shape[1]
        above = np.resize(np.triu(np.ones((k, k), bool), 1), len(correlations))
        # A bifactor pattern fixes some at zero.
        above &= correlations["sd"].to_numpy() > 0
        tables = {
            "loadings": ("The loadings.", self.to_pandas()),
            "factor_correlations": (
                "The factors' correlations.",
                correlations[above].rename_axis(index={"factor_bis": "with"}),
            ),
            "uniquenesses": ("The variances that the factors leave.", self._table("uniquenesses")),
        }
        if self.invariance in ("scalar", "approximate"):
            caption = "The latent means, from the first group's and in its standard deviations."
            tables["latent_means"] = caption, self._table("factor_mean")[k:]
        tables["differing_items"] = (
            "The items that differ: a group's parameter less the others', in the item's sds.",
            self.differing_items,
        )
        tables["cross_loadings"] = "The cross-loadings that the data ask for.", self.cross_loadings
        tables["residual_pairs"] = (
            "The residual correlations that they ask for.",
            self.residual_pairs,
        )
        return {name: each for name, each in tables.items() if len(each[1])}

    def sections(self) -> list[Section]:
        """Return the fit, the estimates, and the first of the changes that are asked for."""
        tables, lines = self.tables(), list[Section]([self.verdict])
        del tables["uniquenesses"]
        if self.invariance:
            for name, caption in (
                ("loadings", "loadings"),
                ("factor_correlations", "correlations"),
            ):
                if name in tables:
                    means = tables[name][1]["mean"].unstack("group", sort=False)
                    tables[name] = f"The posterior means of the {caption}.", means
        for caption, table in tables.values():
            is_long = "chi_square" in table and len(table) > MOST_SHOWN
            more = f" The first {MOST_SHOWN} of {len(table)}." * is_long
            lines += [caption + more, table.head(MOST_SHOWN) if is_long else table]
        sought = {"cross_loadings": "cross-loading", "residual_pairs": "residual correlation"}
        if self.invariance not in (None, "configural"):
            sought["differing_items"] = "difference between the groups' items"
        unasked = [words for name, words in sought.items() if name not in tables]
        if unasked and self.modifications is not None:
            lines.append(f"The data ask for no {', and no '.join(unasked)}.")
        if len(items := self.differing_items["item"].unique()) and "latent_means" in tables:
            lines.append(
                f"The latent means take in the differences of {list_names(items)}. Fit the model "
                "without those items too, before you compare the groups."
            )
        return [*lines, *self.notes]


def confirmatory_fit(posterior: xr.DataTree, *, ci_prob: float | None = None) -> ConfirmatoryFit:
    """Summarise the posterior of a model that was built with `pattern=`.

    Examples
    --------
    >>> import spikefactor as sf
    >>> pattern = {"visual": ["t01*", "t02*", "t04*"], "speed": ["t10*", "t12*", "t13*"]}
    >>> model = sf.models.factor(sf.datasets.holzinger_swineford(), pattern=pattern)
    >>> fit = confirmatory_fit(sf.sample_posterior(model))
    >>> fit.cross_loadings.loc[0, ["item", "factor"]].tolist()
    ['t13_sccaps', 'visual']
    """
    if "pattern" not in getattr(posterior, "children", ()):
        raise DataError(
            "Pass the posterior of a model that was built with pattern=, and whose parameters "
            "pm.do has left free. For other rows that are weighted, clustered or a matrix, build "
            "the model anew from them. Read any other posterior by az.summary and check_model."
        )

    def summary(draws: xr.Dataset) -> xr.Dataset:
        parts = {
            name: summarise(each, ci_prob).to_dataarray("statistic") for name, each in draws.items()
        }
        return xr.Dataset({name: each.drop_attrs() for name, each in parts.items()})

    variables, indices, found = posterior["posterior"].to_dataset(), None, None
    if "fit_indices" in posterior.children:
        draws = posterior["fit_indices"].to_dataset()
        indices = summary(draws).assign_attrs(draws.attrs)
        found = posterior["modifications"].to_dataset()
    return ConfirmatoryFit(
        summary(variables[[name for name in ESTIMATES if name in variables]]),
        indices,
        found,
        posterior["pattern"].to_dataset()["signs"],
        int(posterior["pattern"].attrs["n_obs"]),
        posterior.attrs.get("invariance"),
        interval_level(ci_prob),
        notes_in_attrs(posterior.attrs),
    )
