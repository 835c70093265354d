"""How often suspect-node accuses a sound host, and how often it finds a bad one, in simulated clusters."""

import random

from gpushim._report.chance import suspects
from support.simulation import FAIR_CLUSTERS, with_bad_host

RUNS = 2000


def main():
    rng = random.Random(0)
    for name, cluster in FAIR_CLUSTERS.items():
        accusing = sum(bool(suspects(cluster(rng))) for _ in range(RUNS))
        print(f"{name}: {accusing / RUNS:.2%} of {RUNS} reports accuse a sound host")
    for rate in (0.1, 0.2, 0.33, 1):
        found = [
            sum(0 in suspects(with_bad_host(rng, rate, 8 * jobs)) for _ in range(200)) / 200 for jobs in (5, 25, 100)
        ]
        shares = ", ".join(f"{share:.0%}" for share in found)
        print(f"a host that faults in {rate:.0%} of jobs, against 1%: found after 5, 25, 100 of its jobs in {shares}")
