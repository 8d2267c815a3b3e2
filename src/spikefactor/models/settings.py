"""What a model says about itself. It is kept in a coordinate, which survives copying."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph import Constant, Variable

from spikefactor.errors import DataError, list_names
from spikefactor.models.distributions import FactorStudentTRV, factor_variables
from spikefactor.models.kernels.ops import kernel_argument
from spikefactor.models.starts import Start
from spikefactor.notes import Note
from spikefactor.numerics.arrays import Array

COORDINATE = "spikefactor_settings"
# The names of draws that a sampler brings to be reported in place of the model's own.
UNSHRUNK = {"loadings": "unshrunk_loadings", "uniquenesses": "unshrunk_uniquenesses"}
# Only some built-in models have these variables, and their posteriors are read by these names.
RESERVED = frozenset(
    {"df", "factor_correlation", "loadings", "noise_variance", "spikes", "uniquenesses"}
    | {"mean_spread", "raw_intercepts", "raw_sd", "root", "rows"}
)


class OwnSampler(NamedTuple):
    """A sampler that a model brings in place of NUTS, with its default effort.

    `draw(model, start, chains=, draws=, tune=, rng=)` returns arrays of one chain after another,
    from one of the model's starts if it has any. They hold unrotated `loadings` and `uniquenesses`,
    and perhaps `UNSHRUNK` ones. With `factor_correlation`, the factors stay as they are.
    `seconds(chains=, draws=, tune=)` estimates its time. Unless it `takes_changes`, it serves only
    the model as it was built.
    """

    draw: Callable[..., dict[str, Array]]
    seconds: Callable[..., float]
    draws: int = 1000
    tune: int = 300
    chains: int = 4
    takes_changes: bool = False


class Settings(NamedTuple):
    """How a model was built.

    An `exploratory` model declares its loadings and uniquenesses by `reported`, so that they may
    be shown standardised and obliquely rotated. `starts` are the optima of its likelihood. If it
    `has_default_priors`, those of `add_parameters`, it is sampled straight from the kernels, with
    the kernel and data of its `potential` where it observes nothing. `fingerprint` identifies the
    graph that it had, and `names` are its variables then. `preprocessing` lets `predict` read new
    rows. A confirmatory model has its `design`, and a copula model with a pattern the
    `latent_design` of its normal scores. A `fallback` takes the place of NUTS where the posterior
    turns out to be far from normal.
    """

    kind: str
    likelihood: str
    standardize: bool
    notes: tuple[Note, ...] = ()
    exploratory: bool = True
    sampler: OwnSampler | None = None
    starts: tuple[Start, ...] = ()
    has_default_priors: bool = False
    potential: tuple[Callable[..., Any], tuple[str, ...]] | None = None
    fingerprint: str = ""
    names: frozenset[str] = frozenset()
    preprocessing: xr.Dataset | None = None
    design: Any = None
    latent_design: Any = None
    fallback: OwnSampler | None = None

    @property
    def rescales_draws(self) -> bool:
        """Whether each draw is standardised, which would undo the spiked model's equal noise."""
        return self.exploratory and self.standardize and self.kind != "spiked"


class _Label(str):
    """Text, as PyMC and nutpie want in a coordinate, that carries the settings."""

    settings: Settings


def datum(model: pm.Model, name: str) -> Any:
    """Return the current value of a `pm.Data`, as the kernels take it."""
    return kernel_argument(model[name].get_value(borrow=True))


def dimension(name: str) -> str:
    """Return a dimension's name in the present model, which is its own within a named one."""
    return pm.modelcontext(None).name_for(name)


def dimensions(*names: str) -> tuple[str, ...]:
    """Return the same of several."""
    return tuple(map(dimension, names))


def open_model(coords: dict[str, Any]) -> pm.Model:
    """Return the model that is being built, or else a new one, with these dimensions."""
    model = pm.Model.get_context(error_if_none=False)
    model = pm.Model() if model is None else model
    model.add_coords({model.name_for(name): labels for name, labels in coords.items()})
    return model


def require_no_open_model(caller: str) -> None:
    """Refuse to build several models where they would all be added to one of the user's."""
    if pm.Model.get_context(error_if_none=False) is not None:
        raise DataError(f"{caller} builds its own models. Call it outside the `with` block.")


def write_settings(model: pm.Model, settings: Settings) -> None:
    """Store the settings in a model that is complete.

    One that the user had opened may hold other variables already, and so counts as changed.
    """
    label, is_users = _Label(settings.kind), pm.Model.get_context(error_if_none=False) is model
    built = "" if is_users else fingerprint(model)
    label.settings = settings._replace(fingerprint=built, names=frozenset(model.named_vars))
    model.add_coord(model.name_for(COORDINATE), [label])


def read_settings(model: pm.Model) -> Settings:
    """Return a model's settings, or refuse one that has no factor model in it."""
    if isinstance(model, pm.Model) and COORDINATE in model.coords:
        settings = model.coords[COORDINATE][0].settings
        if taken := sorted(RESERVED.intersection(model.named_vars) - settings.names):
            raise DataError(
                f"In a built-in model, {list_names(taken)} would be read as a part of the factor "
                "model. Give what you added another name."
            )
        return settings
    if not (isinstance(model, pm.Model) and (found := factor_variables(model))):
        raise DataError(
            "This is no factor model. Build one with models.factor(data, k), or on "
            "models.FactorNormal. For any other model, call pm.sample."
        )
    has_tails = isinstance(found[0].owner.op, FactorStudentTRV)
    labels = [each[0] for each in model.coords.values() if each and isinstance(each[0], _Label)]
    notes = tuple(note for label in labels for note in label.settings.notes)
    return Settings("custom", "student" if has_tails else "gaussian", False, notes, False)


def is_unchanged(model: pm.Model) -> bool:
    """Say whether a model is as it was built, whatever its `pm.Data` now hold."""
    built = read_settings(model).fingerprint
    return bool(built) and built == fingerprint(model)


def fingerprint(model: pm.Model) -> str:
    """Hash the model's variables, their roles, and the graph behind each, but not its `pm.Data`."""
    digests: dict[Variable, str] = {}

    def digest(variable: Variable) -> str:
        if variable.owner and isinstance(variable.owner.op, ViewOp):
            return digest(variable.owner.inputs[0])
        if variable not in digests:
            digests[variable] = _hash(_describe(variable, digest))
        return digests[variable]

    roles = [
        [(each.name, digest(each)) for each in sorted(role, key=lambda each: each.name)]
        for role in (model.free_RVs, model.observed_RVs, model.potentials, model.deterministics)
    ]
    observed = [digest(model.rvs_to_values[each]) for each in model.observed_RVs]
    transforms = sorted(type(model.rvs_to_transforms[each]).__name__ for each in model.free_RVs)
    return _hash([roles, observed, transforms])


def _describe(variable: Variable, digest: Any) -> object:
    if variable.owner is not None:
        return str(variable.owner.op), variable.index, [*map(digest, variable.owner.inputs)]
    if isinstance(variable, Constant):
        data = variable.data
        return hashlib.sha256(data.tobytes()).digest() if isinstance(data, np.ndarray) else data
    return variable.name if isinstance(variable, SharedVariable) else variable


def _hash(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
