"""Writes the logs of made-up clusters, in the core's format."""

import json
from datetime import datetime, timedelta
from pathlib import Path

from .process import cli

TIME = "2026-03-01T12:00:00Z"


def report(*arguments, **variables):
    result = cli("report", "--json", *arguments, **variables)
    assert result.stderr == ""
    return result.json()


def suspects(folder):
    return [finding for finding in report(folder)["findings"] if finding["code"] == "suspect-node"]


def minutes_on(minutes):
    return f"{datetime.fromisoformat(TIME[:-1]) + timedelta(minutes=minutes):%FT%TZ}"


def fault(code="retry-recovered", severity="warning", summary="cuStreamCreate failed", **details):
    details = {"call": "cuStreamCreate", "error": 999, **details} if code.startswith("retry") else details
    return {"code": code, "severity": severity, "summary": summary, "help": "", "count": 1, "details": details}


def gpu_of(host, index):
    return f"GPU-{index:08}-{host}"


def write_process(folder, host, job, rank, findings=(), *, gpu=0, pid=None, time=TIME, **more):
    """`more` are fields that the first release lacked. With `gpu` None, the process gets no context."""
    pid = pid or 1000 + (rank or 0)
    identity = {"time": time, "host": host, "pid": pid, "rank": rank, "job": job and str(job), **more}
    used = {"gpu_uuid": gpu_of(host, gpu or 0), "gpu_name": "NVIDIA H100 80GB HBM3"}
    entries = [{"event": "cuda-used", "details": {}}, *[{"event": "gpu-used", "details": used}] * (gpu is not None)]
    path = Path(folder, f"{ascii(host)[1:-1]}-{pid}-{job}-{time}{''.join(f'-{each}' for each in more.values())}.jsonl")
    path.write_text("".join(json.dumps({"schema": 1, **identity, **entry}) + "\n" for entry in [*entries, *findings]))
    return path


def write_jobs(folder, findings_of, *, jobs=10, hosts=8, gpus=2):
    """Every job has a rank on each GPU of each host. `findings_of` takes the job, the host and the GPU's index."""
    for job in range(1, jobs + 1):
        for rank in range(hosts * gpus):
            host, gpu = f"n{rank // gpus + 1:02}", rank % gpus
            write_process(folder, host, job, rank, findings_of(job, host, gpu) or (), gpu=gpu)


def write_runs(folder, findings_of, launches, *, hosts=4, gpus=1, start=0):
    """As write_jobs, for launches a minute apart, each a dict of fields. `findings_of` takes its index first."""
    for index, launch in enumerate(launches):
        for rank in range(hosts * gpus):
            host, gpu = f"n{rank // gpus + 1:02}", rank % gpus
            findings = findings_of(index, host, gpu) or ()
            write_process(folder, host, rank=rank, findings=findings, gpu=gpu, time=minutes_on(start + index), **launch)
