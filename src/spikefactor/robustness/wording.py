"""What each check measures, what each kind of finding means, and what to do about it."""

from typing import NamedTuple


class Look(NamedTuple):
    """What a check's size is, and the axes of its picture. A `line` joins the points."""

    size: str
    x: str
    y: str
    line: bool = False


class Words(NamedTuple):
    """A finding in a few words, in a sentence, and its next step.

    The fields in braces are filled by `check_model`.
    """

    brief: str
    meaning: str
    next_step: str


LOOKS = {
    "stray rows": Look(
        "change in a feature's correlations", "rows, the furthest first", "distance / median"
    ),
    "duplicate rows": Look("share of rows", "squared distance of a row", "copies of it"),
    "straight-lining": Look("share of rows", "a row's median answer", "its standard deviation"),
    "clusters": Look("depth of a valley among the scores", "score", "density", line=True),
    "latent classes": Look("log-likelihood gained for each row", "score", "density", line=True),
    "changing structure": Look("log ratio of a score's variances", "row", "score"),
    "curved values": Look("share of a factor's variance, unranked", "score", "another score"),
    "drift": Look("share of a score's variance", "row", "score"),
    "dependent rows": Look("autocorrelation of the noise", "lag", "correlation", line=True),
    "curve": Look("share of a factor's variance", "score, or product of two", "another score"),
    "extreme responding": Look(
        "correlation between extreme answers", "share of rows", "extreme answers", line=True
    ),
    "curved features": Look("share of a feature's variance", "score", "residual"),
    "heteroscedastic noise": Look("correlation of noise size and score", "common part", "residual"),
    "careless rows": Look("share of rows", "distance if unrelated", "distance under the model"),
    "populations": Look("log-likelihood gained for each row", "score", "another score"),
    "fixed combination": Look(
        "share of a sum's variance that is lacking", "features, the largest first", "weight"
    ),
    "circumplex": Look("evenness round a circle", "loading", "loading on another axis"),
    "simplex": Look("weakest link of a chain", "steps apart in the chain", "correlation"),
    "acquiescence": Look("loading", "likeness of two items' content", "correlation"),
    "too many factors": Look("noise over the last factor", "dimension", "eigenvalue", line=True),
    "local dependence": Look(
        "residual correlation of a pair", "correlation", "residual correlation if freed"
    ),
    "method factor": Look("loading", "main loading", "loading on the method factor"),
    "too few factors": Look(
        "loading on a further factor", "features, the largest first", "loading", line=True
    ),
    "thin factor": Look(
        "shortfall of a factor's third loading", "features, the largest first", "loading", line=True
    ),
    "poor fit": Look("typical residual correlation", "correlation", "residual correlation"),
    "loadings": Look("difference in a feature's loadings", "posterior's loading", "free loading"),
    "intercepts": Look(
        "difference in a feature's mean, in sds", "feature", "mean less the model's"
    ),
}

# The names of minor findings, where those of failures would say too much.
MILDER = {"too few factors": "a weak further factor", "poor fit": "residual correlations"}
MILDER["testlet"] = MILDER["too few factors"]

WITHOUT_ROWS = "Look at them, and {without_rows}."
EACH_GROUP = (
    "Find what sets the groups apart ({finding}.rows has the smaller), and analyze each alone, or "
    "pass it to models.factor(data, pattern=..., groups=...)."
)

FINDINGS = {
    "stray rows": Words(
        "{count} stray rows are outliers",
        "{count} stray rows lie far beyond the rest ({rows}). These outliers move the correlations "
        "of {features} by up to {size:.2f}.",
        WITHOUT_ROWS,
    ),
    "duplicate rows": Words(
        "rows are duplicated",
        "{count} rows are duplicates of earlier ones ({rows}), {size:.0%} more than chance gives, "
        "so every interval is too narrow.",
        "If they were entered twice, {without_rows}.",
    ),
    "straight-lining": Words(
        "a subgroup of rows is straight-lining",
        "A subgroup of {count} rows gives nearly the same answer throughout ({rows}), {size:.0%} "
        "of all rows more than the model expects. Such careless straight-lining adds to every "
        "correlation.",
        WITHOUT_ROWS,
    ),
    "clusters": Words(
        "the rows form clusters",
        "The rows form separate clusters, with a valley of depth {size:.2f} between them. The "
        "smaller side has {count} rows, and they differ most in {features}. A factor may be no "
        "more than the difference between such latent classes.",
        EACH_GROUP,
    ),
    "latent classes": Words(
        "the rows form overlapping clusters",
        "The scores gather at {more} points. These overlapping clusters, or latent classes, gain "
        "{size:.2f} in log-likelihood for each row and leave no factor within them. The smallest "
        "has {count} rows, and differs most in {features}.",
        EACH_GROUP,
    ),
    "changing structure": Words(
        "the structure changes along the rows",
        "The first and last rows have different factor structures: a score, mostly of {features}, "
        "has {ratio:.1f} times the variance at one end. That is a drift over time, or a mixture "
        "of populations that were stacked.",
        "Run analyze on the first and the second half of the rows, and compare their factors.",
    ),
    "subgroup": Words(
        "a small subgroup of rows stands apart",
        "A small subgroup of {count} outlying rows stands apart ({rows}), beyond a valley of depth "
        "{size:.2f}. It differs most in {features}, and may make a factor of its own.",
        WITHOUT_ROWS,
    ),
    "drift": Words(
        "the scores shift or drift with the rows' order",
        "The order of the rows explains {size:.0%} of a score, mostly of {features}. That is a "
        "batch shift, a drift over time, or groups that were stacked.",
        "Remove it with analyze(Sample.from_rows(data, covariates=...)), giving each row's batch, "
        "time or group. If the rows were only sorted, shuffle them.",
    ),
    "dependent rows": Words(
        "successive rows are autocorrelated",
        "Each row's noise has an autocorrelation of {size:.2f} with the next's, so the rows are "
        "not independent.",
        "Fit the model to Sample.from_rows(data).prepared(), or pass clusters= to from_rows.",
    ),
    "curve": Words(
        "one factor is a curved function of another",
        "The scores lie along a curve: {size:.0%} of one factor, mostly of {features}, is a "
        "function of another. One latent variable with a nonlinear effect, as in unfolding, "
        "is being counted twice.",
        "Read the two as one dimension, and plot those features against the scores of "
        "fit_factors(data, {linear}).",
    ),
    "interaction": Words(
        "one factor is an interaction of others",
        "{size:.0%} of one factor, mostly of {features}, is the product of two others. That is a "
        "nonlinear interaction, a curved relation and no dimension of its own.",
        "Run fit_factors(data, {linear}), and regress those features on the scores' products.",
    ),
    "extreme responding": Words(
        "people differ in an extreme response style",
        "Some people choose the ends of the scale whatever the item. This extreme response style "
        "correlates {size:.2f} more between items than the factors explain.",
        "Merge the two outer answers at each end, as DataFrame.clip(2, 4) does on a scale of 1 "
        "to 5, and compare the factors.",
    ),
    "curved features": Words(
        "some features have a curved relation to the factors",
        "The relation of {features} to the factors is curved: nonlinear terms explain {size:.0%} "
        "of a feature's variance, which the loadings miss.",
        "Plot them against factor_scores, and recode them or run analyze({without_features}).",
    ),
    "heteroscedastic noise": Words(
        "the noise is heteroscedastic",
        "The noise is heteroscedastic: its size correlates {size:.2f} with the scores, most for "
        "{features}. One uniqueness does not hold for all rows.",
        "Take intervals from models.semiparametric(data, {k}), and distrust the scores' errors.",
    ),
    "careless rows": Words(
        "a subgroup of rows looks careless",
        "A subgroup of {count} rows ({rows}) has values that are unrelated to each other, as "
        "careless or random answers are: {size:.0%} of all rows more than the model expects.",
        WITHOUT_ROWS,
    ),
    "populations": Words(
        "the rows mix populations with different structures",
        "The rows look like a mixture of two populations with different factor structures, most of "
        "all in {features}. Two subgroups gain {size:.2f} in log-likelihood for each row.",
        EACH_GROUP,
    ),
    "derived feature": Words(
        "{first} is nearly a linear combination of other features",
        "A weighted sum of {features} lacks {size:.0%} of the variance that the model expects. "
        "So one is nearly computed from the others, as a total or a ratio is, and shares their "
        "noise: a local dependence.",
        "Leave out the derived one, as in analyze({without_first}).",
    ),
    "fixed total": Words(
        "some features add up to a fixed total",
        "A sum of {features} lacks {size:.0%} of the variance that the model expects. Such "
        "compositional or ipsative data, like shares and rankings, must correlate negatively.",
        "Leave one out, as in analyze({without_first}), or analyze log ratios to it.",
    ),
    "circumplex": Words(
        "the features form a circumplex",
        "The features lie round a circle, a circumplex of evenness {size:.2f}, in the order "
        "{order}. Every rotation is as good as any other, so the factors' names are arbitrary.",
        "Describe each feature by its angle in fit_factors(data, {k}, rotation=None).",
    ),
    "simplex": Words(
        "the features form a simplex, each locally dependent on its neighbours",
        "The features form a chain, a simplex in the order {order}: neighbours have a local "
        "dependence, with partial correlations of at least {size:.2f}. The factors may only cut "
        "the chain into stretches.",
        "Use a model of ordered features, such as an autoregression, and do not name the factors.",
    ),
    "acquiescence": Words(
        "an acquiescent response style acts as a factor",
        "People differ in agreeing with every item, however it is worded. This acquiescence, a "
        "response style, has loadings of {size:.2f} and acts as a method factor.",
        "Give it a factor of its own on all items with models.factor(data, pattern=...), and do "
        "not read it as content.",
    ),
    "too many factors": Words(
        "there are too many factors",
        "There are too many factors: the weakest is surplus, since it cannot be told from noise or "
        "from one feature's own variance (size {size:.2f}, mostly {features}).",
        "Run analyze(data, k={fewer}).",
    ),
    "local dependence": Words(
        "{worst} are locally dependent",
        "Some pairs share more than the factors explain: {pairs}. This local dependence is a "
        "residual correlation of up to {size:.2f}, as between duplicates or like wordings.",
        "Keep one of each pair, or their mean: analyze({without_seconds}).",
    ),
    "testlet": Words(
        "{features} are locally dependent, or need a factor of their own",
        "{features} share more than their factor explains, with further loadings of {size:.2f}. "
        "That is local dependence, as in a testlet with one wording or source. If they share a "
        "content, there are too few factors.",
        "Keep one of them or their mean, as in analyze({without_rest}), or try k={more}.",
    ),
    "method factor": Words(
        "a method factor cuts across the others",
        "A dimension with loadings of about {size:.2f} cuts across the factors and is no feature's "
        "main one: {features}. That suggests a method factor, from wording or a shared source.",
        "See what those features share, and give them a further factor with "
        "models.factor(data, pattern=...).",
    ),
    "too few factors": Words(
        "there are too few factors to explain the correlations",
        "There are too few factors: the residual correlations hold another, with loadings of "
        "{size:.2f} or more on {features}. If those only share a wording or a source, it is "
        "local dependence.",
        "Run analyze(data, k={more}), and see compare_levels(data).",
    ),
    "two-feature factor": Words(
        "a factor rests on the pair {worst}",
        "One factor rests on the pair {pairs}: its third loading falls {size:.0%} short of theirs. "
        "Two features cannot tell a factor from local dependence, a residual correlation.",
        "Add features that measure it, or run analyze({without_seconds}, k={fewer}).",
    ),
    "poor fit": Words(
        "the fit is poor",
        "The fit is poor: the residual correlations are typically {size:.2f} beyond chance, on the "
        "scale of the RMSEA, and largest for {features}.",
        "See the pairs in plots.plot_residuals, and try analyze(data, k={more}).",
    ),
    "loadings": Words(
        "the posterior's loadings miss the data's",
        "The data ask for other loadings than the posterior has, by {size:.2f}, most for "
        "{features}. A cross-loading or a constraint is wrong, or these are other data.",
        "Compare with fit_factors(data, {k}), and free those features' loadings.",
    ),
    "intercepts": Words(
        "the factors do not explain the group's means",
        "The group's means differ from the model's by up to {size:.2f} standard deviations, most "
        "for {features}. The groups' intercepts are not equal.",
        "See differing_items of confirmatory_fit, and leave those items out, or pass "
        'invariance="metric".',
    ),
}
