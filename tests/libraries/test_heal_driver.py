"""GPUSHIM_HEAL=libraries for libcuda and the driver's other libraries."""

import shutil

import pytest

from support.healing import healing, job, opener, opening, released, repairs, returning, stub
from support.libraries import library
from support.process import COMMAND, SELFTEST, STAND_IN, cli, run
from support.stand_in import driver_copy, fake_machine
from support.tools import program

COMPILER = "libnvidia-ptxjitcompiler.so.1"


@pytest.fixture
def starter(tmp_path):
    """Its answer is cuInit's."""
    source = """#include <dlfcn.h>
        #include <stdlib.h>
        long answer(void) {
          void* driver = dlopen(getenv("NAME") ? getenv("NAME") : "libcuda.so.1", RTLD_NOW);
          return driver ? ((int (*)(unsigned))dlsym(driver, "cuInit"))(0) : -1;
        }"""
    return library(tmp_path / "libstarter.so", source)


def driver(folder, version, code):
    """Its answer is the branch of the compiler that it gets. Its cuInit leaves a mark."""
    released(folder / COMPILER, version, returning(answer=version.partition(".")[0]))
    source = f'#include <fcntl.h>\nint cuInit(void) {{ creat("{folder}/started", 0600); return {code}; }}\n'
    return released(folder / "libcuda.so.1", version, source + opening(COMPILER))


@pytest.mark.parametrize("name", ["libcuda.so.1", "libcuda.so"])
def test_a_stub_gives_way(name, starter, tmp_path):
    wrong = stub(tmp_path / "stubs", name)
    result = job(starter, starter, path=[wrong.parent, SELFTEST], NAME=name)
    assert (result.answers, result.files, repairs(result)) == ([0, 0], {STAND_IN}, [(STAND_IN, wrong)])
    assert "the CUDA toolkit's stub" in result.stderr
    assert any(record.get("event") == "cuda-used" for record in result.records)
    assert job(starter, path=[SELFTEST, wrong.parent]).findings == []


def test_an_empty_file_gives_way(starter, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    result = job(starter, path=[tmp_path, SELFTEST])
    assert (result.answers, repairs(result)) == ([0], [(STAND_IN, tmp_path / "libcuda.so.1")])


@pytest.mark.parametrize("code", [803, 804])
def test_a_stale_driver_gives_way_with_its_compiler(code, starter, tmp_path):
    stale, right = driver(tmp_path / "compat", "550.54.15", code), driver(tmp_path / "host", "580.65.06", 0)
    path = [stale.parent, right.parent]
    assert healing(job(starter, path=path, heal=None)) == [f"GPUSHIM_HEAL=libraries would load {right}"]
    result = job(starter, "libcuda.so.1", path=path)
    assert (result.answers, repairs(result)) == ([0, 580], [(right, stale)])
    assert {file.parent for file in result.files} == {right.parent}


@pytest.mark.parametrize(("first", "second"), [(0, 0), (100, 0), (999, 0), (803, 100), (803, 804)])
def test_the_loaders_driver_stays_unless_it_is_at_fault_and_the_other_works(first, second, starter, tmp_path):
    path = [
        driver(tmp_path / "compat", "590.44.01", first).parent,
        driver(tmp_path / "host", "580.65.06", second).parent,
    ]
    result = job(starter, "libcuda.so.1", path=path, GPUSHIM_RETRY=0)
    assert (result.answers, "library-healed" in result.codes, healing(result)) == ([first, 590], False, [])


def test_the_kernel_modules_own_driver_is_never_started_in_a_child(tmp_path):
    stale, right = driver(tmp_path / "compat", "550.54.15", 803), driver(tmp_path / "host", "580.65.06", 0)
    machine = fake_machine(tmp_path / "machine")
    assert job("libcuda.so.1", path=[right.parent, stale.parent], **machine).findings == []
    assert repairs(job("libcuda.so.1", path=[stale.parent, right.parent], **machine)) == [(right, stale)]
    assert not (right.parent / "started").exists()


@pytest.mark.parametrize(("version", "answer"), [("550.54.15", 0), ("590.44.01", 100)])
def test_a_driver_older_than_the_module_gives_way_whatever_its_code(version, answer, starter, tmp_path):
    path = [driver(tmp_path / "compat", version, 100).parent, driver(tmp_path / "host", "580.65.06", 0).parent]
    result = job(starter, path=path, GPUSHIM_RETRY=0, **fake_machine(tmp_path / "machine"))
    assert (result.answers, "library-healed" in result.codes) == ([answer], answer == 0)


def test_a_stale_link_beside_the_modules_own_driver(starter, tmp_path):
    right = driver(tmp_path / "lib", "580.65.06", 0).resolve()
    for name in ("libcuda.so.1", COMPILER):
        (tmp_path / "lib" / name).unlink()
    stale = driver(tmp_path / "lib", "550.54.15", 803)
    result = job(starter, "libcuda.so.1", path=[stale.parent], **fake_machine(tmp_path / "machine"))
    assert (result.answers, repairs(result)) == ([0, 580], [(right, stale)])


@pytest.mark.parametrize("libcuda", ["a stub", "stale"])
def test_nvml_does_not_follow_a_wrong_libcuda_that_the_program_chose(libcuda, tmp_path):
    nvml, machine = "libnvidia-ml.so.1", {}
    right = released(driver(tmp_path / "host", "580.65.06", 0).with_name(nvml), "580.65.06", returning(answer=580))
    if libcuda == "stale":
        wrong, machine = driver(tmp_path / "old", "550.54.15", 803), fake_machine(tmp_path / "machine")
        released(wrong.with_name(nvml), "550.54.15")
    else:
        wrong = stub(tmp_path / "stubs")
        library(wrong.with_name(nvml))
    result = job(wrong, nvml, path=[right.parent], **machine)
    assert result.answers[1] == 580, result


def test_a_driver_that_is_opened_by_path_gets_its_own_compiler(tmp_path):
    compat, host = driver(tmp_path / "compat", "590.44.01", 0), driver(tmp_path / "host", "580.65.06", 0)
    result = job(compat, path=[host.parent])
    assert (result.answers, result.loud[0]["help"]) == ([590], f"put {compat.parent} first in LD_LIBRARY_PATH")


def test_a_driver_that_any_user_can_write_is_not_even_tried(starter, tmp_path):
    stale, right = driver(tmp_path / "compat", "550.54.15", 803), driver(tmp_path / "host", "580.65.06", 0)
    right.parent.chmod(0o777)
    result = job(starter, path=[stale.parent, right.parent])
    assert (result.answers, healing(result)) == ([803], [f"not possible: any user can write {right.parent}"])
    assert not (right.parent / "started").exists()


def test_a_driver_that_is_opened_by_path_is_the_programs_choice(starter, tmp_path):
    stale = driver(tmp_path / "compat", "550.54.15", 803)
    result = job(starter, path=[SELFTEST], NAME=stale)
    assert (result.answers, result.files, healing(result)) == ([803], {stale.resolve()}, [])


def test_doctor_shows_what_it_would_do(tmp_path):
    path = f"{stub(tmp_path / 'stubs').parent}:{driver(tmp_path / 'host', '580.65.06', 0).parent}"
    plain = cli("doctor", LD_LIBRARY_PATH=path).stdout
    assert (f"would load {tmp_path}/host/libcuda.so.1" in plain, f"take {tmp_path}/stubs out" in plain) == (True, True)
    healed = cli("doctor", LD_LIBRARY_PATH=f"{tmp_path}/stubs:{SELFTEST}", GPUSHIM_HEAL="libraries").stdout
    assert ("warning[library-healed]" in healed, "stub-driver" in healed) == (True, False)


@pytest.mark.full
def test_a_driver_that_a_container_mounts_off_the_path(starter, tmp_path):
    mount = driver_copy(tmp_path / "local/nvidia/lib64", "580.65.06")
    shutil.copy(library(tmp_path / "libnvidia-ml.so.1"), mount)
    inside = [program("bwrap"), "--dev-bind", "/", "/", "--bind", tmp_path / "local", "/usr/local", opener()]
    assert job(starter, command=inside, heal=None).answers == [-1]
    assert "would load /usr/local/nvidia/lib64/libcuda.so.1" in run(*inside[:-1], *COMMAND, "doctor", "--json").stdout
    result = job("libnvidia-ml.so.1", starter, command=inside)
    assert (result.status, result.answers, len(repairs(result))) == (0, [0, 0], 1)
    assert result.loud[0]["help"] == "add /usr/local/nvidia/lib64 to LD_LIBRARY_PATH"
