"""What `check_model` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from spikefactor.errors import list_names
from spikefactor.notes import Note
from spikefactor.results import Result, Section
from spikefactor.robustness.checks.limits import Status
from spikefactor.robustness.wording import LOOKS, MILDER

MOST_NAMED = 4
FIGURES = ("size", "limit", "observed", "replicated")


@dataclass(frozen=True, eq=False, repr=False)
class Finding(Result):
    """One way in which a model fails to describe the data.

    Attributes
    ----------
    kind, check
        Its name, and that of the check that found it.
    size, limit
        How large it is, and the size from which it matters.
    brief, meaning, next_step
        It in a few words, in full, and what to do about it.
    features, rows
        The features and the labels of the rows concerned. Dependent pairs follow each other.
    """

    kind: str
    check: str
    size: float
    limit: float
    brief: str
    meaning: str
    next_step: str
    features: tuple[str, ...]
    rows: tuple[Any, ...]

    def to_pandas(self) -> pd.DataFrame:
        """Return one row, with the size and the words."""
        names = ("size", "limit", "meaning", "next_step")
        return pd.DataFrame({name: getattr(self, name) for name in names}, [self.kind])

    def sections(self) -> list[Section]:
        """Return what it means, and the next step."""
        return [f"{self.meaning} {self.next_step}"]


@dataclass(frozen=True, eq=False, repr=False)
class ModelCheck(Result):
    """The data against replicates from a posterior.

    Attributes
    ----------
    k
        The model's number of factors.
    findings
        What fails, by its kind, with causes before symptoms.
    minor_findings
        What is beyond chance but passes, being below its limit or harmless to the factors.
    sizes
        Over `check`: the `size` and its `limit`, the `observed` value and the `replicated` mean
        from which the size comes, and the `status`.
    points
        What `plots.plot_checks` draws: `x` and `y` of the data and of one replicate.
    notes
        What could not be checked.
    """

    k: int
    findings: dict[str, Finding]
    minor_findings: dict[str, Finding]
    sizes: xr.Dataset
    points: xr.Dataset
    notes: tuple[Note, ...]

    @property
    def passes(self) -> bool:
        """Whether no check fails."""
        return not self.findings

    @property
    def fits_poorly(self) -> bool:
        """Whether the residual correlations are large, for whatever reason."""
        return self.sizes["status"].to_series().get("poor fit") in (Status.FAILS, Status.FOLLOWS)

    @property
    def verdict(self) -> str:
        """One sentence: whether the model describes the data, and if not, why."""
        model = f"The model with {self.k} factor{'s' * (self.k != 1)}"
        if self.passes:
            return f"{model} describes the data: it passes all {self.sizes.sizes['check']} checks."
        reasons = "; ".join(each.brief for each in self.findings.values())
        return f"{model} does not describe the data: {reasons}."

    @property
    def reservations(self) -> list[str]:
        """A sentence on the minor findings, if there are any."""
        minor = []
        for each in self.minor_findings.values():
            named = each.features[: 2 if each.kind == "local dependence" else MOST_NAMED]
            where = f", in {list_names(named)}" * bool(named)
            minor.append(f"{MILDER.get(each.kind, each.kind)} ({each.size:.2f}{where})")
        return [f"Its faults are small or isolated: {'; '.join(minor)}."] * bool(minor)

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each check, with what its size measures."""
        table = self.sizes.to_dataframe()[["status", *FIGURES]]
        return table.assign(measure=[LOOKS[name].size for name in table.index])

    def sections(self) -> list[Section]:
        """Return the verdict, each finding with its next step, and the table of checks."""
        table = self.to_pandas()[["status", "size", "limit", "measure"]].rename_axis(None)
        found = (line for each in self.findings.values() for line in each.sections())
        return [self.verdict, *found, *self.reservations, table, *self.notes]
