"""Logs of clusters that are not at hand, in the core's format."""

import json
from pathlib import Path

TIME = "2026-03-01T12:00:00Z"


def fault(code="retry-recovered", severity="warning", summary="cuStreamCreate failed", **details):
    details = {"call": "cuStreamCreate", "error": 999, **details} if code.startswith("retry") else details
    return {"code": code, "severity": severity, "summary": summary, "help": "", "count": 1, "details": details}


def gpu_of(host, index):
    return f"GPU-{index:08}-{host}"


def write_process(folder, host, job, rank, findings=(), *, gpu=0, pid=None, time=TIME):
    pid = pid or 1000 + (rank or 0)
    identity = {"time": time, "host": host, "pid": pid, "rank": rank, "job": job and str(job)}
    used = {"gpu_uuid": gpu_of(host, gpu), "gpu_name": "NVIDIA H100 80GB HBM3"}
    entries = [{"event": "cuda-used", "details": {}}, {"event": "gpu-used", "details": used}, *findings]
    path = Path(folder, f"{ascii(host)[1:-1]}-{pid}-{job}-{time}.jsonl")
    path.write_text("".join(json.dumps({"schema": 1, **entry, **identity}) + "\n" for entry in entries))
    return path


def write_jobs(folder, findings_of, *, jobs=10, hosts=8, gpus=2):
    """Every job has a rank on each GPU of each host. `findings_of` takes the job, the host and the GPU's index."""
    for job in range(1, jobs + 1):
        for rank in range(hosts * gpus):
            host, gpu = f"n{rank // gpus + 1:02}", rank % gpus
            write_process(folder, host, job, rank, findings_of(job, host, gpu) or (), gpu=gpu)
