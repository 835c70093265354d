"""Runs the reference pages' examples as they are written, and checks their sample output against the real one."""

import re
from collections import Counter

import pytest

from support import languages
from support.allocators import ROOM_FOR_TLS, allocator, host, linked_in
from support.device_code import LZ4, entry_header, fatbin, library_exporting, library_holding, wrapped
from support.libraries import library, on_python_path, record
from support.manual import check_console, check_sample, shell
from support.process import ROOT, SELFTEST, cli, python, run
from support.scanning import Scanned, wheel
from support.stand_in import PRELUDE, fake_machine
from support.toolchain import STEERING, script, write
from support.tools import build, program

PAGES = "allocators c failed-starts installing julia lua new-ptx python retry scan toolchain"
# How many blocks there are of each page and language. tests/bindings and tests/installs read these from the pages,
# except those that build gpushim or load its module, for which tests/installs and tests/slow have their own commands.
RUN_ELSEWHERE = {
    ("c", "c"): 1,
    ("c", "cmake"): 1,
    ("c", "sh"): 1,
    ("installing", "sh"): 4,
    ("julia", "julia"): 2,
    ("julia", "sh"): 1,
    ("lua", "lua"): 2,
    ("lua", "sh"): 2,
    ("python", "python"): 2,
}
RUN_HERE = {
    ("allocators", "sh"): 1,
    ("allocators", "text"): 2,
    ("failed-starts", "text"): 1,
    ("installing", "sh"): 1,
    ("julia", "text"): 1,
    ("lua", "text"): 1,
    ("new-ptx", "console"): 1,
    ("python", "text"): 1,
    ("scan", "console"): 1,
    ("scan", "python"): 1,
    ("scan", "sh"): 2,
    ("toolchain", "console"): 1,
}


def text_of(page):
    return (ROOT / "docs" / f"{page}.md").read_text()


def block(page, language, holding=""):
    [found] = [each for each in languages.examples(f"{page}.md", language) if holding in each]
    return found


def names_in(page, heading, column):
    """What stands in backticks in one column of the tables under a heading."""
    section = text_of(page).partition(f"# {heading}\n")[2].partition("\n#")[0]
    cells = [row.split("|")[column + 1] for row in section.splitlines() if row.startswith("| ")]
    names = re.findall(r"`([^`]+)`", " ".join(cells))
    assert names
    return names


def kernels(path, *archs):
    """A library with cubins for these GPUs, which needs CUDA 12."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = fatbin(*(("cubin", arch, 1 << 20) for arch in archs), flags=LZ4)
    runtime = library(path.parents[1] / "libcudart.so.12")
    built = library_exporting(path, {"links": [runtime]}, kernels=data)
    runtime.unlink()
    return built


@pytest.fixture(scope="module")
def mxnet(tmp_path_factory):
    """It links jemalloc, and frees a block from libc as it loads."""
    source = """#include <stdlib.h>
        #include <string.h>
        __attribute__((constructor)) void start(void) { free(strdup("a block")); }"""
    path = tmp_path_factory.mktemp("mxnet") / "libmxnet.so"
    return library(path, source, links=[allocator("jemalloc")], flags=["-O0", "-fno-builtin"])


def test_no_block_is_without_a_test():
    fences = [(page, kind) for page in PAGES.split() for kind in re.findall(r"^```(.*)", text_of(page), re.M)[::2]]
    assert Counter(fences) == Counter(RUN_HERE) + Counter(RUN_ELSEWHERE)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("scan") / "site-packages"
    kernels(site / "fastops/libops.so", 70, 80, 90)
    record(site, "fastops", "1.0", "fastops")
    return site


def test_scans_table(site):
    assert check_console(block("scan", "console"), site.parent).status == 1


def test_scan_takes_each_form_of_gpu(site):
    for gpu in names_in("scan", "GPUs and fleets", 1):
        assert Scanned(site, "--gpu", gpu).status == 0, gpu


def test_scans_json_has_the_listed_fields(site):
    found = Scanned(site, "--gpu=H100").json
    assert sorted(found) == sorted(names_in("scan", "JSON and Python", 0))
    inner = {*found["fleet"][0], *found["packages"][0], *found["files"][0], *found["needed_driver"]}
    assert inner == set(names_in("scan", "JSON and Python", 1))


def test_scan_of_a_cluster(site, tmp_path):
    rows = ["0: name, driver_version", "0: NVIDIA H100 PCIe, 550.54.15", "1: name, driver_version"]
    script(tmp_path / "bin/srun", "cat <<END\n" + "\n".join([*rows, "1: Tesla T4, 535.104.05", "END"]))
    result = shell(block("scan", "sh", "srun"), tmp_path, PYTHONPATH=on_python_path(site))
    check_sample("package … sm_90@550  sm_75@535 …\n…\nfastops 1.0 … native     native …", result.stdout)


@pytest.mark.parametrize(("archs", "status", "broken"), [((80, 90), 0, []), ((80,), 1, ["dist/k2.whl/k2/libk2.so"])])
def test_the_release_gate(archs, status, broken, tmp_path):
    built = library_holding(tmp_path / "libk2.so", fatbin(*(("cubin", arch, 1 << 20) for arch in archs), flags=LZ4))
    (tmp_path / "dist").mkdir()
    wheel(tmp_path / "dist/k2.whl", {"k2/libk2.so": built.read_bytes()})
    assert shell(block("scan", "sh", "--require"), tmp_path).status == status
    result = python(f"import gpushim\n{block('scan', 'python')}print(broken)", cwd=tmp_path)
    assert result.stdout == f"{broken}\n", result


@pytest.fixture
def plain_build(tmp_path):
    """Variables for a shell with nvcc, no build settings and no PyTorch."""
    program("nvcc")
    write(tmp_path / "site/torch/__init__.py", "")
    return {**dict.fromkeys(STEERING.split()), "PYTHONPATH": on_python_path(tmp_path / "site")}


def test_toolchains_settings(plain_build, tmp_path):
    assert check_console(block("toolchain", "console"), tmp_path, **plain_build).status == 1


def test_toolchains_json_has_the_listed_fields(plain_build):
    archs = [name for name in names_in("toolchain", "Checking a build's settings", 1) if re.search(r"8\.?6", name)]
    found = cli("toolchain", "--json", "--gpu=86", "--archs", *archs, **plain_build).json()
    assert (found["findings"], found["archs"]) == ([], ["sm_86", "compute_86"])
    assert set(found) == {"schema", "findings", *names_in("toolchain", "JSON", 0)}
    assert {*found["tools"][0], *found["settings"], found["trial"]} <= set(names_in("toolchain", "JSON", 1))


def test_the_allocator_warning_and_its_remedy(mxnet):
    warned = run(host(), "deep", mxnet, preload=True, **ROOM_FOR_TLS)
    check_sample(block("allocators", "text", "warning["), warned.stderr)
    healed = run(host(), "deep", mxnet, preload=True, GPUSHIM_HEAL="allocator", **ROOM_FOR_TLS)
    assert (warned.status < 0, healed.status, healed.codes) == (True, 0, ["allocator-healed"])


def test_choosing_an_allocator(mxnet, tmp_path):
    job = f"import ctypes, gpushim, os\nctypes.CDLL('{mxnet}', os.RTLD_DEEPBIND)\nprint(gpushim.report().allocator)"
    write(tmp_path / "train.py", job)
    result = shell(block("allocators", "sh"), tmp_path)
    assert (result.status, "'name': 'jemalloc'" in result.stdout, result.loud) == (0, True, []), result


def test_the_line_at_a_crash():
    store = linked_in("jemalloc", "hidden")
    result = python(f"import ctypes; ctypes.CDLL('{store}').user_free_copy()", preload=True, **ROOM_FOR_TLS)
    check_sample(block("allocators", "text", "this crash"), result.stderr)


def test_a_failed_start(tmp_path):
    variables = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_FAIL": "cuInit=2", "CUDA_VISIBLE_DEVICES": None}
    limited = ["sh", "-c", 'ulimit -v 4194304; exec "$0"', build("init_only", "init_only.c")]
    result = run(*limited, preload=True, **variables, **fake_machine(tmp_path))
    check_sample(block("failed-starts", "text"), result.stderr)


def test_each_cause_that_the_page_names_exists():
    causes = set(re.findall(r'^    \{"([a-z-]+)"', (ROOT / "csrc/explain/start/causes.cpp").read_text(), re.M))
    tables = [("The wrong libcuda", 0), ("No GPU is visible", 0), ("Other failures", 0), ("After the start", 1)]
    assert {name for table in tables for name in names_in("failed-starts", *table)} <= causes


def test_healing_ptx(tmp_path):
    ptx = b".version 9.2\n.target sm_80\n.address_size 64\n.entry store() { ret; }\n".ljust(80, b"\0")
    data = wrapped(entry_header("ptx", 80, size=len(ptx), packed=0, version=(9, 2), flags=0) + ptx)
    library_exporting(tmp_path / "_C.so", kernels=data)
    job = "start()\nsys.exit(cu.cuModuleLoadData(out(), ctypes.CDLL('./_C.so').kernels))"
    write(tmp_path / "serve.py", PRELUDE + job)
    variables = {"LD_LIBRARY_PATH": SELFTEST, "CUDA_CACHE_PATH": tmp_path / "cache"}
    assert check_console(block("new-ptx", "console"), tmp_path, **variables).status == 0
    assert shell("python serve.py", tmp_path, **variables).status == 222


def test_the_check_after_installing(tmp_path):
    script(tmp_path / "bin/pip", "true")
    result = shell(block("installing", "sh", "selftest"), tmp_path)
    assert (result.status, "4 of 4" in result.stdout) == (0, True), result


def test_an_uncaught_exception():
    message = "CUDA error: no kernel image is available for execution on the device"
    result = languages.python(f"import gpushim, trainer; trainer.train(); raise RuntimeError({message!r})")
    check_sample(block("python", "text"), result.stderr)


def test_luas_load_error(mxnet):
    result = languages.lua(f'require "gpushim"; require("ffi").load("{mxnet}")')
    check_sample(block("lua", "text"), re.sub(r"^\S*/luajit:", "luajit:", result.stderr))


@pytest.mark.full
def test_julias_load_error(mxnet):
    check_sample(block("julia", "text"), languages.julia(f'using GPUShim, Libdl; dlopen("{mxnet}")').stderr)
