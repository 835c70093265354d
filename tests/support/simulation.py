"""Random clusters, as the visits that suspect-node judges."""

from gpushim._report.chance import Visit

HOSTS = 32


def _visits(rng, rate, *, jobs=200, ranks=lambda host: 8, width=lambda: 4):
    """`rate` takes the job, the host and its ranks. The low hosts are the busy ones, as under a scheduler."""
    for job in range(jobs):
        for host in {int(HOSTS * rng.random() ** 2) for _ in range(width())}:
            yield Visit(host, str(job), ranks(host), rng.random() < rate(job, host, ranks(host)))


def _each_rank(chance):
    return lambda job, host, ranks: 1 - (1 - chance) ** ranks


def _broken_jobs(rng):
    """A tenth of the jobs fault wherever they run. Two hosts take the small jobs, and the rest a few wide ones."""
    for job in range(120):
        broken = rng.random() < 0.1
        for host in [rng.randrange(2)] if job < 110 else range(2, HOSTS):
            yield Visit(host, str(job), 8, broken)


def _gpus(rng):
    """The places are GPUs, and a host's four fail together."""
    for host, job, _, faulty in _visits(rng, lambda *_: 0.05, jobs=100, width=lambda: rng.choice([1, 4])):
        yield from (Visit((host, gpu), job, 1, faulty) for gpu in range(4))


FAIR_CLUSTERS = {
    "rare faults": lambda rng: _visits(rng, lambda *_: 0.02),
    "frequent faults": lambda rng: _visits(rng, lambda *_: 0.3),
    "one host a job": lambda rng: _visits(rng, lambda *_: 0.1, jobs=600, width=lambda: 1),
    "unequal hosts": lambda rng: _visits(rng, _each_rank(0.02), ranks=lambda host: {1: 8, 2: 64}.get(host, 1)),
    "broken jobs": _broken_jobs,
    "GPUs that fail together": _gpus,
    "an outage": lambda rng: _visits(
        rng, lambda job, *_: 0.8 if 50 <= job < 60 else 0.01, width=lambda: rng.choice([1, 2, 16])
    ),
}


def with_bad_host(rng, rate, jobs=200):
    """Host 0 faults at `rate`, and the others in 1% of their jobs. Each host has about one job in eight."""
    for job in range(jobs):
        for host in rng.sample(range(HOSTS), HOSTS // 8):
            yield Visit(host, str(job), 8, rng.random() < (rate if host == 0 else 0.01))
