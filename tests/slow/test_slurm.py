"""The manual's recipes under a real Slurm: four nodes in a private network, each with four stand-in GPUs."""

import os
import shlex
import subprocess

import pytest

from support.cluster import report
from support.private_network import private_network, wait_for
from support.process import SELFTEST, STAND_IN, environment, read_logs, run
from support.recipes import Site
from support.stand_in import computing_driver, fake_machine, stand_in_nvml
from support.tools import program

NODES = ["n1", "n2", "n3", "n4"]
SOUND = {"STAND_IN_GPUS": "90,90,90,90"}
CONFIGURATION = """
ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmctldPidFile={root}/head.pid
SlurmctldLogFile={root}/head.log
SlurmdSpoolDir={root}/spool-%n
SlurmdPidFile={root}/%n.pid
SlurmdLogFile={root}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu
TaskProlog={root}/prolog
NodeName=n[1-4] NodeHostname=head NodeAddr=127.0.0.1 Port=[17001-17004] CPUs=4 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES
"""


class Cluster(Site):
    def start(self, inside, more=""):
        self.inside = inside
        root = self.root
        self.variables = {"SLURM_CONF": root / "slurm.conf", "GPUSHIM_LOG": None}
        (root / "slurm.conf").write_text(CONFIGURATION.format(root=root) + more)
        # Unless these are devices, Slurm does not tell a job which of them it has.
        for gpu, device in enumerate(["null", "zero", "full", "urandom"]):
            (root / f"gpu{gpu}").symlink_to(f"/dev/{device}")
        (root / "gres.conf").write_text(f"Name=gpu File={root}/gpu[0-3]\n")
        (root / "munge.key").write_bytes(os.urandom(128))
        (root / "munge.key").chmod(0o600)
        self.script("prolog", self.recipe("Slurm: watch every job"))
        # What is wrong with a node is in its own file of variables.
        self.on_node = self.script("on-node", f'#!/bin/sh\n. {root}/$SLURMD_NODENAME.env\nexec "$@"\n')
        self.train = [self.on_node, SELFTEST / "faulty_program", "start", STAND_IN]

        self.call("hostname", "head")
        files = [f"--{name}-file={root}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        self._daemon("munged", "--force", f"--socket={root}/munge.socket", *files)
        self._daemon("slurmctld")
        for node in NODES:
            self._daemon("slurmd", "-N", node)
        wait_for(lambda: self.call("sinfo", "-hN", "-o%t").stdout.split() == ["idle"] * 4)

    def _daemon(self, name, *arguments):
        command = [*self.inside, program(name), *arguments]
        subprocess.run(command, env=environment(**self.variables), stdin=subprocess.DEVNULL, check=True)

    def set_node(self, node, **variables):
        lines = [f"export {name}={shlex.quote(str(value))}\n" for name, value in variables.items() if value is not None]
        (self.root / "next.env").write_text("".join(lines))
        (self.root / "next.env").rename(self.root / f"{node}.env")

    def call(self, *command, **variables):
        return run(*self.inside, *command, **self.variables, **variables)

    def batch(self, script, *options):
        path = self.script("job", f"#!/bin/sh\n{script}\n")
        job = self.call("sbatch", "--parsable", f"--chdir={self.root}", *options, path).stdout.strip()
        wait_for(lambda: not self.call("squeue", "-h").stdout, 600)
        return job

    def srun(self, *options):
        return shlex.join(map(str, [program("srun"), *options, *self.train]))


@pytest.fixture
def unstarted(tmp_path_factory):
    # A socket's path must be short.
    cluster = Cluster(tmp_path_factory.mktemp("slurm"))
    with private_network() as inside:
        yield cluster, inside


@pytest.fixture
def cluster(unstarted):
    cluster, inside = unstarted
    for node in NODES:
        cluster.set_node(node, **SOUND)
    cluster.start(inside)
    return cluster


def test_the_prolog_covers_jobs_that_export_nothing_and_records_tell_where_they_ran(cluster):
    script = f"{shlex.join(map(str, cluster.train))}\n{cluster.srun()}\n{cluster.srun()}"
    cluster.batch(script, "--export=NONE", "--array=5-6", "-N2", "--gres=gpu:4")
    records = read_logs(cluster.logs)
    assert {record["event"] for record in records} == {"cuda-used", "gpu-used"}
    steps = [(None, 0), ("0", 0), ("0", 1), ("1", 0), ("1", 1)]
    expected = {(task, step, rank) for task in (5, 6) for step, rank in steps}
    assert {(each["array_task"], each["step"], each["rank"]) for each in records} == expected
    assert {each["host"] for each in records} == set(NODES)
    assert {(each["user"], each["program"]) for each in records} == {("root", str(cluster.train[1]))}
    assert [output.read_text() for output in cluster.root.glob("slurm-*.out")] == ["", ""]


def test_the_prolog_keeps_what_the_user_set(cluster):
    show = ["srun", "sh", "-c", "echo $LD_PRELOAD $GPUSHIM_LOG"]
    core = cluster.root / "opt/gpushim/lib/libgpushim.so"
    assert cluster.call("env", "GPUSHIM_LOG=/mine", *show, LD_PRELOAD="libm.so.6").stdout == f"libm.so.6:{core} /mine\n"
    assert cluster.call(*show, LD_PRELOAD=core).stdout == f"{core} {cluster.logs}\n"


@pytest.mark.parametrize(
    ("broken", "kind"),
    [
        ({**SOUND, "STAND_IN_FAIL": "cuStreamCreate=214"}, "hardware faults"),
        ({**SOUND, "STAND_IN_FAIL": "cuInit=999x1"}, "start-up faults"),
        ({"STAND_IN_GPUS": "90,90,90"}, "missing GPUs"),
    ],
)
def test_a_node_that_fails_in_every_step_of_one_job_is_found_and_cleared_after_repair(cluster, broken, kind):
    cluster.set_node("n3", **broken)
    job = cluster.batch(f"for step in $(seq 6); do {cluster.srun()}; done", "-N4", "--gres=gpu:4")
    result = run(cluster.gpushim, "report", cluster.logs, "--suspects")
    assert (result.status, result.stdout.splitlines()[-1]) == (1, "For sbatch and srun: --exclude=n3")
    assert f"n3 had {kind} in 6 of its 6 runs" in result.stdout
    assert f"in job {job} of root" in result.stdout
    cluster.set_node("n3", **SOUND)
    cluster.batch(f"for step in $(seq 10); do {cluster.srun()}; done", "-N4", "--gres=gpu:4")
    merged = report(cluster.logs)
    assert (merged["exclude"], [each["host"] for each in merged["recovered"]]) == ("", ["n3"])


def test_a_node_without_its_gpus_is_found(cluster):
    machine = fake_machine(cluster.root / "machine", gpus=0)
    machine["LD_PRELOAD"] = f"{machine['LD_PRELOAD']} {cluster.root}/opt/gpushim/lib/libgpushim.so"
    cluster.set_node("n2", STAND_IN_FAIL="cuInit=100", **machine)
    for _ in range(5):
        assert cluster.call("sh", "-c", cluster.srun("-N4", "--gres=gpu:1")).status == 1
    merged = report(cluster.logs)
    assert merged["findings"][-1]["summary"] == "n2 had missing GPUs in 5 of its 5 jobs"
    assert {(each["host"], each["rank"]) for each in merged["first_failures"]} == {("n2", 1)}


def test_a_task_that_is_shown_only_its_own_gpu_misses_none(cluster):
    cluster.set_node("n1", STAND_IN_GPUS="90")
    result = cluster.call("sh", "-c", cluster.srun("-wn1", "-n4", "--gpus-per-task=1"))
    assert (result.status, result.stderr, report(cluster.logs)["processes"]) == (0, "", 4)


@pytest.mark.parametrize("gpus", [0, 2])
def test_a_job_that_a_step_submits_is_judged_by_its_own_gpus(cluster, gpus):
    """n1 withholds every GPU, as a device cgroup does from a job without any."""
    machine = fake_machine(cluster.root / "machine", gpus=4, withheld=True)
    machine["LD_PRELOAD"] = f"{machine['LD_PRELOAD']} {cluster.root}/opt/gpushim/lib/libgpushim.so"
    cluster.set_node("n1", STAND_IN_FAIL="cuInit=100", **machine)
    inner = cluster.script("inner", f"#!/bin/sh\n{shlex.join(map(str, cluster.train))}\n{cluster.srun()}\n")
    submit = f"sbatch -wn1 --chdir={cluster.root} {f'--gres=gpu:{gpus}' if gpus else ''} {inner}"
    cluster.batch(f"srun {submit}", "-wn2", "--gres=gpu:4")
    findings = [each for each in read_logs(cluster.logs) if "code" in each]
    assert [(each["host"], each["details"].get("gpus_missing", 0)) for each in findings] == [("n1", gpus)] * 2


def test_a_missing_gpu_is_noticed_in_sallocs_shell(unstarted):
    cluster, inside = unstarted
    cluster.set_node("n1", STAND_IN_GPUS="90,90,90")
    step = f"{cluster.root}/on-node {SELFTEST}/faulty_program start {STAND_IN}"
    cluster.start(inside, f'LaunchParameters=use_interactive_step\nInteractiveStepOptions="--interactive {step}"\n')
    cluster.call("salloc", "--no-bell", "-wn1", "--gres=gpu:4")
    findings = [each for each in read_logs(cluster.logs) if "code" in each]
    assert [(each["code"], each["step"]) for each in findings] == [("missing-gpu", None)]


def test_a_requeued_job_tells_its_restarts(cluster):
    again = '[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }'
    path = cluster.script("job", f"#!/bin/sh\n{cluster.srun()}\n{again}\n")
    cluster.call("sbatch", "--requeue", f"--chdir={cluster.root}", path)
    wait_for(lambda: read_logs(cluster.logs))
    # Slurm holds it back for two minutes, in which the first run's credential expires.
    wait_for(lambda: not cluster.call("squeue", "-h").stdout, 600)
    assert {(each["job"], each["restart"]) for each in read_logs(cluster.logs)} == {("1", None), ("1", 1)}


def test_the_health_check_drains_the_broken_nodes_and_says_why(unstarted):
    cluster, inside = unstarted
    libraries = f"{computing_driver().parent}:{stand_in_nvml().parent}"

    def set_gpus(node, *states):
        machine = fake_machine(cluster.root / f"{node}-{len(states)}", gpus=len(states))
        cluster.set_node(node, LD_LIBRARY_PATH=libraries, GPUS=len(states), STAND_IN_NVML=",".join(states), **machine)

    def reasons():
        return dict(
            line.split(" ", 1) for line in cluster.call("sinfo", "-hN", "-tdrain", "-o%N %E").stdout.splitlines()
        )

    for node in NODES:
        set_gpus(node, *["ok"] * 4)
    check = cluster.script("check", cluster.recipe("Slurm: drain a broken node"))
    # slurmd passes on none of its variables, and this configuration is not where scontrol looks.
    wrapper = f"#!/bin/sh\nSLURM_CONF={cluster.root}/slurm.conf exec {cluster.root}/on-node {check}\n"
    health = cluster.script("health", wrapper)
    cluster.start(inside, f"HealthCheckProgram={health}\nHealthCheckInterval=5\n")
    set_gpus("n3", "ok", "ok", "ok", "health=999")
    set_gpus("n2", *["ok"] * 3)
    set_gpus("n4", "ok", "handle=15", "ok", "ok")
    wait_for(lambda: len(reasons()) >= 2)
    command = [cluster.on_node, cluster.gpushim, "doctor", "--node", "--expect-gpus", 4]
    answers = {node: run(*command, SLURMD_NODENAME=node) for node in NODES}
    assert [answers[node].status for node in NODES] == [0, 1, 2, 1]
    assert reasons() == {node: answers[node].stdout.strip() for node in ("n2", "n4")}
    assert [reasons()[node].partition(":")[0] for node in ("n2", "n4")] == ["missing-gpu", "hardware-fault"]
