# Writes lavaan_reference.json: lavaan's confirmatory fits of the Holzinger-Swineford tests.
# Run from the repository's root: Rscript tests/posterior/lavaan_reference.R

x <- read.csv("src/spikefactor/datasets/data/holzinger_swineford.csv")
x$school <- ifelse(x$case > 200, "Grant-White", "Pasteur")
model <- "
  visual =~ t01_visperc + t02_cubes + t04_lozenges
  textual =~ t06_paracomp + t07_sentcomp + t09_wordmean
  speed =~ t10_addition + t12_countdot + t13_sccaps
"
columns <- function(table, ...) table[intersect(c("lhs", "op", "rhs", "group", ...), names(table))]
described <- function(..., syntax = model) {
  fit <- lavaan::cfa(syntax, x, std.lv = TRUE, ...)
  list(
    estimates = columns(lavaan::parameterEstimates(fit), "est", "se"),
    indices = as.list(lavaan::fitMeasures(fit, c("chisq", "df", "rmsea", "cfi"))),
    modifications = head(columns(lavaan::modindices(fit, sort. = TRUE), "mi", "sepc.all"), 2)
  )
}
one <- lavaan::cfa(model, x, std.lv = TRUE)
tests <- grep("^t[0-9]", names(x), value = TRUE)
spans <- list(general = 1:19, visual = 1:4, textual = 5:9, speed = 10:13, memory = 14:19)
nested <- paste(names(spans), "=~", sapply(spans, function(at) paste(tests[at], collapse = "+")))
jsonlite::write_json(
  list(
    version = as.character(packageVersion("lavaan")),
    standardized = columns(lavaan::standardizedSolution(one), "est.std", "se"),
    one = described(),
    bifactor = described(syntax = nested, orthogonal = TRUE),
    configural = described(group = "school"),
    metric = described(group = "school", group.equal = "loadings"),
    scalar = described(group = "school", group.equal = c("loadings", "intercepts"))
  ),
  "tests/posterior/lavaan_reference.json",
  dataframe = "columns", auto_unbox = TRUE, digits = 4
)
