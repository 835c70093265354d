"""The report in Prometheus's text format, for the node exporter's textfile collector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from .._records import Finding
from .._tools import printable
from .merge import Merged

Sample = tuple[dict[str, str], int]


def metrics(merged: Merged, causes: list[Finding], suspects: list[Finding]) -> Iterator[str]:
    """All are gauges, since --since and the deletion of logs make counts fall."""
    accused = {finding.host for finding in suspects}
    tally = merged.nodes.hosts
    runs = {host: len(tally.runs[host]) for host in merged.hosts}
    faults = {host: tally.faults(host) for host in merged.hosts}
    yield from _gauge(
        "suspect_node",
        "1 if faults gather on this host or one of its GPUs.",
        (({"host": host}, host in accused) for host in merged.hosts),
    )
    yield from _gauge(
        "suspect_gpu",
        "1 for each GPU on which faults gather.",
        (({"host": each.host, "gpu_uuid": uuid}, 1) for each in suspects for uuid in each.details["gpu_uuids"]),
    )
    yield from _gauge("node_runs", "Runs that used CUDA on this host.", (({"host": host}, runs[host]) for host in runs))
    yield from _gauge(
        "node_faulty_runs",
        "Runs with a fault that counts against this host.",
        (({"host": host}, len(times)) for host, times in faults.items()),
    )
    yield from _gauge(
        "node_last_fault_timestamp_seconds",
        "When this host last had such a fault.",
        (({"host": host}, int(times[-1])) for host, times in faults.items() if times),
    )
    yield from _gauge(
        "findings",
        "Findings, each counted once for each process that had it.",
        (({"code": each.code, "severity": each.severity}, each.count) for each in causes),
    )
    yield from _gauge("processes", "Processes in the logs.", [({}, merged.processes)])
    yield from _gauge(
        "skipped",
        "Damaged lines, foreign files and unreadable files.",
        (({"what": what}, count) for what, count in merged.skipped.counts().items()),
    )


def _gauge(name: str, meaning: str, samples: Iterable[Sample]) -> Iterator[str]:
    """Samples with the same labels are added, since the exporter refuses a series that comes twice."""
    series: Counter[str] = Counter()
    for labels, value in samples:
        series[",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())] += value
    yield f"# HELP gpushim_{name} {meaning}"
    yield f"# TYPE gpushim_{name} gauge"
    for written, value in sorted(series.items()):
        yield f"gpushim_{name}{{{written}}} {value}" if written else f"gpushim_{name} {value}"


def _escaped(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"')
