import pytest
from hypothesis import HealthCheck, Phase, settings

import fastprob as fp
from fastprob._native import runtime

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _restore_runtime():
    tier, threads = runtime.get_tier(), fp.get_num_threads()
    yield
    runtime.set_tier(tier)
    runtime.set_features(runtime.features())
    fp.set_num_threads(threads)


@pytest.fixture(params=runtime.tiers())
def tier(request):
    """Run the test on every SIMD tier that this CPU has."""
    runtime.set_tier(request.param)
    return request.param


@pytest.fixture(params=[1, 3], ids="{}-threads".format)
def threads(request):
    fp.set_num_threads(request.param)
    return request.param
