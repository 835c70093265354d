from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from .._records import Finding, Severity

SEVERITIES: list[Severity] = ["note", "warning", "error"]


@dataclass(frozen=True)
class Check:
    summary: str
    findings: list[Finding] = field(default_factory=list)
    ran: bool = True

    @property
    def status(self) -> str:
        worst = max((finding.severity for finding in self.findings), key=SEVERITIES.index, default="note")
        return worst if worst != "note" else "ok" if self.ran else "skipped"


def skipped(reason: str, findings: Iterable[Finding] = ()) -> Check:
    return Check(reason, list(findings), ran=False)


def at_most(severity: Severity, finding: Finding) -> Finding:
    return replace(finding, severity=min(severity, finding.severity, key=SEVERITIES.index), text="")
