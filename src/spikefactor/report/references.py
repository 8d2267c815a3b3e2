"""The sources that a methods paragraph can cite, under the form in which it cites them."""

REFERENCES = {
    "Abril-Pla et al., 2023": (
        "Abril-Pla, O., et al. (2023). PyMC: A modern, and comprehensive probabilistic programming "
        "framework in Python. PeerJ Computer Science, 9, e1516."
    ),
    "Bai, Choi & Fujikoshi, 2018": (
        "Bai, Z., Choi, K. P., & Fujikoshi, Y. (2018). Consistency of AIC and BIC in estimating "
        "the number of significant components in high-dimensional principal component analysis. "
        "The Annals of Statistics, 46, 1050–1076."
    ),
    "Browne, 2001": (
        "Browne, M. W. (2001). An overview of analytic rotation in exploratory factor analysis. "
        "Multivariate Behavioral Research, 36, 111–150."
    ),
    "Cronbach, 1951": (
        "Cronbach, L. J. (1951). Coefficient alpha and the internal structure of tests. "
        "Psychometrika, 16, 297–334."
    ),
    "Garnier-Villarreal & Jorgensen, 2020": (
        "Garnier-Villarreal, M., & Jorgensen, T. D. (2020). Adapting fit indices for Bayesian "
        "structural equation modeling: Comparison to maximum likelihood. Psychological Methods, "
        "25, 46–70."
    ),
    "Green & Yang, 2009": (
        "Green, S. B., & Yang, Y. (2009). Reliability of summed item scores using structural "
        "equation modeling: An alternative to coefficient alpha. Psychometrika, 74, 155–167."
    ),
    "Goldberg, 2006": (
        "Goldberg, L. R. (2006). Doing it all bass-ackwards: The development of hierarchical "
        "factor structures from the top down. Journal of Research in Personality, 40, 347–358."
    ),
    "Harman, 1976": (
        "Harman, H. H. (1976). Modern factor analysis (3rd ed.). University of Chicago Press."
    ),
    "Hendrickson & White, 1964": (
        "Hendrickson, A. E., & White, P. O. (1964). Promax: A quick method for rotation to oblique "
        "simple structure. British Journal of Statistical Psychology, 17, 65–70."
    ),
    "Hoffman & Gelman, 2014": (
        "Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: Adaptively setting path "
        "lengths in Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15, 1593–1623."
    ),
    "Horn, 1965": (
        "Horn, J. L. (1965). A rationale and test for the number of factors in factor analysis. "
        "Psychometrika, 30, 179–185."
    ),
    "Jennrich & Bentler, 2011": (
        "Jennrich, R. I., & Bentler, P. M. (2011). Exploratory bi-factor analysis. Psychometrika, "
        "76, 537–549."
    ),
    "Jennrich & Sampson, 1966": (
        "Jennrich, R. I., & Sampson, P. F. (1966). Rotation for simple loadings. Psychometrika, "
        "31, 313–323."
    ),
    "Jöreskog, 1967": (
        "Jöreskog, K. G. (1967). Some contributions to maximum likelihood factor analysis. "
        "Psychometrika, 32, 443–482."
    ),
    "Kaiser, 1958": (
        "Kaiser, H. F. (1958). The varimax criterion for analytic rotation in factor analysis. "
        "Psychometrika, 23, 187–200."
    ),
    "Lange, Little & Taylor, 1989": (
        "Lange, K. L., Little, R. J. A., & Taylor, J. M. G. (1989). Robust statistical modeling "
        "using the t distribution. Journal of the American Statistical Association, 84, 881–896."
    ),
    "Lorenzo-Seva & ten Berge, 2006": (
        "Lorenzo-Seva, U., & ten Berge, J. M. F. (2006). Tucker's congruence coefficient as a "
        "meaningful index of factor similarity. Methodology, 2, 57–64."
    ),
    "Olsson, 1979": (
        "Olsson, U. (1979). Maximum likelihood estimation of the polychoric correlation "
        "coefficient. Psychometrika, 44, 443–460."
    ),
    "Shahbaba et al., 2014": (
        "Shahbaba, B., Lan, S., Johnson, W. O., & Neal, R. M. (2014). Split Hamiltonian Monte "
        "Carlo. Statistics and Computing, 24, 339–349."
    ),
    "Terada, 2024": (
        "Terada, Y. (2024). Statistical properties of matrix decomposition factor analysis. "
        "arXiv:2403.06968."
    ),
    "Tipping & Bishop, 1999": (
        "Tipping, M. E., & Bishop, C. M. (1999). Probabilistic principal component analysis. "
        "Journal of the Royal Statistical Society, Series B, 61, 611–622."
    ),
    "Vehtari et al., 2021": (
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, P.-C. (2021). "
        "Rank-normalization, folding, and localization: An improved R-hat for assessing "
        "convergence of MCMC. Bayesian Analysis, 16, 667–718."
    ),
}


def cited_in(text: str) -> list[str]:
    """Return the references of the citations in a text."""
    return [reference for citation, reference in REFERENCES.items() if citation in text]
