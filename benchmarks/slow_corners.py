"""Time every public call and command on real data, as it is and at ten times the rows or columns.

A table is enlarged by copying its rows or columns and exchanging some of each copy's cells between
rows, so each feature keeps its own values. A call that passes `--limit` is stopped, and one that
refuses the input shows as "refused". What a call needs, such as a fit, is made before it is timed.
"""

import argparse
import contextlib
import inspect
import io
import signal
import tempfile
import time
import warnings
from fnmatch import fnmatch
from functools import cached_property
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from timing import print_table

import spikefactor as sf
from spikefactor import factor, plots, posterior, report
from spikefactor.cli import main as command
from spikefactor.sample import matrix_of
from spikefactor.sklearn import FactorAnalysis

TIMES = 10
# The share of a copied row's cells, and of a copied column's, that come from other rows.
ROW_MIXING, COLUMN_MIXING = 0.1, 0.5
# Each data set's file, columns, number of factors and options.
DATA = {
    "big_five": ("big_five.csv", slice(25), 5, {}),
    "dospert": ("questionnaires/dospert.csv.gz", slice(None), 5, {"estimator": "polychoric"}),
    "stocks": ("fields/stocks.parquet", slice(None), 8, {}),
    "tumours": ("fields/tumours.parquet", slice(None), 6, {}),
}
SIZES = ("usual", "rows", "columns")
# These take or give p x p matrices, which would fill the memory beyond this many features.
SQUARE = {"implied_precision", "bures_distance", "gelbrich_distance", "average_covariance"}
LARGEST_SQUARE = 5000
PUBLIC = ("", ".factor", ".models", ".plots", ".posterior", ".report")
# Their cost does not depend on a data set.
FREE_OF_DATA = {"largest_k", "plot_study", "triangular_normal", "horseshoe"}


class Case:
    """One table, with the results that other calls start from."""

    def __init__(self, rows, k, options, folder):
        self.rows, self.k, self.options, self.folder = rows, k, options, folder

    @cached_property
    def file(self):
        """The rows as a file."""
        self.rows.to_parquet(path := self.folder / "rows.parquet")
        return path

    @cached_property
    def saved(self):
        """The fit as a file."""
        sf.save(self.fit, path := self.folder / "fit.nc")
        return path

    @cached_property
    def key(self):
        """Each feature under the factor that it loads on most."""
        strongest = abs(self.fit.loadings).to_pandas().idxmax(axis=1)
        return {name: list(items) for name, items in strongest.groupby(strongest).groups.items()}

    sample = cached_property(lambda c: sf.Sample.from_rows(c.rows, **c.options))
    fit = cached_property(lambda c: sf.fit_factors(c.sample, c.k))
    half = cached_property(
        lambda c: sf.fit_factors(sf.Sample.from_rows(c.rows[::2], **c.options), c.k)
    )
    rank = cached_property(lambda c: sf.rank_posterior(c.sample))
    spectrum = cached_property(
        lambda c: np.r_[np.linspace(5, 3, c.k), np.ones(c.rows.shape[1] - c.k)]
    )
    selection = cached_property(lambda c: sf.select_rank(c.sample, "aic"))
    selectors = cached_property(lambda c: sf.compare_selectors(c.sample, posterior=c.rank))
    levels = cached_property(lambda c: sf.compare_levels(c.sample, posterior=c.rank))
    model = cached_property(lambda c: sf.models.factor(c.sample, c.k))
    draws = cached_property(lambda c: sf.sample_posterior(c.model, progressbar=False))
    pattern = cached_property(lambda c: {name: it for name, it in c.key.items() if len(it) > 2})
    confirmed = cached_property(
        lambda c: sf.sample_posterior(sf.models.factor(c.sample, pattern=c.pattern))
    )
    grouped = cached_property(lambda c: sample_groups(c.rows, c.pattern))
    comparison = cached_property(lambda c: sf.compare_estimates(c.draws, c.fit))
    check = cached_property(lambda c: sf.check_model(c.draws, c.sample))
    matrices = cached_property(
        lambda c: (c.fit.implied_covariance, matrix_of(c.sample, standardize=True))
    )


def fit_by(method):
    return lambda sample, k: sf.fit_factors(sample, k, method=method, rotation=None)


def rotate_by(rotation):
    return lambda fit: sf.rotate(fit, rotation)


def sample_from(name):
    def call(sample, k):
        return sf.sample_posterior(getattr(sf.models, name)(sample, k), progressbar=False)

    return call


def sample_groups(rows, pattern, count=2):
    model = sf.models.factor(rows, pattern=pattern, groups=np.arange(len(rows)) % count)
    return sf.sample_posterior(model, progressbar=False)


def run(name, *flags):
    return lambda file, k: command([name, str(file), *(each.format(k=k) for each in flags)])


# Each call's parameters name the attributes of `Case` that it takes.
CALLS = {
    "sample": {
        "read_data": lambda file, options: sf.read_data(file, **options),
        "Sample.from_rows": lambda rows, options: sf.Sample.from_rows(rows, **options),
        "Sample.prepared": lambda rows, options: sf.Sample.from_rows(rows, **options).prepared(),
    },
    "factor": {
        **{f"fit_factors {method}": fit_by(method) for method in factor.ESTIMATORS},
        **{f"rotate {name}": rotate_by(name) for name in factor.ROTATIONS if name != "target"},
        "rotate target": lambda fit: sf.rotate(fit, "target", target=fit.loadings),
        "print a fit": lambda fit: repr(fit),
        "fit_indices": lambda fit, sample: fit.fit_indices(sample),
        "fit_indices held out": lambda half, rows: half.fit_indices(rows[1::2]),
        "log_likelihood": lambda half, rows: half.log_likelihood(rows[1::2]),
        "standard_errors sandwich": lambda fit, sample: sf.standard_errors(
            fit, sample, method="sandwich"
        ),
        "standard_errors normal": lambda fit, sample: sf.standard_errors(
            fit, sample, method="normal"
        ),
        "standard_errors 25 replicates": lambda fit, sample: sf.standard_errors(
            fit, sample, method="bootstrap", replicates=25
        ),
        "factorability": lambda sample: factor.factorability(sample),
        "factor_scores": lambda fit, sample: sf.factor_scores(fit, sample),
        "factor_scores ten_berge": lambda fit, sample: sf.factor_scores(
            fit, sample, method="ten_berge"
        ),
        "factor_residuals": lambda fit, sample: factor.factor_residuals(fit, sample),
        "mdfa_scores": lambda fit, sample: factor.mdfa_scores(fit, sample),
        "align_to and congruence": lambda fit, half: fit.align_to(half).congruence(half),
        "table and top_features": lambda fit: (fit.table(), fit.top_features()),
        "reliability and determinacy": lambda fit: (fit.reliability, fit.determinacy),
        "implied_precision": lambda fit: fit.implied_precision,
        "scales": lambda sample, key: sf.scales(sample, key),
        "bures_distance": lambda matrices: sf.bures_distance(*matrices),
        "gelbrich_distance": lambda fit, matrices: sf.gelbrich_distance(
            fit.mean, matrices[0], fit.mean, matrices[1]
        ),
        "FactorAnalysis": lambda rows, k: FactorAnalysis(k).fit(rows).score(rows),
    },
    "rank": {
        "rank_posterior": lambda sample: sf.rank_posterior(sample),
        "select_rank parallel": lambda sample: sf.select_rank(sample, "parallel"),
        "compare_selectors": lambda sample, rank: sf.compare_selectors(sample, posterior=rank),
        "compare_levels": lambda sample, rank: sf.compare_levels(sample, posterior=rank),
        "selection_probability": lambda spectrum, rows: sf.selection_probability(
            spectrum, n_obs=len(rows), method="aic"
        ),
        "required_n_obs": lambda spectrum: sf.required_n_obs(spectrum, method="aic"),
        "smallest_detectable_spike": lambda rows: sf.smallest_detectable_spike(
            *rows.shape, method="aic"
        ),
    },
    "output": {
        "save": lambda fit, folder: sf.save(fit, folder / "again.nc"),
        "load": lambda saved: sf.load(saved),
        "write_report": lambda fit, folder: sf.write_report(fit, folder / "fit.html"),
        "write_tables": lambda fit, folder: report.write_tables(fit, folder / "fit.xlsx"),
        "plot_scree": lambda sample: plots.plot_scree(sample),
        "plot_rank": lambda rank: plots.plot_rank(rank),
        "plot_criteria": lambda selection: plots.plot_criteria(selection),
        "plot_selectors": lambda selectors: plots.plot_selectors(selectors),
        "plot_levels": lambda levels: plots.plot_levels(levels),
        "plot_loadings": lambda fit: plots.plot_loadings(fit),
        "plot_residuals": lambda fit: plots.plot_residuals(fit),
    },
    "posterior": {
        **{
            f"sample_posterior {name}": sample_from(name)
            for name in ("factor", "spiked", "semiparametric", "copula")
        },
        "predict": lambda draws, rows: sf.predict(draws, rows),
        "sample_posterior pattern": lambda sample, pattern: sf.sample_posterior(
            sf.models.factor(sample, pattern=pattern), progressbar=False
        ),
        "sample_posterior data=": lambda model, sample: sf.sample_posterior(model, data=sample),
        "sample_posterior student": lambda rows, k: sf.sample_posterior(
            sf.models.factor(rows, k, likelihood="student"), progressbar=False
        ),
        "sample_posterior cross_loadings": lambda sample, pattern: sf.sample_posterior(
            sf.models.factor(sample, pattern=pattern, cross_loadings=0.1), progressbar=False
        ),
        "sample_posterior groups": lambda rows, pattern: sample_groups(rows, pattern),
        "sample_posterior 10 groups": lambda rows, pattern: sample_groups(rows, pattern, 10),
        "confirmatory_fit": lambda confirmed: repr(sf.confirmatory_fit(confirmed)),
        "compare_invariance": lambda rows, pattern: sf.compare_invariance(
            rows, pattern, np.arange(len(rows)) % 2
        ),
        "one_group": lambda grouped: posterior.one_group(grouped, 0),
        "health_of": lambda draws: posterior.health_of(draws),
        "aligned_posterior": lambda draws: posterior.aligned_posterior(draws),
        "compare_estimates": lambda draws, fit: sf.compare_estimates(draws, fit),
        "check_model": lambda draws, sample: sf.check_model(draws, sample),
        "log_evidence": lambda model: posterior.log_evidence(model),
        "compare_ranks": lambda sample, k: posterior.compare_ranks(sample, [k - 1, k]),
        "average_covariance": lambda sample: posterior.average_covariance(sample),
        "plot_intervals": lambda draws: plots.plot_intervals(draws),
        "plot_comparison": lambda comparison: plots.plot_comparison(comparison),
        "plot_checks": lambda check: plots.plot_checks(check),
        "analyze": lambda sample: sf.analyze(sample, progressbar=False),
    },
    "command": {
        "spikefactor rank": run("rank"),
        "spikefactor fit": run("fit", "-k", "{k}"),
        "spikefactor analyze": run("analyze"),
    },
}


def enlarged(rows, size, rng):
    if size == "usual":
        return rows
    values, (n, p) = rows.to_numpy(float), rows.shape
    mixing = ROW_MIXING if size == "rows" else COLUMN_MIXING
    copies = [
        np.where(rng.random((n, p)) < mixing, rng.permuted(values, axis=0), values)
        for _ in range(TIMES - 1)
    ]
    if size == "rows":
        return pd.DataFrame(np.vstack([values, *copies]), columns=rows.columns)
    names = [f"{name}_{copy}" for copy in range(TIMES) for name in rows.columns]
    return pd.DataFrame(np.hstack([values, *copies]), columns=names)


def seconds(call, case, limit):
    """Return the processor time of one call, in this process, or why there is none."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGPROF, stop)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            inputs = [getattr(case, name) for name in inspect.signature(call).parameters]
            signal.setitimer(signal.ITIMER_PROF, limit)
            start = time.process_time()
            call(*inputs)
            return time.process_time() - start
    except sf.DataError:
        return "refused"
    except Exception as error:
        # Numba passes the timeout on as the cause of an error of its own.
        if TimeoutError in (type(error), type(error.__cause__)):
            return f"> {limit:g}"
        return f"failed: {type(error).__name__}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        plt.close("all")


def not_covered():
    timed = {word for group in CALLS.values() for name in group for word in name.split()}
    modules = [import_module(f"spikefactor{name}") for name in PUBLIC]
    public = {
        name for each in modules for name in each.__all__ if inspect.isfunction(getattr(each, name))
    }
    return sorted(public - timed - FREE_OF_DATA)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder of the real data sets")
    parser.add_argument("--sets", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--groups", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--calls", default="*", help="a pattern of the calls' names")
    parser.add_argument("--limit", type=float, default=60, help="processor seconds for each call")
    arguments = parser.parse_args()
    plt.switch_backend("agg")
    warnings.simplefilter("ignore")
    calls = {
        name: call
        for group in arguments.groups
        for name, call in CALLS[group].items()
        if fnmatch(name, arguments.calls)
    }
    for name in arguments.sets:
        file, columns, k, options = DATA[name]
        read = pd.read_parquet if file.endswith(".parquet") else pd.read_csv
        rows, table = read(arguments.data / file).select_dtypes("number").iloc[:, columns], {}
        for size in arguments.sizes:
            with tempfile.TemporaryDirectory() as folder:
                case = Case(
                    enlarged(rows, size, np.random.default_rng(0)), k, options, Path(folder)
                )
                title = "{:,} x {:,}".format(*case.rows.shape)
                table[title] = {
                    call: seconds(calls[call], case, arguments.limit)
                    for call in calls
                    if call not in SQUARE or case.rows.shape[1] <= LARGEST_SQUARE
                }
        print_table(pd.DataFrame(table, dtype=object).rename_axis("call"), title=f"{name}: seconds")
    print("Public functions that are not timed:", ", ".join(not_covered()) or "none")


if __name__ == "__main__":
    main()
