"""What the report of each result says and shows, in order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spikefactor import plots
from spikefactor.factor import FactorFit, Scales
from spikefactor.notes import Note, notes_in_attrs
from spikefactor.rank.levels import LevelComparison
from spikefactor.rank.posterior.probability import RankPosterior
from spikefactor.rank.selection import RankSelection, SelectorComparison
from spikefactor.report import methods_paragraph
from spikefactor.report.cells import Table
from spikefactor.report.result_tables import Tables, tables_of
from spikefactor.report.scale_tables import screening_paragraphs
from spikefactor.results import Result
from spikefactor.storage.contents import kind_of

if TYPE_CHECKING:
    from spikefactor.analysis import Analysis
    from spikefactor.posterior.confirmatory.confirmatory_fit import ConfirmatoryFit
    from spikefactor.posterior.confirmatory.invariance import InvarianceComparison
    from spikefactor.robustness.comparison import Comparison
    from spikefactor.robustness.findings import ModelCheck

# A heat map of more factors needs the page's whole width.
MOST_FACTORS_BESIDE = 4


class Picture(NamedTuple):
    """A figure that is drawn when the page is written."""

    caption: str
    draw: Callable[[], Axes | Figure]


# A list holds figures or tables that stand side by side where there is room.
type Block = str | Table | Picture | list[Any]


class Report(NamedTuple):
    """The content of a page. A chapter with no blocks is left out, as are notes that are None."""

    title: str
    answer: Sequence[str]
    chapters: dict[str, list[Block]]
    notes: Sequence[Note] | None
    methods: str = ""


def report_of(result: Any) -> Report:
    """Return the report of any result."""
    tables = tables_of(result, brief=True)
    if build := BUILDERS.get(kind_of(result) or ""):
        return build(result, tables)
    if isinstance(result, Result):
        return _any_result(result, tables)
    if isinstance(result, xr.DataTree) and "pattern" in result.children:
        return _confirmatory_posterior(result, tables)
    if isinstance(result, xr.DataTree):
        return _posterior(result, tables)
    if isinstance(result, xr.Dataset) and "failures" in result:
        return _study(result, tables)
    notes = notes_in_attrs(result.attrs) or None
    return Report("Results", [], {"Table": [*tables.values()]}, notes)


def _analysis(analysis: "Analysis", tables: Tables) -> Report:
    # One figure for each posterior at the chosen k. The table of checks has the rest.
    comparisons = [
        _comparison_picture(each)
        for each in analysis.comparisons.values()
        if each.method != "ml" and each.congruence.size == analysis.k > 0
    ]
    intervals = [_interval_picture(analysis)] if analysis.posteriors and analysis.k else []
    chapters: dict[str, list[Block]] = {
        "How many dimensions": [
            [_rank_picture(analysis.rank), *_scree_pictures(analysis.selectors)],
            _pick(tables, "rank", "sensitivity", "strength"),
        ],
        "The levels": _level_blocks(analysis.levels, tables) if analysis.levels else [],
        "What other rules say": _rule_blocks(analysis.selectors, tables),
        "The factors": _factor_blocks(analysis.fit, tables, intervals),
        "How well they fit": _fit_blocks(analysis.fit),
        "Is it robust?": [
            *map(str, analysis.questions.values()),
            *(
                _check_blocks(analysis.model_check, tables["predictive_checks"])
                if analysis.model_check
                else []
            ),
            *_pick(tables, "checks"),
            comparisons,
            *analysis.omissions,
        ],
    }
    text = methods_paragraph.of_analysis(analysis)
    return Report("Factor analysis", analysis.answer, chapters, analysis.notes, text)


def _fit(fit: FactorFit, tables: Tables) -> Report:
    chapters = {
        "The factors": _factor_blocks(fit, tables, []),
        "How well they fit": _fit_blocks(fit),
    }
    text = f"{methods_paragraph.of_preparation(fit)} {methods_paragraph.of_fit(fit)}"
    return Report("Factor analysis", _opening(fit), chapters, fit.notes, text)


def _scales(scales: Scales, tables: Tables) -> Report:
    alphas = scales.reliability["alpha"].to_series().dropna()
    answer = [f"{name}: alpha {alpha:.2f}." for name, alpha in alphas.items()]
    chapters: dict[str, list[Block]] = {"The scales": [*tables.values()]}
    return Report("Scales", [" ".join(answer)], chapters, scales.notes, methods_paragraph.SCALES)


def with_scales(report: Report, scales: Scales) -> Report:
    """Return the report with a chapter on a key's scales."""
    added = report_of(scales)
    return report._replace(
        chapters=report.chapters | added.chapters,
        notes=list(dict.fromkeys([*(report.notes or ()), *scales.notes])),
        methods=f"{report.methods} {added.methods}",
    )


def _rank(rank: RankPosterior, tables: Tables) -> Report:
    blocks: list[Block] = [_rank_picture(rank), [*tables.values()]]
    chapters = {"How many dimensions": blocks}
    return Report(
        "Number of dimensions", _paragraphs(rank), chapters, rank.notes, methods_paragraph.RANK
    )


def _selectors(selectors: SelectorComparison, tables: Tables) -> Report:
    chapters = {
        "What the rules say": [*_scree_pictures(selectors), *_rule_blocks(selectors, tables)]
    }
    text = f"{methods_paragraph.RANK} {methods_paragraph.of_rules(selectors)}"
    answer = selectors.explanation[:1]
    return Report("Rules for the number of dimensions", answer, chapters, selectors.notes, text)


def _levels(levels: LevelComparison, tables: Tables) -> Report:
    chapters = {"The levels": _level_blocks(levels, tables)[1:]}
    text = f"{methods_paragraph.RANK} {methods_paragraph.LEVELS}"
    return Report("Levels of factors", levels.explanation[:1], chapters, levels.notes, text)


def _selection(selection: RankSelection, tables: Tables) -> Report:
    pictures = [Picture(_paragraphs(selection)[1], partial(plots.plot_criteria, selection))]
    if selection.method == "parallel":
        pictures.append(_scree_picture(selection))
    chapters: dict[str, list[Block]] = {"The criterion": [pictures, *tables.values()]}
    return Report("Number of dimensions", _opening(selection), chapters, selection.notes)


def _comparison(comparison: "Comparison", tables: Tables) -> Report:
    chapters: dict[str, list[Block]] = {
        "The differences": [_comparison_picture(comparison), *tables.values()]
    }
    return Report("A posterior against a fit", [comparison.verdict], chapters, comparison.notes)


def _model_check(checked: "ModelCheck", tables: Tables) -> Report:
    chapters = {"The checks": _check_blocks(checked, tables["table"])}
    return Report(
        "The data against the model",
        [checked.verdict],
        chapters,
        checked.notes,
        methods_paragraph.CHECKS,
    )


def _any_result(result: Result, tables: Tables) -> Report:
    notes = getattr(result, "notes", ())
    return Report("Results", _paragraphs(result), {"Table": [*tables.values()]}, notes)


def _posterior(posterior: xr.DataTree, tables: Tables) -> Report:
    from spikefactor.robustness.comparison import posterior_title

    attrs, draws = posterior.attrs, posterior["posterior"].dataset
    has_matrix = "loadings" in draws and draws["loadings"].ndim == 4
    count = f" for k = {draws['loadings'].shape[-1]}" if has_matrix else ""
    answer = (
        f"The {posterior_title(attrs['model'], attrs['likelihood'])} posterior{count}, from "
        f"{draws.sizes['chain']} chains of {draws.sizes['draw']:,} draws. "
        f"Rotation: {attrs['rotation']}."
    )
    pictures = [_interval_picture(posterior)] * has_matrix
    chapters: dict[str, list[Block]] = {"The parameters": [*pictures, *tables.values()]}
    notes = notes_in_attrs(attrs)
    return Report(
        "Posterior", [answer], chapters, notes, methods_paragraph.of_sampling([posterior])
    )


def _confirmatory(result: "ConfirmatoryFit | InvarianceComparison", tables: Tables) -> Report:
    chapters: dict[str, list[Block]] = {"The model": [*tables.values()]}
    text, fits = methods_paragraph.CONFIRMATORY, getattr(result, "fits", {"": result})
    if any(fit.indices is not None for fit in fits.values()):
        text += f" {methods_paragraph.CONFIRMATORY_FIT}"
    return Report("Confirmatory factor analysis", [result.verdict], chapters, result.notes, text)


def _confirmatory_posterior(posterior: xr.DataTree, tables: Tables) -> Report:
    from spikefactor.posterior.confirmatory.confirmatory_fit import confirmatory_fit

    report = _confirmatory(confirmatory_fit(posterior), tables)
    if "invariance" not in posterior.attrs:
        report.chapters["The model"].insert(0, _interval_picture(posterior))
    sampler, mixing = (
        methods_paragraph.sampler_name(posterior),
        methods_paragraph.of_mixing([posterior]),
    )
    return report._replace(methods=f"{report.methods} It was sampled by {sampler}. {mixing}")


def _study(study: xr.Dataset, tables: Tables) -> Report:
    answer = (
        f"Methods: {study.sizes['method']}. Scenarios: {study.sizes['scenario']:,}. Replicates of "
        f"each: {study.sizes['replicate']:,}. Failures: {int(study['failures'].sum()):,}."
    )
    picture = Picture("The first metric, in each scenario.", partial(plots.plot_study, study))
    blocks: list[Block] = [*[picture] * bool(study.sizes["metric"]), *tables.values()]
    text = f"All methods saw the same data sets. The random seed was {study.attrs['random_seed']}."
    return Report("Simulation study", [answer], {"Results": blocks}, None, text)


BUILDERS: dict[str, Callable[[Any, Tables], Report]] = {
    "analysis": _analysis,
    "factor_fit": _fit,
    "scales": _scales,
    "level_comparison": _levels,
    "rank_posterior": _rank,
    "selector_comparison": _selectors,
    "rank_selection": _selection,
    "comparison": _comparison,
    "model_check": _model_check,
    "confirmatory_fit": _confirmatory,
    "invariance_comparison": _confirmatory,
}


def _level_blocks(levels: LevelComparison, tables: Tables) -> list[Block]:
    caption = (
        "The factors at each k, named by the features that load most on them. A line joins a "
        "factor to its parent, with the correlation of their scores. Blue boxes have just split."
    )
    picture = Picture(caption, partial(plots.plot_levels, levels))
    return [*levels.explanation, picture, tables["levels"]]


def _rule_blocks(selectors: SelectorComparison, tables: Tables) -> list[Block]:
    caption = "Each rule's choice. A + marks one that stopped at the largest k it tried."
    return [
        [Picture(caption, partial(plots.plot_selectors, selectors)), tables["rules"]],
        *selectors.explanation,
        Picture(
            "The criteria over k. A dashed line marks each rule's choice.",
            partial(plots.plot_criteria, selectors),
        ),
    ]


def _check_blocks(checked: "ModelCheck", table: Table) -> list[Block]:
    caption = "Each check's size against its limit, and the data beside a replicate from the model."
    found = (line for each in checked.findings.values() for line in _paragraphs(each))
    return [Picture(caption, partial(plots.plot_checks, checked)), *found, table]


def _factor_blocks(fit: FactorFit, tables: Tables, intervals: list[Picture]) -> list[Block]:
    if not fit.k:
        return []
    picture = Picture("The loadings, grouped by factor.", partial(plots.plot_loadings, fit))
    pattern: list[Block] = [picture, tables["loadings"]]
    is_narrow = fit.k <= MOST_FACTORS_BESIDE and "label" not in tables["loadings"].frame
    return [
        *([pattern] if is_narrow else pattern),
        *intervals,
        *_pick(tables, "factors", "structure", "reliability"),
    ]


def _fit_blocks(fit: FactorFit) -> list[Block]:
    indices = fit.fit_indices()
    caption = "The correlations that the factors leave. Pale cells are small or within chance."
    return [
        *screening_paragraphs(fit),
        " ".join([indices.summary(), *(note for note in indices.notes if note not in fit.notes)]),
        Picture(caption, partial(plots.plot_residuals, fit)),
    ]


def _rank_picture(rank: RankPosterior) -> Picture:
    caption = (
        "The probability of each k. Minor dimensions can be detected without being worth keeping."
    )
    return Picture(caption, partial(plots.plot_rank, rank))


def _scree_pictures(selectors: SelectorComparison) -> list[Picture]:
    parallel = selectors.selections.get("parallel")
    return [] if parallel is None else [_scree_picture(parallel)]


def _scree_picture(parallel: RankSelection) -> Picture:
    caption = "The correlations' eigenvalues, against those of independent features."
    return Picture(caption, partial(plots.plot_scree, parallel))


def _interval_picture(result: "Analysis | xr.DataTree") -> Picture:
    caption = "The loadings under the posterior. A hollow mark's interval includes zero."
    return Picture(caption, partial(plots.plot_intervals, result))


def _comparison_picture(comparison: "Comparison") -> Picture:
    return Picture(comparison.verdict, partial(plots.plot_comparison, comparison))


def _pick(tables: Tables, *names: str) -> list[Table]:
    return [tables[name] for name in names if name in tables]


def _paragraphs(result: Result) -> list[str]:
    """Return the text of a result's printout, less its notes."""
    notes = getattr(result, "notes", ())
    return [each for each in result.sections() if isinstance(each, str) and each not in notes]


def _opening(result: Result) -> list[str]:
    return _paragraphs(result)[:1]
