"""Which findings count against the node on which they arose."""

from __future__ import annotations

from typing import NamedTuple

from .logs import Record

RETRIES = ("retry-waiting", "retry-recovered", "retry-exhausted")
# Out of GPU memory; an exclusive GPU in use; an MPS server that the job did not find, or that is full.
USERS_OWN_ERRORS = (2, 46, 805, 808, 809)
START_UP = "start-up faults"


class Fault(NamedTuple):
    kind: str
    text: str

    @property
    def is_certain(self) -> bool:
        """Whether it is the node's fault for certain: no mistake in a job could cause it."""
        return self.kind != START_UP


def faults_of_node(findings: list[Record]) -> list[tuple[Record, Fault]]:
    """Among one process's, whatever their severity: GPUSHIM_IGNORE and GPUSHIM_RETRY=0 must not hide a failing node."""
    # retry-waiting is logged before the cause is known, so a later record may show that the user caused it.
    its_own = {_failure(record) for record in findings if _may_be_jobs_own(record)}
    faults = ((record, _fault(record)) for record in findings)
    return [
        (record, fault) for record, fault in faults if fault and (fault.is_certain or _failure(record) not in its_own)
    ]


def _may_be_jobs_own(record: Record) -> bool:
    details = record["details"]
    cause_not_sought = record["code"] == "retry-exhausted" and details.get("explained") is False
    return cause_not_sought or details.get("user_caused") is True


def _failure(record: Record) -> str:
    return f"error {record['details'].get('error')} from {record['details'].get('call', 'cuInit')}"


def _fault(record: Record) -> Fault | None:
    code, details = record["code"], record["details"]
    error = details.get("error")
    if code == "hardware-fault":
        return Fault("hardware faults", "a hardware fault" + ("" if error is None else f" with error {error}"))
    if details.get("gpus_missing"):
        return Fault("missing GPUs", "fewer GPUs than the job was given")
    # Only cuInit counts: later calls also fail when a program merely probes for a feature.
    is_refusal = code == "driver-mismatch" or (code == "start-failed" and details.get("call") == "cuInit")
    if error not in USERS_OWN_ERRORS and (code in RETRIES or (is_refusal and details.get("user_caused") is False)):
        return Fault(START_UP, _failure(record))
    return None
