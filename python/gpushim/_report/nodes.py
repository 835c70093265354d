"""Counts faults by host and by GPU, and makes the suspect-node findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from time import gmtime, strftime
from typing import Any

from .._output import new_finding
from .._records import Finding
from .faults import Fault, faults_of_node
from .logs import Launch, Record
from .processes import Process
from .tally import Charge, Tally

MOST_SHOWN = 4


@dataclass
class _History:
    """One host's faults."""

    last: Record
    counts: Counter[Fault] = field(default_factory=Counter)  # of processes
    users: set[str] = field(default_factory=set)


@dataclass
class Verdicts:
    suspects: list[Finding] = field(default_factory=list)
    recovered: list[dict[str, Any]] = field(default_factory=list)


class Nodes:
    def __init__(self) -> None:
        self.hosts = Tally()
        self._gpus = Tally()
        self._gpus_of: defaultdict[str, set[str]] = defaultdict(set)
        self._histories: dict[str, _History] = {}
        self._launches: dict[Launch, Launch] = {}  # interned, to save memory

    def add_process(self, process: Process) -> None:
        faults = faults_of_node(process.findings)
        if not process.used and not faults:
            return
        # Without a scheduler, processes that start in the same hour count as one job, and so as one event.
        launch = process.launch
        if not launch[0]:
            launch = strftime("hour %Y-%m-%dT%H", gmtime(process.moment)), *launch[1:]
        rank = -1 - process.pid if process.rank is None else process.rank
        stay = self._launches.setdefault(launch, launch), rank, process.moment

        on_host = self.hosts.run(process.host, *stay)
        on_host.worked |= bool(process.gpus)
        for uuid in process.gpus:
            if gpu := self._gpu(process.host, uuid):
                self._gpus.run(gpu, *stay).worked = True
        for record, fault in faults:
            on_host.add_fault(record["moment"], fault.is_certain)
            if gpu := self._gpu(process.host, record["details"].get("gpu_uuid")):
                self._gpus.run(gpu, *stay).add_fault(record["moment"], fault.is_certain)
            history = self._histories.setdefault(process.host, _History(record))
            history.last = max(history.last, record, key=lambda each: (each["moment"], each["job"] or ""))
            if record.get("user"):
                history.users.add(record["user"])
        if faults:
            self._histories[process.host].counts.update({fault for _, fault in faults})

    def _gpu(self, host: str, uuid: object) -> tuple[str, str] | None:
        if not isinstance(uuid, str) or not uuid:
            return None
        self._gpus_of[host].add(uuid)
        return host, uuid

    def judge(self) -> Verdicts:
        hosts, gpus = self.hosts.charges(), self._gpus.charges()
        verdicts = Verdicts()
        for host in sorted(self._histories):
            own = sorted(self._gpus_of[host])
            charged = [uuid for uuid in own if (host, uuid) in gpus]
            bad = {uuid: gpus[host, uuid] for uuid in charged if not self._gpu_is_cleared(host, uuid)}
            last = self._histories[host].last
            clean = self.hosts.clean_runs_after(host, last["moment"])
            if host in hosts and not self.hosts.is_cleared_by(host, clean):
                # Where most of its GPUs stand out, the host is at fault and none of them is.
                named = list(bad) if 2 * len(bad) <= len(own) or len(bad) == 1 else []
                verdicts.suspects.append(self._finding(host, host, "hosts", hosts[host], named, clean))
            elif bad:
                uuid = min(bad, key=lambda each: bad[each].evidence.chance)
                verdicts.suspects.append(self._finding(host, f"{uuid} of {host}", "GPUs", bad[uuid], list(bad), clean))
            elif host in hosts or charged:
                verdicts.recovered.append({"host": host, "last_time": last["time"], "clean_runs": clean})
        return verdicts

    def _gpu_is_cleared(self, host: str, uuid: str) -> bool:
        """A GPU that was replaced never runs again, so it is credited with a share of its host's clean runs."""
        gpu: Hashable = host, uuid
        last = self._gpus.faults(gpu)[-1]
        share = self.hosts.clean_runs_after(host, last) // len(self._gpus_of[host])
        return self._gpus.is_cleared_by(gpu, max(self._gpus.clean_runs_after(gpu, last), share))

    def _finding(self, host: str, place: str, peers: str, charge: Charge, gpus: list[str], clean: int) -> Finding:
        history, seen = self._histories[host], charge.evidence
        faults = sorted(history.counts, key=lambda fault: (-history.counts[fault], fault.text))
        kind = faults[0].kind if len({fault.kind for fault in faults}) == 1 else "faults"
        scope = "" if charge.job is None else f" in job {charge.job}"
        odds = f"1 in {1 / seen.chance:,.0f}" if seen.chance > 1e-6 else "under 1 in a million"
        finding = new_finding(
            "suspect-node",
            "warning",
            f"{place} had {kind} in {seen.faults} of its {seen.visits} {charge.unit}{scope}",
            f"exclude {host}, and have an administrator check its `dmesg` for Xid messages",
            found=", ".join(fault.text for fault in faults[:MOST_SHOWN]),
            where=", ".join(gpus) or None,
            evidence=f"other {peers} had {seen.other_faults} in {seen.other_visits}; by chance, {odds}",
            last=_last_fault(history.last, clean),
            hosts=[host],
            gpu_uuids=gpus,
            unit=charge.unit,
            faults=seen.faults,
            visits=seen.visits,
            other_faults=seen.other_faults,
            other_visits=seen.other_visits,
            last_time=history.last["time"],
            last_job=history.last["job"],
            clean_runs=clean,
            users=sorted(history.users),
        )
        # It is about that host, and not about the process that makes the report.
        nobody: dict[str, Any] = dict.fromkeys(("user", "program", "rank", "job", "step", "array_task", "restart"))
        return replace(finding, host=host, **nobody)


def _last_fault(record: Record, clean_runs: int) -> str:
    text = f"{record['code']} at {record['time']}"
    if record["job"]:
        text += f", in job {record['job']}" + (f" of {record['user']}" if record.get("user") else "")
    return text + (f"; {clean_runs} clean run{'s' * (clean_runs > 1)} since" if clean_runs else "")
