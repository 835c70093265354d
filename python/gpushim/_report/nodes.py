"""Counts start-up faults by host and by GPU, and makes the suspect-node findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace

from .._output import new_finding
from .._records import Finding
from .chance import Evidence, Visit, suspects
from .logs import Record

RETRIES = ("retry-waiting", "retry-recovered", "retry-exhausted")
# A full card; an exclusive GPU in use; an MPS server that the job did not find, or that is full.
USERS_OWN_ERRORS = (2, 46, 805, 808, 809)


def counts_against_node(record: Record) -> bool:
    """Whatever its severity: GPUSHIM_IGNORE and GPUSHIM_RETRY=0 must not hide a failing node."""
    code, details = record.get("code"), record["details"]
    if code in RETRIES:
        return details.get("error") not in USERS_OWN_ERRORS
    return code == "driver-mismatch" and details.get("user_caused") is False


class _Tally:
    def __init__(self) -> None:
        self.ranks: defaultdict[tuple[Hashable, str], set[int]] = defaultdict(set)
        self.faulty: set[tuple[Hashable, str]] = set()

    def add(self, place: Hashable, job: str, rank: int, faulty: bool) -> None:
        self.ranks[place, job].add(rank)
        if faulty:
            self.faulty.add((place, job))

    def suspects(self) -> dict[Hashable, Evidence]:
        if not self.faulty:
            return {}
        return suspects(Visit(*stay, len(ranks), stay in self.faulty) for stay, ranks in self.ranks.items())


class Nodes:
    def __init__(self) -> None:
        self._hosts = _Tally()
        self._gpus = _Tally()
        self._gpus_of: defaultdict[str, set[str]] = defaultdict(set)
        self._faults_of: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add_process(self, records: list[Record]) -> None:
        first = records[0]
        host = first["host"]
        # Without a scheduler, the hour stands for the job, so that one burst of workers is one event.
        job = first["job"] or f"hour {first['time'][:13]}"
        rank = -1 - first["pid"] if first["rank"] is None else first["rank"]
        kinds = set()
        for record in records:
            faulty = counts_against_node(record)
            if not faulty and record.get("event") not in ("cuda-used", "gpu-used"):
                continue
            self._hosts.add(host, job, rank, faulty)
            details = record["details"]
            if isinstance(uuid := details.get("gpu_uuid"), str) and uuid:
                self._gpus.add((host, uuid), job, rank, faulty)
                self._gpus_of[host].add(uuid)
            if faulty:
                kinds.add(f"error {details.get('error')} from {details.get('call', 'cuInit')}")
        if kinds:
            self._faults_of[host].update(kinds)

    def findings(self) -> list[Finding]:
        hosts, gpus = self._hosts.suspects(), self._gpus.suspects()
        found = []
        for host in sorted(self._faults_of):
            bad = {uuid: gpus[host, uuid] for uuid in sorted(self._gpus_of[host]) if (host, uuid) in gpus}
            if host in hosts:
                # Where most of its GPUs stand out, the host is at fault and none of them is.
                named = list(bad) if 2 * len(bad) <= len(self._gpus_of[host]) or len(bad) == 1 else []
                found.append(self._finding(host, host, "hosts", hosts[host], named))
            elif bad:
                uuid = min(bad, key=lambda each: bad[each].chance)
                found.append(self._finding(host, f"{uuid} of {host}", "GPUs", bad[uuid], list(bad)))
        return found

    def _finding(self, host: str, place: str, peers: str, seen: Evidence, gpus: list[str]) -> Finding:
        odds = f"1 in {1 / seen.chance:,.0f}" if seen.chance > 1e-6 else "under 1 in a million"
        finding = new_finding(
            "suspect-node",
            "warning",
            f"{place} had start-up faults in {seen.faults} of its {seen.visits} jobs",
            f"exclude {host}, and have an administrator check its `dmesg` for Xid messages",
            found=", ".join(
                kind for kind, _ in sorted(self._faults_of[host].items(), key=lambda pair: (-pair[1], pair))[:4]
            ),
            where=", ".join(gpus) or None,
            evidence=f"other {peers} had {seen.other_faults} in {seen.other_visits}; by chance, {odds}",
            hosts=[host],
            gpu_uuids=gpus,
            faults=seen.faults,
            visits=seen.visits,
            other_faults=seen.other_faults,
            other_visits=seen.other_visits,
        )
        return replace(finding, host=host, rank=None, job=None)
