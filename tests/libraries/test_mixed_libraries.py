"""One rule, met in a live process, in a failed load and in `doctor`."""

import platform
import shutil

import pytest

from support.libraries import (
    calling,
    cudnn_install,
    cudnn_wheel,
    cusparse_wheel,
    defining,
    library,
    on_python_path,
    real_nvjitlink,
    record,
    torch_wheel,
)
from support.process import cli, python

USE = """
    import ctypes, json, os, sys, gpushim
    open_lazily = ctypes.CDLL(None).dlopen
    for path in sys.argv[1:]:
        assert open_lazily(os.fsencode(path), os.RTLD_LAZY)
        if "libcudnn.so" in path:
            ctypes.CDLL(path).cudnnCreate()
    gpushim.report()
    print(json.dumps([each.as_dict() for each in gpushim.report().findings if each.code != "no-driver"]))
"""


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site-packages"


def live(*files, **variables):
    result = python(USE, *files, **variables)
    assert result.status == 0, result
    return result.json()


def doctors(site, **variables):
    answer = cli("doctor", "--json", PYTHONPATH=on_python_path(site), **variables).json()
    [check] = [check for check in answer["checks"] if check["name"] == "libraries"]
    assert check["status"] != "skipped", check
    return [finding for finding in answer["findings"] if finding["code"] in check["codes"]]


@pytest.mark.full
def test_a_system_cuda_gives_cusparse_an_older_nvjitlink(site):
    cusparse, older = cusparse_wheel(site), real_nvjitlink("12.1")
    path = f"/absent:{older.parent}/"
    refused = cli("load", "--json", cusparse, LD_LIBRARY_PATH=path).json()["findings"]
    found = [*live(cusparse, LD_LIBRARY_PATH=path), *refused, *doctors(site, LD_LIBRARY_PATH=path)]
    assert [(each["code"], each["severity"]) for each in found] == [
        ("mixed-libraries", severity) for severity in ("warning", "error", "error")
    ]
    for finding in found:
        details = finding["details"]
        assert (details["file"], details["symbol"]) == (str(cusparse), "__nvJitLinkCreate_12_4")
        assert (details["winner"], details["winner_release"]) == (str(older), "12.1.105")
        assert details["loser"] == f"{site}/nvidia/nvjitlink/lib/libnvJitLink.so.12"
        assert details["loser_release"] == "12.4.127"
        assert finding["help"] == f"remove {older.parent}/ from LD_LIBRARY_PATH"
    assert live(cusparse) == doctors(site) == []


@pytest.mark.full
def test_a_newer_nvjitlink_on_the_path_is_harmless(site):
    older, newer = real_nvjitlink("12.1"), real_nvjitlink("12.4")
    source = calling("__nvJitLinkCreate_12_1")
    cusparse = library(site / "nvidia/cusparse/lib/libcusparse.so.12", source, links=[older], run_path=older.parent)
    assert live(cusparse, LD_LIBRARY_PATH=newer.parent) == doctors(site, LD_LIBRARY_PATH=newer.parent) == []


@pytest.mark.full
@pytest.mark.parametrize("preloads_its_own", [False, True])
def test_doctor_believes_torchs_real_import(site, preloads_its_own):
    cusparse = cusparse_wheel(site)
    start_up = f"ctypes.CDLL('{site}/nvidia/nvjitlink/lib/libnvJitLink.so.12')" * preloads_its_own
    torch_wheel(site, start_up, links=[cusparse], run_path=cusparse.parent)
    found = doctors(site, LD_LIBRARY_PATH=real_nvjitlink("12.1").parent)
    assert [each["code"] for each in found] == ([] if preloads_its_own else ["mixed-libraries"])


@pytest.mark.parametrize("release", ["9.0.0", None])
def test_cudnn_finds_its_parts_in_another_install(site, tmp_path, release):
    own, other = cudnn_wheel(site), cudnn_install(tmp_path / "cuda/lib64", release)
    [first] = live(own / "libcudnn.so.9", LD_LIBRARY_PATH=other)
    [second] = doctors(site, LD_LIBRARY_PATH=other)
    for finding in (first, second):
        details = finding["details"]
        assert (details["winner"], details.get("winner_release")) == (f"{other}/libcudnn_graph.so.9", release)
        assert (details["loser"], details["loser_release"]) == (f"{own}/libcudnn_graph.so.9", "9.1.0")
        assert details["path_entry"] == str(other)
        assert not {"won", "lost"} & details.keys()
        assert ("likely" in finding["summary"]) == (release is None)


def test_a_part_that_only_the_other_install_has(site, tmp_path):
    own, other = cudnn_wheel(site), cudnn_install(tmp_path / "lib", "9.23.0", parts=["engines_extra"])
    path = f"{own}:{other}"
    for [finding] in (live(own / "libcudnn.so.9", LD_LIBRARY_PATH=path), doctors(site, LD_LIBRARY_PATH=path)):
        assert finding["details"]["winner"] == f"{other}/libcudnn_engines_extra.so.9"


@pytest.mark.parametrize("kind", ["same release", "later release", "same files", "other major"])
def test_a_second_cudnn_that_does_not_conflict(site, tmp_path, kind):
    own, other = cudnn_wheel(site), tmp_path / "lib"
    if kind.endswith("release"):
        cudnn_install(other, "9.1.0" if kind == "same release" else "9.10.2")
    elif kind == "same files":
        shutil.copytree(own, other)
    else:
        library(other / "libcudnn_ops_infer.so.8")
        library(other / "libcudnn.so.8", defining("cudnnCreate"))
    files = [own / "libcudnn.so.9", *other.glob("*.so.8")]
    assert live(*files, LD_LIBRARY_PATH=other) == doctors(site, LD_LIBRARY_PATH=other) == []


def test_one_whole_cudnn_in_place_of_another_is_silent(site, tmp_path):
    own, other = cudnn_wheel(site), cudnn_install(tmp_path / "lib", "9.5.1")
    app = library(tmp_path / "libapp.so", links=[own / "libcudnn.so.9"], run_path=own)
    assert live(app, other / "libcudnn.so.9", LD_LIBRARY_PATH=other) == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="a bundled cuDNN's release is read from x86-64 code")
@pytest.mark.parametrize("optimisation", ["-O0", "-O2 -fcf-protection"])
@pytest.mark.parametrize("release", ["8.0.3", "8.9.7"])
def test_a_whole_older_cudnn_shadows_the_one_that_torch_bundles(site, tmp_path, release, optimisation):
    source = "long cudnnGetVersion(void) { return 8302; }"
    own = library(site / "torch/lib/libcudnn.so.8", source, flags=optimisation.split())
    torch_wheel(site, links=[own], run_path="$ORIGIN")
    other = tmp_path / "apps/libcudnn.so.8"
    other.symlink_to(library(other.with_name(f"libcudnn.so.{release}"), soname=own.name))
    loaded = cli("load", "--json", own.with_name("libtorch_cuda.so"), LD_LIBRARY_PATH=other.parent)
    assert loaded.status == 0
    for found in (loaded.json()["findings"], doctors(site, LD_LIBRARY_PATH=other.parent)):
        assert [each["severity"] for each in found] == ["warning"] * (release == "8.0.3")
        for details in (each["details"] for each in found):
            assert (details["winner"], details["winner_release"]) == (str(other), "8.0.3")
            assert (details["loser"], details["loser_release"]) == (str(own), "8.3.2")
            assert details["path_entry"] == str(other.parent)


def test_cublas_gets_another_releases_lt(site, tmp_path):
    own = library(site / "nvidia/cublas/lib/libcublasLt.so.12")
    cublas = library(own.with_name("libcublas.so.12"), links=[own], run_path="$ORIGIN")
    record(site, "nvidia_cublas_cu12", "12.8.4.1", "nvidia/cublas")
    other = library(tmp_path / "cuda/libcublasLt.so.12.1.3.1", defining("older"), soname=own.name)
    [finding] = live(cublas, LD_PRELOAD=other)
    details = finding["details"]
    assert (details["winner"], details["winner_release"], details["family"]) == (str(other), "12.1.3", "cuBLAS")
    assert finding["help"] == f"remove {other} from LD_PRELOAD"
    assert live(cublas) == []


@pytest.mark.parametrize("complete", [False, True])
def test_a_sites_own_nccl_is_a_conflict_only_if_it_lacks_a_function(site, tmp_path, complete):
    own = library(site / "nvidia/nccl/lib/libnccl.so.2", defining("ncclCommRegister"))
    user = library(site / "app/libapp.so", calling("ncclCommRegister"), links=[own], run_path=own.parent)
    theirs = library(tmp_path / "lib/libnccl.so.2", defining("ncclSend", *["ncclCommRegister"] * complete))
    found = live(user, LD_LIBRARY_PATH=theirs.parent)
    assert [each["details"]["loser"] for each in found] == ([] if complete else [str(own)])


def test_several_cuda_runtimes_are_normal(tmp_path):
    assert live(*(library(tmp_path / f"{major}/libcudart.so.{major}") for major in (11, 12, 13))) == []
