"""Whether the verdict of `analyze` fails when it should, passes when it should, and comes soon.

    python benchmarks/verdicts.py wrong right [--kinds SET] [--replicates N] [--sampling-seconds T]
    python benchmarks/verdicts.py real --data FOLDER
    python benchmarks/verdicts.py speed --data FOLDER --release SRC

`wrong` and `right` run the generators of structures.py, main_faults.py or further_structures.py.
`speed` times this source beside the folder SRC of an earlier release, each in a new process with a
warm cache. Its `--tables` are files, or simulated ones such as 200x20000.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import further_structures
import main_faults
import numpy as np
import pandas as pd
import structures
from timing import print_table

import spikefactor as sf

SIZES = (200, 400, 1000, 600, 3000)
KINDS = {"all": structures, "main": main_faults, "further": further_structures}
TIMED = """
import sys, time, pandas as pd, pymc, spikefactor as sf
if sys.argv[1] == "pupils":
    data = sf.datasets.holzinger_swineford()
elif sys.argv[1].endswith(".csv"):
    data = pd.read_csv(sys.argv[1])
else:
    n, p = map(int, sys.argv[1].split("x"))
    truth = sf.datasets.simple_structure(p, 10, 0.6)
    data = sf.datasets.simulate_factor(n, truth, factor_correlation=0.3, random_seed=0).rows
data = data.drop(columns=["gender", "education", "age"], errors="ignore")
start = time.perf_counter(), time.process_time()
sf.analyze(data, progressbar=False)
print(time.perf_counter() - start[0], time.process_time() - start[1])
"""


def analyses(structure, arguments):
    for replicate, n in enumerate(islice(cycle(SIZES), arguments.replicates)):
        rng = np.random.default_rng([arguments.seed, replicate, *structure.__name__.encode()])
        rows, k = structure(rng, n)
        sample = sf.Sample.from_rows(pd.DataFrame(rows).add_prefix("x"), screen=False)
        analysis = sf.analyze(sample, k, sampling_seconds=arguments.sampling_seconds)
        if arguments.verbose:
            print(structure.__name__, rows.shape, analysis.k, reasons(analysis), file=sys.stderr)
        yield n, analysis


def reasons(analysis):
    """Return the kinds of finding, and the other questions that fail."""
    found = list(analysis.model_check.findings)
    failed = [name for name, each in analysis.questions.items() if each.holds is False]
    return found or failed


def wrong(arguments):
    rows = []
    for structure, names in KINDS[arguments.kinds].WRONG.items():
        found = [reasons(each) for _, each in analyses(structure, arguments)]
        others = Counter(each[0] for each in found if each and not names & set(each))
        rows.append(
            {
                "structure": structure.__name__.replace("_", " "),
                "caught": np.mean([bool(each) for each in found]),
                "named rightly": np.mean([bool(names & set(each)) for each in found]),
                "other names": ", ".join(others),
            }
        )
    table = pd.DataFrame(rows).set_index("structure")
    table.loc["all"] = [*table.iloc[:, :2].mean(), ""]
    print_table(table, title=f"Wrong structures, {arguments.replicates} data sets each")


def right(arguments):
    table = pd.DataFrame(
        {
            "structure": structure.__name__.replace("_", " "),
            "rows": n,
            "structure fails": not analysis.questions["structure"].holds,
            "not robust": not analysis.robust,
            "reasons": ", ".join(reasons(analysis)),
        }
        for structure in KINDS[arguments.kinds].RIGHT
        for n, analysis in analyses(structure, arguments)
    ).assign(all="all")
    for by in ("structure", "rows", "all"):
        groups = table.groupby(by, sort=False)
        shares = groups[["structure fails", "not robust"]].mean()
        shares["reasons"] = groups["reasons"].agg(lambda each: "; ".join(filter(None, each)))
        print_table(shares, title=f"False alarms, in {len(table)} data sets")


def real(arguments):
    rows = []
    for path in sorted((arguments.data / "questionnaires").glob("*.csv.gz")):
        analysis = sf.analyze(pd.read_csv(path), sampling_seconds=arguments.sampling_seconds)
        findings = analysis.model_check.findings.values()
        others = list(analysis.questions.values())[not analysis.model_check.passes :]
        why = [f"{each.kind} ({each.size:.2f})" for each in findings]
        why += [each.brief for each in others if not each.holds]
        rows.append(
            {
                "instrument": path.name.removesuffix(".csv.gz"),
                "items": len(analysis.features),
                "k": analysis.k,
                "robust": "yes" if analysis.robust else "no",
                "why not": "; ".join(why),
            }
        )
        if arguments.verbose:
            print(f"\n{path.name}\n{analysis}", file=sys.stderr, flush=True)
    passed = sum(row["robust"] == "yes" for row in rows)
    print_table(rows, title=f"Real questionnaires: {passed} of {len(rows)} are robust")


def speed(arguments):
    sources = {"release": arguments.release, "now": Path(sf.__file__).parents[1]}
    rows = []
    for name in arguments.tables:
        row = {"data": name}
        for label, source in sources.items():
            table = str(arguments.data / name) if name.endswith(".csv") else name
            environment = os.environ | {"PYTHONPATH": str(source)}
            printed = subprocess.check_output([sys.executable, "-c", TIMED, table], env=environment)
            row[f"{label}, s"], row[f"{label}, CPU s"] = map(float, printed.split())
        rows.append(row | {"ratio": row["now, s"] / row["release, s"]})
    print_table(rows, title="analyze with its defaults")


PARTS = {"wrong": wrong, "right": right, "real": real, "speed": speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--kinds", choices=KINDS, default="all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sampling-seconds", type=float, default=100)
    parser.add_argument("--data", type=Path, help="folder with the data sets that are not embedded")
    parser.add_argument("--release", type=Path, help="the src folder of an earlier release")
    parser.add_argument("--tables", nargs="+", default=["pupils", "big_five.csv", "upps.csv"])
    parser.add_argument("--verbose", action="store_true", help="print each analysis")
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments)
