"""Read a PyMC model's graph: its factor structures, and its variables at many draws."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.logprob import conditional_logp
from pymc.logprob.utils import ParameterValueError, replace_rvs_by_values
from pytensor.graph import ancestors, vectorize_graph

from spikefactor.models.distributions import (
    UNCORRELATED,
    factor_variables,
    is_correlated,
    structure_of,
)
from spikefactor.models.kernels.ops import UNCOMPILED, known_value
from spikefactor.models.settings import read_settings
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.draws import Draws

type Variables = dict[str, Array]

# A graph is evaluated for this many draws at a time, which bounds its temporary arrays.
DRAWS_AT_ONCE = 250
# The names by which a posterior's Σ is read.
PARTS = ("loadings", "uniquenesses", "factor_correlation")


class Structure(NamedTuple):
    """The tensors Λ, u and Φ of one set of factors, and the variable that they describe."""

    loadings: Any
    uniquenesses: Any
    correlation: Any
    variable: Any = None


class ModelGraph:
    """Evaluates a model in NumPy. Each variable has its draws along a first axis."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.free = {each.name: each for each in model.free_RVs}
        self.structures = _structures(model)
        self._functions: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def start(self) -> Any:
        """A function from a seed to PyMC's unconstrained start, with its jitter."""
        with _uncompiled():
            start = make_initial_point_fn(model=self.model, jitter_rvs=set(self.model.free_RVs))
        return _uncompiled()(start)

    def constrained(self, values: Variables) -> Variables:
        """Return the free variables, from their unconstrained values."""
        found = self._run(self._backward, self.model.value_vars, values)
        return dict(zip(self.free, found, strict=True))

    @cached_property
    def _backward(self) -> list[Any]:
        return self.model.replace_rvs_by_values(self.model.free_RVs)

    def evaluate(self, outputs: Sequence[Any], free: Variables) -> list[Array]:
        """Return tensors of the model at draws of its free variables."""
        return self._run(outputs, self.model.free_RVs, free)

    def derived(self, free: Variables) -> Variables:
        """Return the model's deterministics, and any part of Σ that `pm.do` has made a datum."""
        fixed = [each for each in self.model.data_vars if each.name in PARTS]
        outputs = [*self.model.deterministics, *fixed]
        return {
            it.name: value for it, value in zip(outputs, self.evaluate(outputs, free), strict=True)
        }

    def draws(self, structure: Structure, free: Variables) -> Draws:
        """Return a structure's covariance, on uncorrelated factors."""
        loadings, noise, correlation = self.evaluate(structure[:3], free)
        if is_correlated(structure.correlation):
            loadings = loadings @ np.linalg.cholesky(correlation)
        is_heavy = structure.variable is None and read_settings(self.model).likelihood == "student"
        [df] = (
            self.evaluate([self.model["df"]], free) if is_heavy else [np.full(len(noise), np.inf)]
        )
        return Draws(loadings, noise, df)

    def _run(self, outputs: Sequence[Any], inputs: Sequence[Any], values: Variables) -> list[Array]:
        if not outputs:
            return []
        if (key := (*outputs, len(inputs), inputs[0])) not in self._functions:
            stacks = [pt.tensor(dtype=it.dtype, shape=(None, *it.type.shape)) for it in inputs]
            observed = {it: self.model.rvs_to_values[it] for it in self.model.observed_RVs}
            stacked: Any = vectorize_graph(
                outputs, observed | dict(zip(inputs, stacks, strict=True))
            )
            # What depends on no free variable has come back without an axis for the draws.
            count = stacks[0].shape[0]
            stacked = [
                pt.broadcast_to(new, (count, *(new.shape[at - old.ndim] for at in range(old.ndim))))
                for new, old in zip(stacked, outputs, strict=True)
            ]
            self._functions[key] = _function(stacks, stacked)
        arrays = [values[each.name] for each in inputs]
        parts = [
            self._functions[key](*(each[first : first + DRAWS_AT_ONCE] for each in arrays))
            for first in range(0, len(arrays[0]), DRAWS_AT_ONCE)
        ]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def log_densities(self, names: Sequence[str], free: Variables) -> Variables:
        """Return the log-density of some variables or potentials, with no sum over their axes."""
        inputs, terms = self._terms
        found = self._run([terms[name] for name in names], inputs, free)
        return dict(zip(names, found, strict=True))

    def log_terms(self, free: Variables) -> Array:
        """Return the terms of the log of prior times likelihood, at one draw."""
        try:
            terms = self.log_densities([*self._terms[1]], free)
        except ParameterValueError:
            return np.array([-np.inf])
        return np.array([each.sum() for each in terms.values()])

    def behind(self, *tensors: Any) -> set[str]:
        """Return the free variables that tensors are computed from."""
        found = set(ancestors(tensors, blockers=self.model.basic_RVs))
        return {name for name, each in self.free.items() if each in found}

    def tied(self, names: set[str], among: set[str]) -> set[str]:
        """Return those of `among` that a chain of the density's terms ties to the `names`."""
        terms = [self.behind(it, *it.owner.inputs) for it in self.model.basic_RVs]
        terms = [each & among for each in (*terms, *map(self.behind, self.model.potentials))]
        found = names & among
        for _ in terms:
            found = found.union(*(each for each in terms if each & found))
        return found

    @cached_property
    def _terms(self) -> tuple[list[Any], dict[str, Any]]:
        model, inputs = self.model, [each.type(name) for name, each in self.free.items()]
        values = model.rvs_to_values | dict(zip(model.free_RVs, inputs, strict=True))
        densities = conditional_logp(values)
        terms = {each.name: densities[value] for each, value in values.items()}
        potentials = replace_rvs_by_values(model.potentials, rvs_to_values=values)
        return inputs, terms | {it.name: potentials[at] for at, it in enumerate(model.potentials)}

    def factor_dimension(self, structure: Structure, k: int) -> str | None:
        """Return the name of a structure's factors, from the nearest labelled matrix behind it."""
        model, behind = self.model, ancestors([structure.loadings])
        labels = (model.named_vars_to_dims.get(each.name or "", ()) for each in behind)
        dims = [dim for each in labels if len(each) > 1 for dim in reversed(each) if dim]
        fitting = [dim for dim in dims if known_value(model.dim_lengths[dim]) == k]
        return "factor" if "factor" in fitting else next(iter(fitting), None)


@contextmanager
def _uncompiled() -> Iterator[None]:
    """Keep an operation that has a graph inside it, such as a loop, from compiling that graph."""
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"), np.errstate(all="ignore"):
        yield


@_uncompiled()
def _function(inputs: Sequence[Any], outputs: Any) -> Any:
    function = pytensor.function(
        inputs, outputs, mode=UNCOMPILED, on_unused_input="ignore", allow_input_downcast=True
    )
    return _uncompiled()(function)


def _structures(model: pm.Model) -> list[Structure]:
    """Return each distribution's structure. An exploratory model's is in its own units."""
    found = [Structure(*structure_of(each), each) for each in factor_variables(model)]
    if not read_settings(model).exploratory:
        return found
    p, named = len(model.coords["feature"]), model.named_vars
    noise = named["uniquenesses"] if "uniquenesses" in named else named["noise_variance"]
    own = Structure(
        named.get("loadings", pt.zeros((p, 0))),
        pt.broadcast_to(noise, (p,)),
        named.get("factor_correlation", pt.constant(UNCORRELATED)),
    )
    return [own, *(it for it in found if it.variable.name not in ("rows", "covariance_root"))]
