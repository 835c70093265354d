"""Which GPU NVML's answers are laid to. What they mean is in test_doctor_node.py."""

import json

from support.process import run
from support.stand_in import fake_machine, stand_in_nvml, stand_in_uuid
from support.tools import with_internals

LOST = ["it has fallen off the bus, or is otherwise lost"]


def health(nvml, *uuid, **variables):
    asker = with_internals("ask_health")
    result = run(asker, *uuid, LD_LIBRARY_PATH=stand_in_nvml().parent, STAND_IN_NVML=nvml, **variables)
    assert (result.status, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_gpu_is_not_blamed_for_its_lost_neighbour():
    second = stand_in_uuid(1)
    assert health("handle=15,ok", second) == [[second, True, []]]
    assert health("handle=15,recovery=1", second) == [[second, True, ["it needs a reset"]]]


def test_a_lost_gpu_is_known_by_what_the_kernel_module_remembers(tmp_path):
    facts = "proc/driver/nvidia/gpus/0000:01:00.0/information"
    machine = fake_machine(tmp_path, gpus=2, files={facts: f"GPU UUID: {stand_in_uuid(1)}\nDevice Minor: 1\n"})
    assert health("ok,handle=15", stand_in_uuid(1), **machine) == [[stand_in_uuid(1), True, LOST]]
    (tmp_path / facts).write_text("GPU UUID: GPU-????\nDevice Minor: 1\n")
    assert health("ok,handle=15", **machine) == [[stand_in_uuid(0), True, []], ["0000:01:00.0", True, LOST]]
    assert health("ok,handle=15", stand_in_uuid(1), **machine) == [[stand_in_uuid(1), False, []]]


def test_a_mig_instance_has_its_gpus_health():
    instance = stand_in_uuid(1)
    assert health("mig recovery=1", instance) == [[instance, True, ["it needs a reset"]]]
    assert health("recovery=1", instance) == [[instance, False, []]]


def test_without_nvml_nothing_is_known():
    assert (health("absent"), health("absent", "GPU-a0")) == ([], [])
