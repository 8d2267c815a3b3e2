"""Confirmatory and group models: against lavaan, and their speed.

python benchmarks/confirmatory.py lavaan --data FOLDER     (needs R, and big_five.csv)
python benchmarks/confirmatory.py speed [--data FOLDER]
"""

import argparse
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table, run_r

TESTS = {
    "visual": ["t01_visperc", "t02_cubes", "t04_lozenges"],
    "textual": ["t06_paracomp", "t07_sentcomp", "t09_wordmean"],
    "speed": ["t10_addition", "t12_countdot", "t13_sccaps"],
}
BIG_FIVE = {trait: [f"{trait}{number}" for number in range(1, 6)] for trait in "ACENO"}
EQUAL = {
    "configural": '""',
    "metric": '"loadings"',
    "scalar": 'c("loadings", "intercepts")',
}
WANTED_ESS = 400


def load(name: str, folder: Path | None) -> tuple[pd.DataFrame, dict[str, list[str]], pd.Series]:
    """Return a data set's items, its pattern and its groups."""
    if name == "Big Five":
        table = pd.read_csv(Path(folder or ".", "big_five.csv"))
        return table[list(chain(*BIG_FIVE.values()))], BIG_FIVE, table["gender"]
    path = Path(__file__).parents[1] / "src/spikefactor/datasets/data/holzinger_swineford.csv"
    table = pd.read_csv(path, index_col=0)
    return table[list(chain(*TESTS.values()))], TESTS, pd.Series(table.index > 200, table.index)


def data_sets(folder: Path | None) -> list[str]:
    """Name the data sets that are at hand."""
    return ["Nine tests", *["Big Five"] * bool(folder)]


def gaps_from(estimates: pd.DataFrame, posterior) -> pd.Series:
    """Return each free parameter's posterior mean less lavaan's estimate, in standard errors."""
    draws, gaps = posterior["posterior"].to_dataset(), {}
    if "group" not in draws.dims:
        draws = draws.assign(factor_sd=("factor", np.ones(draws.sizes["factor"])))
        draws = draws.expand_dims("group")
    sds = draws["factor_sd"]
    draws["covariance"] = draws["factor_correlation"] * sds * sds.rename(factor="factor_bis")
    means = draws.mean(("chain", "draw"))
    location = posterior["preprocessing"]["location"].to_series()
    listed = estimates[(estimates["op"] == "=~") & (estimates["group"] == 1)]
    for (lhs, op, rhs, group), (estimate, error) in estimates.set_index(
        ["lhs", "op", "rhs", "group"]
    ).iterrows():
        own = means.isel(group=group - 1)

        def sign(factor: str, group: int = group, own=own) -> float:
            theirs = estimates.query("op == '=~' and lhs == @factor and group == @group")
            ours = own["loadings"].sel(factor=factor, feature=theirs["rhs"].tolist())
            return np.sign(ours.values @ theirs["est"])

        is_factor = lhs in set(listed["lhs"])
        if op == "=~":
            ours = sign(lhs) * own["loadings"].sel(factor=lhs, feature=rhs)
        elif op == "~~" and is_factor:
            ours = sign(lhs) * sign(rhs) * own["covariance"].sel(factor=lhs, factor_bis=rhs)
        elif op == "~~":
            ours = own["uniquenesses"].sel(feature=lhs)
        elif "intercepts" not in own:
            continue
        elif is_factor:
            ours = sign(lhs) * own["factor_mean"].sel(factor=lhs)
        else:
            ours = own["intercepts"].sel(feature=lhs) + location[lhs]
        if error > 0:
            gaps[f"{lhs} {op} {rhs}"] = max(
                abs(float(ours) - estimate) / error, gaps.get(f"{lhs} {op} {rhs}", 0)
            )
    return pd.Series(gaps)


def lavaan(options: argparse.Namespace) -> None:
    """Compare every free parameter, and the fit indices, with lavaan's by full information."""
    import spikefactor as sf

    results = []
    for name in [options.set] if options.set else data_sets(options.data):
        rows, pattern, groups = load(name, options.data)
        syntax = "\n".join(f"{factor} =~ {' + '.join(items)}" for factor, items in pattern.items())
        for level in (None, *EQUAL):
            grouping = f', group = "g", group.equal = {EQUAL[level]}' if level else ""
            theirs = run_r(
                f'fit <- lavaan::cfa("{syntax}", x, std.lv = TRUE, missing = "ml"{grouping})\n'
                "list(lavaan::parameterEstimates(fit), "
                'lavaan::fitMeasures(fit, c("rmsea", "cfi"))[1:2])',
                x=rows.assign(g=groups.astype(int)),
            )
            estimates = pd.DataFrame(theirs[0])
            estimates["group"] = estimates.get("group", 1)
            keywords = {"groups": groups, "invariance": level} if level else {}
            posterior = sf.sample_posterior(
                sf.models.factor(rows, pattern=pattern, standardize=False, **keywords)
            )
            columns = ["lhs", "op", "rhs", "group", "est", "se"]
            gaps, fit = (
                gaps_from(estimates[columns], posterior),
                sf.confirmatory_fit(posterior),
            )
            results.append(
                {
                    "Data": name,
                    "Model": level or "one group",
                    "Largest gap, in SE": gaps.max(),
                    "In": gaps.idxmax(),
                    "RMSEA (lavaan)": f"{fit.rmsea:.3f} ({theirs[1][0]:.3f})",
                    "CFI (lavaan)": f"{fit.cfi:.3f} ({theirs[1][1]:.3f})",
                }
            )
    print_table(results, title="Posterior means against lavaan")


def one_run(options: argparse.Namespace) -> None:
    """Sample in this process, and print the least ESS and the clock before and after the work."""
    import arviz_stats
    import pymc as pm

    rows, pattern, _ = load(options.set, options.data)
    imported = time.time()
    if options.model == "built-in":
        import spikefactor as sf

        model = sf.models.factor(rows, pattern=pattern)
        ess = sf.sample_posterior(model, draws=options.draws, progressbar=False).attrs["ess"]
        print(ess, imported, time.time())
        return
    rows = rows.dropna()
    values = ((rows - rows.mean()) / rows.std()).to_numpy()
    factor_of = np.repeat(range(len(pattern)), [len(items) for items in pattern.values()])
    # Each item is keyed to its factor, so that positive loadings fix the signs.
    for factor in range(len(pattern)):
        block = values[:, factor_of == factor]
        values[:, factor_of == factor] = block * np.sign(np.corrcoef(block.T)[-2])
    with pm.Model():
        loadings = pm.HalfNormal("loadings", shape=len(factor_of))
        noise = pm.Gamma("noise", 2, 4, shape=len(factor_of))
        root = pm.LKJCorr("root", n=len(pattern), eta=1)
        scores = pm.Normal("white", shape=(len(values), len(pattern))) @ root.T
        pm.Normal("rows", scores[:, factor_of] * loadings, noise**0.5, observed=values)
        names = ["loadings", "noise"]
        trace = pm.sample(
            options.draws, tune=300, chains=4, cores=1, var_names=names, quiet=True, random_seed=1
        )
    ess = min(float(each.min()) for each in arviz_stats.ess(trace).data_vars.values())
    print(ess, imported, time.time())


def speed(options: argparse.Namespace) -> None:
    """Time new processes, with twice the draws until one has 400 effective ones."""
    results = []
    for name in [options.set] if options.set else data_sets(options.data):
        for model in ("explicit scores", "built-in"):
            command = [sys.executable, __file__, "one_run", "--set", name, "--model", model]
            command += ["--data", str(options.data)] * bool(options.data)
            draws = options.draws or 200
            # The first run fills the compilers' caches, and is never the one that counts.
            for is_warm in (False, *[True] * 8):
                start = time.time()
                output = subprocess.run(
                    [*command, "--draws", str(draws)], capture_output=True, text=True, check=True
                )
                ess, imported, end = map(float, output.stdout.split())
                if is_warm and ess >= WANTED_ESS:
                    break
                draws = max(draws, int(draws * 1.1 * WANTED_ESS / ess) * (ess < WANTED_ESS))
            seconds = {"Seconds": end - start, "After importing PyMC and ArviZ": end - imported}
            results.append({"Data": name, "Model": model, "Draws": 4 * draws, "ESS": ess} | seconds)
    print_table(results, title="From a new process to 400 effective draws")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (lavaan, speed, one_run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--set", choices=["Nine tests", "Big Five"])
    parser.add_argument("--model")
    parser.add_argument("--draws", type=int)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
