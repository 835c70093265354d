"""Random clusters, as the visits or the runs that suspect-node judges."""

from gpushim._report.chance import Visit
from gpushim._report.tally import Tally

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


def accused(runs):
    """The suspects, given (place, job, step, ranks, fault) in order of time. A fault may be "certain"."""
    tally = Tally()
    for moment, (place, job, step, ranks, fault) in enumerate(runs):
        run = tally.run(place, (job, None, None, step), 0, moment)
        run.ranks.update(range(ranks))
        run.worked = True
        if fault:
            run.add_fault(moment, fault == "certain")
    return {
        place
        for place in tally.charges()
        if not tally.is_cleared_by(place, tally.clean_runs_after(place, tally.faults(place)[-1]))
    }


def as_runs(visits):
    return ((place, job, None, ranks, faulty) for place, job, ranks, faulty in visits)


def _steps(rng, fault_of, ranks=lambda place: 8):
    """Jobs of 1 to 30 steps on 4 hosts. `fault_of` makes, for a job, a function of the step and the host's place."""
    for job in range(40):
        hosts, fault = rng.sample(range(HOSTS), 4), fault_of()
        for step in range(rng.choice([1, 1, 5, 30])):
            yield from ((host, str(job), step, ranks(at), fault(step, at)) for at, host in enumerate(hosts))


def _broken_steps(rng):
    """A third of the jobs fail in most steps on every host, and the others hardly ever."""
    rate = 0.8 if rng.random() < 1 / 3 else 0.005
    return lambda step, at: rng.random() < rate


def _steps_on_the_first_host(rng):
    """Between the steps on all hosts comes a broken one, which the scheduler always puts on the first."""
    for job in range(20):
        hosts = rng.sample(range(HOSTS), 4)
        for step in range(rng.choice([2, 40])):
            yield from ((host, str(job), step, 8, step % 2) for host in (hosts[:1] if step % 2 else hosts))


FAIR_CLUSTERS_WITH_STEPS = {
    "steps that fail alike": lambda rng: _steps(rng, lambda: lambda *_: rng.random() < 0.05),
    "broken steps": lambda rng: _steps(rng, lambda: _broken_steps(rng)),
    "broken steps on one host": _steps_on_the_first_host,
    "more ranks on the first host": lambda rng: _steps(
        rng, lambda: lambda step, at: rng.random() < 1 - 0.98 ** (1 if at else 16), lambda at: 1 if at else 16
    ),
    "hardware faults anywhere": lambda rng: _steps(rng, lambda: lambda *_: rng.random() < 0.02 and "certain"),
}
