"""A library is judged by what is mapped, whatever has become of its file."""

import shutil

import pytest

from support.device_code import cuda_library, fatbin, gencode, image, library_exporting
from support.libraries import calling, defining, library, record
from support.stand_in import with_driver
from support.tools import build

# Its arguments are the library, what happens to its file, and another build.
JOB = """
    import fcntl, resource
    path, fate, other = sys.argv[1:]
    if fate == "memfd":
        number = os.memfd_create("plugin")
        os.write(number, open(path, "rb").read())
        path = f"/proc/self/fd/{number}"
    library = ctypes.CDLL(path)
    if fate == "memfd": os.close(number)
    if fate == "deleted": os.remove(path)
    if fate == "replaced": os.replace(other, path)
    if fate == "locked": fcntl.lockf(locked := open(path, "r+"), fcntl.LOCK_EX)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if fate == "no descriptors": resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    assert start() == 0
    if hasattr(library, "wanted"): assert cu.cuModuleLoadData(out(), library.wanted) == 209
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    report = gpushim.report()
    assert fate != "locked" or "POSIX" in open(f"/proc/self/fdinfo/{locked.fileno()}").read()
    found = [finding for finding in report.findings if finding.code != "bad-option"]
    show([[finding.severity, os.path.basename(finding.details["file"])] for finding in found], report.coverage["gaps"])
"""
LARGE = 1 << 20
every_fate = pytest.mark.parametrize("fate", ["kept", "deleted", "replaced", "memfd", "locked", "no descriptors"])


def said(file, fate, other, **options):
    result = with_driver(JOB, file, fate, other, **options)
    assert result.status == 0, result
    return result.json()[0]


def name_of(fate):
    return "memfd:plugin" if fate == "memfd" else "libk.so"


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """With no build ID, only their code tells them apart."""
    folder = tmp_path_factory.mktemp("builds")
    options = {"soname": "libk.so", "flags": ["-Wl,--build-id=none"]}
    return {arch: cuda_library(folder / f"{arch}.so", f"sm_{arch}", **options) for arch in (80, 90)}


@every_fate
@pytest.mark.parametrize(("loaded", "other", "severities"), [(90, 80, []), (80, 90, ["warning"])])
def test_a_whole_library(fate, loaded, other, severities, builds, tmp_path):
    file, replacement = shutil.copy(builds[loaded], tmp_path / "libk.so"), shutil.copy(builds[other], tmp_path)
    assert said(file, fate, replacement) == [[severity, name_of(fate)] for severity in severities]


def test_a_build_with_the_very_same_layout_is_told_apart(tmp_path):
    options = {"soname": "libk.so", "flags": ["-Wl,--build-id=none"]}
    file, other = (
        library_exporting(tmp_path / name, options, image=fatbin(("cubin", arch, LARGE)))
        for name, arch in [("libk.so", 90), ("libo.so", 80)]
    )
    assert file.read_bytes()[:1024] == other.read_bytes()[:1024]
    assert said(file, "replaced", other) == []


@every_fate
def test_optional_kernels_do_not_end_a_strict_job(fate, builds, tmp_path):
    parts = {"usual": image("sm_90.fatbin").read_bytes(), "wanted": image("sm_100f.fatbin").read_bytes()}
    file = library_exporting(tmp_path / "libk.so", **parts)
    assert said(file, fate, shutil.copy(builds[80], tmp_path), GPUSHIM_STRICT="on") == [["note", name_of(fate)]]


@every_fate
def test_kernels_that_are_needed_are_still_an_error(fate, builds, tmp_path):
    file = library_exporting(tmp_path / "libk.so", wanted=image("sm_80.fatbin").read_bytes())
    assert said(file, fate, shutil.copy(builds[90], tmp_path)) == [["error", name_of(fate)]]


@pytest.mark.parametrize("fate", ["kept", "deleted"])
def test_a_device_linked_library_keeps_its_inputs_ptx(fate, tmp_path):
    linked = build("libk.so", "kernel.cu", "-rdc=true", "-DKERNEL=first", *gencode("sm_80+compute_80"))
    file = shutil.copy(linked, tmp_path)
    assert said(file, fate, "") == [["note", "libk.so"]]


@pytest.mark.parametrize(("arch", "severity"), [("sm_100f", "note"), ("sm_80", "warning")])
def test_what_cannot_be_read_is_admitted_and_is_no_error(arch, severity, tmp_path):
    too_large = {"source": "const char table[65 << 20] = {1};"}
    file = library_exporting(tmp_path / "libk.so", too_large, wanted=image(f"{arch}.fatbin").read_bytes())
    findings, gaps = with_driver(JOB, file, "deleted", "", GPUSHIM_STRICT="on").json()
    assert findings == [[severity, "libk.so"]]
    assert f"the GPU code of {file} could not be read" in gaps


@pytest.mark.parametrize(("fate", "named"), [("kept", True), ("replaced", False)])
def test_the_package_that_now_has_the_path_is_not_blamed(fate, named, builds, tmp_path):
    (tmp_path / "k2").mkdir()
    file = shutil.copy(builds[80], tmp_path / "k2/libk.so")
    record(tmp_path, "k2", "2.0", "k2")
    result = with_driver(JOB, file, fate, shutil.copy(builds[90], tmp_path))
    assert ("[no-kernel-image]" in result.stderr, "k2 2.0" in result.stderr) == (True, named), result


def test_an_upgrade_on_disk_does_not_mix_a_running_jobs_libraries(tmp_path):
    nccl = library(tmp_path / "libnccl.so.2", defining("ncclNew"))
    older = library(tmp_path / "older/libnccl.so.2", defining("ncclOld"))
    user = library(tmp_path / "libuser.so", calling("ncclNew"), links=[nccl], run_path=tmp_path, flags=["-Wl,-z,lazy"])
    code = """
        libc = ctypes.CDLL(None)
        assert libc.dlopen(os.fsencode(sys.argv[1]), os.RTLD_LAZY)
        if sys.argv[2:]: os.replace(*sys.argv[2:])
        gpushim.report()
    """
    assert with_driver(code, user, older, nccl).codes == []
    assert with_driver(code, user).codes == ["mixed-libraries"]
