"""The default length and the cost of the samplers that some models bring in place of NUTS."""

from collections.abc import Callable

from spikefactor.models.settings import OwnSampler
from spikefactor.numerics.arrays import Array

# Chains and draws by default: the first of these that takes no more processor time than this, and
# holds no more loadings. Large models mix best, since their features determine the scores.
LENGTHS = ((4, 1000), (2, 1000), (2, 500), (2, 200))
AMPLE_SECONDS, MOST_ENTRIES = 6.0, 50_000_000
# Chains start at an estimate, so the warm-up is short.
DRAWS_PER_WARM_UP = 10
# The time to draw, rotate and check one loading.
LOADING_SECONDS = 80e-9


def sampler_of(draw: Callable[..., dict[str, Array]], seconds: float, entries: int) -> OwnSampler:
    """Return a sampler whose draws each take these seconds and hold this many loadings."""
    seconds += LOADING_SECONDS * entries

    def cost(*, chains: int, draws: int, tune: int) -> float:
        return chains * (draws + tune) * seconds

    for chains, draws in LENGTHS:
        if chains * draws * seconds <= AMPLE_SECONDS and chains * draws * entries <= MOST_ENTRIES:
            break
    return OwnSampler(draw, cost, draws=draws, tune=draws // DRAWS_PER_WARM_UP, chains=chains)
