import statistics
import time


def interleaved(sides, rounds, pick=statistics.median):
    """The median seconds of each callable, or what `pick` takes. One that returns a float has timed itself.

    The sides take turns, starting from a different one each round, so that drift favours none. Round 0 only warms up.
    """
    labels = list(sides)
    samples = {label: [] for label in labels}
    for turn in range(rounds + 1):
        first = turn % len(labels)
        for label in labels[first:] + labels[:first]:
            start = time.perf_counter()
            own = sides[label]()
            samples[label].append(own if isinstance(own, float) else time.perf_counter() - start)
    return {label: pick(times[1:]) for label, times in samples.items()}
