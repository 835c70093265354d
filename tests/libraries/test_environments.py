"""Faults of a Python environment: wheels that share a path, libraries that a package will not get, and PyTorch's build.

The names end in releases that do not exist, so that a CUDA on this machine cannot supply them.
"""

import shutil

import pytest

from support.libraries import calling, defining, extension, library, on_python_path, record, torch_wheel
from support.process import SELFTEST, cli, python

NCCL = "nvidia/nccl/lib/libnccl.so.2"
REINSTALL_CU13 = "run `pip install --force-reinstall --no-deps nvidia-nccl-cu13==2.32.3`"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site-packages"


def doctor(site, *, gpu=True, path=(), notes=False):
    """The findings of the libraries check."""
    library_path = ":".join(map(str, [*[SELFTEST] * gpu, *path]))
    variables = {"PYTHONPATH": on_python_path(site), "LD_LIBRARY_PATH": library_path, "CUDA_HOME": "/absent"}
    answer = cli("doctor", "--json", PATH="/absent", CUDA_VISIBLE_DEVICES=None if gpu else "", **variables).json()
    [check] = [check for check in answer["checks"] if check["name"] == "libraries"]
    assert check["status"] != "skipped", check
    return [
        each for each in answer["findings"] if each["code"] in check["codes"] and (notes or each["severity"] != "note")
    ]


def refusal(site, target):
    result = cli("load", "--json", target, PYTHONPATH=on_python_path(site))
    [finding] = [each for each in result.json()["findings"] if each["severity"] != "note"]
    assert result.status == 1
    return finding


def nccl_wheel(site, cuda, version, *functions, **options):
    path = library(site / NCCL, defining(*functions))
    record(site, f"nvidia_nccl_{cuda}", version, "nvidia/nccl", **options)
    return path


def nccl_user(site, function, requires=()):
    user = library(site / "app/libapp.so", calling(function), links=[site / NCCL], run_path=(site / NCCL).parent)
    record(site, "app", "1.0", "app", requires=requires)
    return user


@pytest.mark.parametrize("older_function", ["ncclCommPause_", "nccl" + "Long" * 2000], ids=["one size", "two sizes"])
def test_an_older_wheel_overwrites_a_newer(site, older_function):
    newer = nccl_wheel(site, "cu13", "2.32.3", "ncclCommResume").read_bytes()
    user = nccl_user(site, "ncclCommResume")
    older = nccl_wheel(site, "cu12", "2.27.3", older_function).read_bytes()
    assert (len(older) == len(newer)) == (len(older_function) == len("ncclCommResume"))
    for finding in (refusal(site, user), *(warnings := doctor(site))):
        details = finding["details"]
        assert (finding["code"], finding["help"]) == ("mixed-libraries", REINSTALL_CU13)
        assert (details["overwritten_by"], details["winner"]) == ("nvidia_nccl_cu12 2.27.3", str(site / NCCL))
    assert [each["severity"] for each in warnings] == ["warning"]

    (site / NCCL).write_bytes(newer)  # as that command does
    assert cli("load", user).status == 0
    [note] = doctor(site, notes=True)
    assert (note["severity"], note["details"]["overwritten_by"]) == ("note", "nvidia_nccl_cu13 2.32.3")


@pytest.mark.parametrize("size", [0, 55, 56, 63, 64, 5 << 20])
def test_files_of_one_size_are_told_apart_by_their_hashes(site, size):
    (site / NCCL).parent.mkdir(parents=True)
    for name, version, content in [("cu13", "2.32.3", b"n" * max(size, 1)), ("cu12", "2.27.3", b"o" * size)]:
        (site / NCCL).write_bytes(content)
        record(site, f"nvidia_nccl_{name}", version, "nvidia/nccl", installer="uv")
    [finding] = doctor(site)
    assert finding["help"] == "run `uv pip install --reinstall --no-deps nvidia-nccl-cu13==2.32.3`"
    (site / NCCL).write_bytes(b"x" * max(size, 1))
    assert doctor(site, notes=True) == []


def test_a_failed_import_of_torch_and_the_overwrite_are_one_finding(site):
    nccl = nccl_wheel(site, "cu13", "2.32.3", "ncclCommResume")
    torch_wheel(site, source=calling("ncclCommResume"), links=[nccl], run_path=nccl.parent)
    assert doctor(site, notes=True) == []
    nccl_wheel(site, "cu12", "2.27.3", "ncclSend")
    assert [(each["severity"], each["help"]) for each in doctor(site)] == [("error", REINSTALL_CU13)]


@pytest.mark.parametrize("why", ["the newer is there", "the older is required"])
def test_a_shared_path_is_not_blamed_without_a_sign_that_the_lost_file_would_serve(site, why):
    wheels = [("cu12", "2.27.3", "ncclSend"), ("cu13", "2.32.3", "ncclRecv")]
    for wheel in wheels if why == "the newer is there" else reversed(wheels):
        nccl_wheel(site, *wheel)
    requires = ["nvidia-nccl-cu12==2.27.3; platform_system == 'Linux'"] * (why == "the older is required")
    finding = refusal(site, nccl_user(site, "ncclOfTheFuture", requires))
    assert finding["help"] == "install the NCCL release that libapp.so was built for"
    assert finding["details"]["winner_release"] == ("2.32.3" if why == "the newer is there" else "2.27.3")
    assert doctor(site) == []


def test_the_wheel_for_another_cuda_overwrites_the_required_one(site, tmp_path):
    nccl_wheel(site, "cu12", "2.27.3", "ncclSend")
    user = nccl_user(site, "ncclSend", ["nvidia-nccl-cu12 (>=2.20)"])
    library(site / NCCL, defining("ncclSend"), links=[library(tmp_path / "libcudart.so.77")])
    record(site, "nvidia_nccl_cu77", "2.32.3", "nvidia/nccl")
    finding = refusal(site, user)
    assert (finding["code"], finding["details"]["package"]) == ("missing-library", "nvidia_nccl_cu77 2.32.3")
    assert finding["help"].endswith(" nvidia-nccl-cu12==2.27.3`")


def test_two_wheels_of_one_version_own_an_extension(site, tmp_path):
    def install(major, runtime):
        extension(site / "mover", "_mover", links=[runtime], run_path="$ORIGIN/../nvidia/cuda_runtime/lib")
        record(site, f"mover_cu{major}", "1.2.0", "mover")

    install(18, library(site / "nvidia/cuda_runtime/lib/libcudart.so.18"))
    assert cli("load", "mover._mover", PYTHONPATH=on_python_path(site)).status == 0
    install(19, library(tmp_path / "build/libcudart.so.19"))
    finding = refusal(site, "mover._mover")
    assert finding["details"]["overwritten_by"] == "mover_cu19 1.2.0"
    assert finding["help"] == "run `pip install --force-reinstall --no-deps mover-cu18==1.2.0`"


def test_a_package_opens_another_release_by_name_through_ctypes(site):
    other = library(site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.19")
    extension(site / "arrays", "_nvrtc", 'const char* wanted = "libnvrtc.so.18.2";')
    record(site, "arrays_cuda18x", "1.0", "arrays")
    job = "import ctypes, gpushim, arrays._nvrtc; ctypes.CDLL('libnvrtc.so.18.2')"
    printed = python(job, PYTHONPATH=on_python_path(site)).stderr
    assert str(other) in printed
    assert "install libnvrtc.so.18.2, or a build of the package arrays-cuda18x" in printed


@pytest.mark.parametrize("versioned", [False, True])
def test_an_overwritten_library_of_no_cuda_family(site, tmp_path, versioned):
    def install(name, version, function):
        (tmp_path / "versions").write_text(f"V_{version} {{ {function}; }};")
        flags = [f"-Wl,--version-script={tmp_path / 'versions'}"] * versioned
        path = library(site / "shmem/libshmem.so.3", defining(function), flags=flags)
        record(site, name, version, "shmem")
        return path

    shmem = install("shmem_b", "3.10", "put_signal")
    user = library(site / "app/libapp.so", calling("put_signal"), links=[shmem], run_path=shmem.parent)
    install("shmem_a", "3.9", "put")
    finding = refusal(site, user)
    assert (finding["code"], finding["details"]["overwritten"]) == ("missing-symbol", "shmem_b 3.10")
    assert doctor(site, notes=True) == []  # they are not for GPUs


def test_uninstalling_one_wheel_deletes_the_file_of_the_other(site):
    nccl = library(site / "nvidia/nccl/lib/libnccl.so.77", defining("ncclSend"))
    record(site, "nvidia_nccl_cu13", "2.32.3", "nvidia/nccl")
    user = library(site / "app/libapp.so", calling("ncclSend"), links=[nccl], run_path=nccl.parent)
    assert doctor(site, notes=True) == []
    nccl.unlink()
    [warning] = doctor(site)
    for finding in (refusal(site, user), warning):
        assert (finding["code"], finding["help"]) == ("missing-library", REINSTALL_CU13)


@pytest.mark.parametrize("last", ["runtime", "runtime_gpu"])
def test_a_cpu_build_overwrites_the_gpu_build(site, last):
    for name in sorted(["runtime", "runtime_gpu"], key=last.__eq__):
        library(site / "runtime/libstate.so", defining(name))
        record(site, name, "1.23.0", "runtime")
    repair = "run `pip uninstall -y runtime && pip install --force-reinstall --no-deps runtime-gpu==1.23.0`"
    assert [each["help"] for each in doctor(site)] == [repair] * (last == "runtime")
    assert doctor(site, gpu=False) == []


def torch_build(site, version, **facts):
    library(site / "torch/lib/libtorch_cpu.so")
    (site / "torch/__init__.py").write_text("raise AssertionError('imported')")
    lines = [f"{name}: Optional[str] = {facts.get(name)!r}\n" for name in ("cuda", "hip", "xpu")]
    (site / "torch/version.py").write_text(f"__version__ = {version!r}\n{''.join(lines)}")
    record(site, "torch", version, "torch")


@pytest.mark.parametrize(
    ("driver", "gpus", "index"),
    [(13000, "90", "cu130"), (13000, "90,70", "cu126"), (12080, "120", "cu128"), (11080, "80", "cu118")],
)
def test_a_cpu_only_torch_on_a_machine_with_a_gpu(site, driver, gpus, index):
    torch_build(site, "2.9.0+cpu")
    record(site, "torchvision", "0.24.0+cpu", "torchvision")
    variables = {"LD_LIBRARY_PATH": SELFTEST, "STAND_IN_VERSION": driver, "STAND_IN_GPUS": gpus, "PATH": "/absent"}
    result = cli("doctor", "--json", PYTHONPATH=on_python_path(site), **variables)
    [finding] = [each for each in result.json()["findings"] if each["code"] == "cpu-only-build"]
    assert (result.status, finding["severity"], finding["details"]["package"]) == (0, "warning", "torch 2.9.0+cpu")
    assert finding["help"].endswith(f" torch torchvision --index-url https://download.pytorch.org/whl/{index}`")


@pytest.mark.parametrize("why", ["no GPU", "cuda", "hip", "xpu", "JAX has the GPU"])
def test_a_torch_that_suits_the_machine(site, why):
    torch_build(site, "2.9.0", **{why: "13.0"})
    if why == "JAX has the GPU":
        record(site, "jax_cuda13_plugin", "0.8.0", "jax_cuda13_plugin")
    assert doctor(site, gpu=why != "no GPU") == []


@pytest.fixture
def cublas(tmp_path):
    """Outside the environment, and on no path."""
    return library(tmp_path / "elsewhere/libcublas.so.77")


def into_wheel(site, file):
    (site / "nvidia/cublas/lib").mkdir(parents=True, exist_ok=True)
    shutil.copy(file, site / "nvidia/cublas/lib")
    return site / "nvidia/cublas/lib"


def test_a_package_needs_a_library_that_is_nowhere(site, cublas):
    engine = library(site / "engine/libengine.so", links=[cublas])
    (site / "engine/__init__.py").write_text("import ctypes, torch; ctypes.CDLL('libengine.so')")
    record(site, "engine", "1.0", "engine", requires=["numpy", "nvidia-cublas-cu77>=1"])
    [finding] = doctor(site)
    details = finding["details"]
    assert (finding["code"], finding["severity"]) == ("missing-library", "warning")
    assert (details["file"], details["package"], details["needs"]) == (str(engine), "engine 1.0", [cublas.name])
    assert finding["help"] == "install nvidia-cublas-cu77, which engine 1.0 requires"
    assert doctor(site, path=[cublas.parent], notes=True) == []


def test_a_package_needs_a_library_that_is_in_a_wheel_off_its_path(site, cublas):
    library(site / "engine/libengine.so", links=[cublas])
    folder = into_wheel(site, cublas)
    [finding] = doctor(site)
    assert finding["help"] == f"add {folder} to LD_LIBRARY_PATH"
    assert doctor(site, path=[folder], notes=True) == []


@pytest.mark.parametrize("how", ["run path", "its loader's run path", "ctypes", "torch", "a helper", "torch first"])
def test_a_package_that_reaches_nvidias_wheels(site, cublas, how):
    folder = into_wheel(site, cublas)
    engine = library(site / "engine/libengine.so", links=[cublas], run_path=folder if how == "run path" else None)
    if how == "its loader's run path":
        library(site / "engine/_module.so", links=[engine], flags=[f"-Wl,--disable-new-dtags,-rpath,$ORIGIN:{folder}"])
    if how == "torch first":
        torch_wheel(site, links=[cublas], run_path=folder)
    source = {"ctypes": f"import ctypes; ctypes.CDLL('{folder / cublas.name}')", "torch": "import torch"}
    (site / "engine/_start.py").write_text(source.get(how, ""))
    record(site, "engine", "1.0", "engine", requires=["cuda-pathfinder"] * (how == "a helper"))
    assert doctor(site) == []


def test_a_copy_of_a_package_that_python_never_imports(site, tmp_path, cublas):
    later = tmp_path / "system/site-packages"
    for folder, links in [(site, []), (later, [cublas])]:
        library(folder / "engine/libengine.so", links=links)
        record(folder, "engine", "1.0", "engine")
    assert doctor(f"{site}:{later}", notes=True) == []
    assert [each["code"] for each in doctor(f"{later}:{site}")] == ["missing-library"]


def test_one_library_for_each_cuda_release(site, tmp_path):
    releases = {major: library(tmp_path / f"{major}/libcudart.so.{major}") for major in (76, 77, 78)}
    for major, runtime in releases.items():
        library(site / f"bits/libbits_cuda{major}0.so", f"char code[{major * 1000}] = {{1}};", links=[runtime])
    assert doctor(site, path=[releases[77].parent], notes=True) == []
    assert [each["code"] for each in doctor(site)] == ["missing-library"]
    assert doctor(site, gpu=False) == []


@pytest.mark.parametrize("kind", ["a second provider", "an accessory", "a deep plug-in"])
def test_a_side_library_may_lack_what_it_needs(site, tmp_path, cublas, kind):
    side = "engine/a/b/c/libside.so" if kind == "a deep plug-in" else "engine/libside.so"
    library(site / side, links=[library(tmp_path / "libcufft.so.77")])
    if kind != "a deep plug-in":
        library(site / "engine/libmain.so", "char code[500000] = {1};", links=[cublas] * (kind == "a second provider"))
    assert doctor(site, path=[cublas.parent], notes=True) == []


def cudnn_front(path, parts=("ops_infer", "cnn_infer", "adv_train"), **options):
    """It opens its first part when it is loaded, and aborts as cuDNN 8 does."""
    names = ", ".join(f'"libcudnn_{part}.so.77"' for part in parts)
    source = f"""
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        const char* parts[] = {{{names}}};
        void* volatile part;
        __attribute__((constructor)) static void start(void) {{
          if ((part = dlopen(parts[0], RTLD_LAZY))) return;
          fprintf(stderr, "Could not load library %s. Error: %s\\n", parts[0], dlerror());
          abort();
        }}
    """
    return library(path, source, **options)


def cudnn_parts(folder, parts=("ops_infer", "cnn_infer")):
    for part in parts:
        library(folder / f"libcudnn_{part}.so.77")
    return folder


def test_a_bundled_cudnn_does_not_find_its_parts(site):
    front = cudnn_front(site / "engine.libs/libcudnn-463fd6d5.so.77.9.7")
    [finding] = doctor(site)
    assert finding["details"]["needs"] == ["libcudnn_cnn_infer.so.77", "libcudnn_ops_infer.so.77"]
    assert finding["help"].startswith("install the whole of cuDNN 77")
    assert doctor(site, gpu=False) == []

    folder = cudnn_parts(site / "nvidia/cudnn/lib")
    (site / "torch").mkdir()
    [warning] = doctor(site, gpu=False)
    for finding in (warning, refusal(site, front)):
        assert (finding["code"], finding["details"]["file"]) == ("missing-library", str(front))
        assert finding["help"] == f"add {folder} to LD_LIBRARY_PATH"
    assert doctor(site, path=[folder], notes=True) == []
    assert cli("load", front, LD_LIBRARY_PATH=folder).status == 0


@pytest.mark.parametrize("loads", ["libcudnn_*", "*.dll"])
def test_a_package_that_loads_cudnns_parts_itself(site, loads):
    cudnn_front(site / "engine.libs/libcudnn-463fd6d5.so.77.9.7")
    folder = cudnn_parts(site / "nvidia/cudnn/lib")
    (site / "engine").mkdir()
    (site / "engine/__init__.py").write_text(f"for each in Path(LIBRARIES).glob('{loads}'): ctypes.CDLL(each)")
    assert [each["help"] for each in doctor(site)] == [f"add {folder} to LD_LIBRARY_PATH"] * (loads == "*.dll")


def test_a_part_that_was_deleted_from_cudnns_wheel(site):
    folder = cudnn_parts(site / "nvidia/cudnn/lib", ["ops_infer", "cnn_infer", "adv_train"])
    cudnn_front(folder / "libcudnn.so.77", run_path="$ORIGIN")
    record(site, "nvidia_cudnn_cu12", "77.1.0", "nvidia/cudnn")
    assert doctor(site, notes=True) == []
    (folder / "libcudnn_cnn_infer.so.77").unlink()
    [finding] = doctor(site)
    assert finding["help"] == "run `pip install --force-reinstall --no-deps nvidia-cudnn-cu12==77.1.0`"


def test_a_cudnn_on_the_library_path_that_was_copied_in_part(site, tmp_path):
    parts = ["graph", "ops", "engines_runtime_compiled"]
    folder = cudnn_front(tmp_path / "lib/libcudnn.so.77", parts).parent
    cudnn_parts(folder, ["graph"])
    assert [each["code"] for each in doctor(site, path=[folder])] == ["missing-library"]
    cudnn_parts(folder, ["engines_runtime_compiled"])  # which makes it NVIDIA's JIT edition
    assert doctor(site, path=[folder], notes=True) == []


@pytest.mark.parametrize("is_found", [False, True])
def test_cudnn_9_names_a_part_that_it_could_not_load(site, is_found):
    folder = cudnn_parts(site / "nvidia/cudnn/lib", ["ops"])
    tried = ", ".join(f"libcudnn_ops.so{ending}" for ending in (".77.1.0", ".77.1", ".77", ""))
    words = f"Unable to load any of {{{tried}}}\\nInvalid handle. Cannot load symbol cudnnCreateTensorDescriptor\\n"
    source = "#include <stdio.h>\n#include <stdlib.h>\n"
    source += f'__attribute__((constructor)) static void start(void) {{ fputs("{words}", stderr); abort(); }}'
    front = library(site / "engine.libs/libcudnn-74a4c495.so.77.1.0", source, run_path=folder if is_found else None)
    finding = refusal(site, front)
    expected = ("load-failed", None) if is_found else ("missing-library", f"{folder}/libcudnn_ops.so.77")
    assert (finding["code"], finding["details"].get("where")) == expected


@pytest.mark.parametrize("name", ["muffin", "cupcake", "librarian"])
def test_a_package_is_excused_by_what_it_holds_and_never_by_its_name(site, cublas, name):
    into_wheel(site, cublas)
    library(site / name / "lib/libbare.so", links=[cublas])
    assert doctor(site) == []
    library(site / name / "lib/_ops.so", defining("PyInit__ops"), links=[cublas])
    record(site, name, "1.0", name)
    assert [each["code"] for each in doctor(site)] == ["missing-library"]


def test_a_search_that_runs_out_of_time_says_so(site, tmp_path):
    part = library(site / "vendor/parts/lib/libpart.so.1")
    app = library(site / "app/libapp.so", links=[part])
    (site / "slow").mkdir()
    slow_listing = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        #include <time.h>
        static long delay;
        void* opendir(const char* path) {
          if (strstr(path, "site-packages/slow")) delay += 3;
          return ((void* (*)(const char*))dlsym(RTLD_NEXT, "opendir"))(path);
        }
        int clock_gettime(clockid_t clock, struct timespec* time) {
          int result = ((int (*)(clockid_t, struct timespec*))dlsym(RTLD_NEXT, "clock_gettime"))(clock, time);
          time->tv_sec += delay;
          return result;
        }
    """
    slow = {"LD_PRELOAD": library(tmp_path / "libslow.so", slow_listing), "PYTHONPATH": on_python_path(site)}
    assert "ran out of time" not in str(refusal(site, app))
    result = cli("load", app, **slow)
    assert (result.status, "the search of the Python packages ran out of time" in result.stdout) == (1, True)
    result = cli("doctor", PATH="/absent", **slow)
    assert (result.status, "the search of the Python packages ran out of time" in result.stdout) == (2, True)
