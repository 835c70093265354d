"""How often suspect-node is wrong, by seeded simulation. tests/bench/suspects.py has larger runs."""

import math
import random

import pytest

from gpushim._report.chance import at_least
from support.simulation import FAIR_CLUSTERS, FAIR_CLUSTERS_WITH_STEPS, accused, as_runs, with_bad_host

RUNS = 300
FALSE_ALARMS = 0.005  # the share of reports that chance.py allows to accuse a sound host


@pytest.mark.parametrize("name", [*FAIR_CLUSTERS, *FAIR_CLUSTERS_WITH_STEPS])
def test_where_no_host_is_worse_hardly_any_is_accused(name):
    rng = random.Random(name)
    cluster = FAIR_CLUSTERS_WITH_STEPS.get(name) or (lambda rng: as_runs(FAIR_CLUSTERS[name](rng)))
    accusing = sum(bool(accused(cluster(rng))) for _ in range(RUNS))
    allowed = RUNS * FALSE_ALARMS
    assert accusing <= allowed + 2 * math.sqrt(allowed)


def test_a_host_that_fails_a_third_of_its_jobs_is_found_and_no_other():
    rng = random.Random(1)
    found = [accused(as_runs(with_bad_host(rng, rate=1 / 3))) for _ in range(100)]
    assert found.count({0}) >= 90


def test_the_tail_is_fishers():
    assert at_least(3, 4, 4, 8) == pytest.approx(17 / 70)
    assert at_least(5, 5, 5, 40) == pytest.approx(1 / math.comb(40, 5))
    assert at_least(0, 30, 20, 40) == pytest.approx(1)
