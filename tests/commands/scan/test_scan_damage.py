"""What a scan cannot judge never passes, and what is sound is not accused."""

import stat
import zipfile

import pytest

from support.device_code import image, library_holding, place
from support.libraries import library, record
from support.process import COMMAND, python, run
from support.scanning import Scanned, wheel


@pytest.fixture(scope="module")
def kernels():
    return image("sm_90.fatbin").read_bytes()


@pytest.fixture(scope="module")
def good(tmp_path_factory, kernels):
    return library_holding(tmp_path_factory.mktemp("good") / "libgood.so", kernels * 4)


def zeroed(data, start, size=None):
    size = len(data) - start if size is None else size
    return data[:start] + bytes(size) + data[start + size :]


def without_sections(data):
    return zeroed(zeroed(data, 40, 8), 60, 4)


DAMAGE = {
    "cut in half": lambda data, kernels: data[: len(data) // 2],
    "cut to nothing": lambda data, kernels: b"",
    "cut, and stripped of its sections": lambda data, kernels: without_sections(data)[: data.index(kernels) + 100],
    "all zeros": lambda data, kernels: bytes(len(data)),
    "zeros after the magic": lambda data, kernels: zeroed(data, 4),
    "zeros at the end": lambda data, kernels: zeroed(data, len(data) // 2),
    "zeros for all fatbins": lambda data, kernels: data.replace(kernels, bytes(len(kernels))),
    "zeros for some fatbins": lambda data, kernels: data.replace(kernels, bytes(len(kernels)), 3),
    "zeros for a cubin": lambda data, kernels: zeroed(data, data.index(b"\x7fELF", 1), 1024),
    "an unknown kind of file": lambda data, kernels: b"version https://git-lfs.github.com/spec/v1",
    "an unknown kind of code": lambda data, kernels: data.replace(kernels[:18], kernels[:16] + b"\0\x40"),
}

HARMLESS = {
    "k2/mac.so": b"\xcf\xfa\xed\xfe" + bytes(100),
    "k2/universal.so": b"\xca\xfe\xba\xbe" + bytes(100),
    "k2/windows.so": b"MZ\x90" + bytes(100),
    "k2/wasm.so": b"\0asm\1\0\0\0",
    "k2/i386.so": b"\x7fELF\1\1" + bytes(100),
    "k2/empty.so": b"",
    "k2/libgood.so.1": b"libgood.so",
    "k2/__MACOSX/._libgood.so": b"\0\5\x16\7" + bytes(100),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_library_lowers_its_packages_verdict(tmp_path, good, kernels, damage):
    place(good, tmp_path / "ops/libside.so")
    main = place(good, tmp_path / "ops/libmain.so")
    record(tmp_path, "ops", "1", "ops")
    main.write_bytes(DAMAGE[damage](good.read_bytes(), kernels))
    scanned = Scanned(tmp_path, "--gpu=H100")
    assert (scanned.row("ops"), scanned.status, scanned.json["judged_all"]) == (["unknown"], 2, False)
    assert [name for _, _, name in scanned.loud] == ["libmain.so"]


def test_a_shown_fault_beats_what_is_not_judged_and_ignoring_lifts_the_doubt(tmp_path, good):
    place(good, tmp_path / "ops/libgood.so")
    (tmp_path / "ops/libzero.so").write_bytes(bytes(100))
    record(tmp_path, "ops", "1", "ops")
    assert [Scanned(tmp_path, f"--gpu={gpu}").status for gpu in ("H100", "A100")] == [2, 1]
    ignored = Scanned(tmp_path, "--gpu=H100", "--ignore=invalid-image:*zero*")
    assert (ignored.row("ops"), ignored.status) == (["native"], 0)


def test_a_damaged_member_lowers_its_wheels_verdict(tmp_path, good):
    members = {"k2/libgood.so": good.read_bytes(), "k2/libcut.so": good.read_bytes()[:5000]}
    scanned = Scanned(wheel(tmp_path / "k2.whl", members), "--gpu=H100")
    assert (scanned.row("k2"), scanned.status) == (["unknown"], 1)


def test_files_for_other_systems_lower_nothing(tmp_path, good):
    link = zipfile.ZipInfo("k2/link.so")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    file = wheel(tmp_path / "k2.whl", {**HARMLESS, "k2/libgood.so": good.read_bytes(), link: "../lib/libgood.so"})
    with zipfile.ZipFile(file) as archive:
        archive.extractall(tmp_path / "site", [name for name in archive.namelist() if name.startswith("k2/")])
    record(tmp_path / "site", "k2", "1", "k2")
    for path in (file, tmp_path / "site"):
        scanned = Scanned(path, "--gpu=H100", "--require=native")
        assert (scanned.row("k2"), scanned.status, scanned.said) == (["native"], 0, [])


@pytest.mark.parametrize(
    ("name", "target", "status"),
    [("libcudart.so", "libcudart.so.12.1.55", 0), ("libk.so.1", "libk.so.1.2", 2), ("libk.so", "/gone/libk.so.1", 2)],
)
def test_a_dangling_link_is_not_judged_unless_it_is_only_for_the_linker(tmp_path, good, name, target, status):
    place(good, tmp_path / "libgood.so")
    (tmp_path / name).symlink_to(target)
    assert Scanned(tmp_path, "--gpu=H100").status == status


def test_a_directory_with_only_archives_that_are_not_opened_does_not_pass(tmp_path):
    assert Scanned(tmp_path, "--gpu=H100").status == 0
    (tmp_path / "k2.conda").write_bytes(b"packed")
    assert Scanned(tmp_path, "--gpu=H100").status == 2
    assert Scanned(tmp_path, "--gpu=H100", "--ignore=invalid-image").status == 0


def test_a_whole_library_without_sections_is_sound(tmp_path, good):
    (tmp_path / "libk.so").write_bytes(without_sections(good.read_bytes()))
    scanned = Scanned(tmp_path, "--gpu=H100")
    assert (scanned.of("libk.so"), scanned.status) == (["native"], 0)


def test_a_limit_on_file_size_is_no_fault_of_the_wheel(tmp_path, good):
    file = wheel(tmp_path / "k2.whl", {"k2/libgood.so": good.read_bytes()})
    for limit, status in [("unlimited", 0), (1024, 2)]:
        result = run("prlimit", f"--fsize={limit}", *COMMAND, "scan", file, "--gpu=H100", "--require=native")
        assert (result.status, "File too large in TMPDIR" in result.stdout) == (status, status == 2)


@pytest.fixture(scope="module")
def overwriter(tmp_path_factory):
    """It cuts $VICTIM to nothing just as that has been mapped."""
    source = """#define _GNU_SOURCE
        #include <stdlib.h>
        #include <sys/stat.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        void* mmap(void* at, size_t size, int access, int flags, int file, off_t offset) {
          struct stat mapped, victim;
          void* result = (void*)syscall(SYS_mmap, at, size, access, flags, file, offset);
          if (!fstat(file, &mapped) && !stat(getenv("VICTIM"), &victim) && mapped.st_ino == victim.st_ino)
            truncate(getenv("VICTIM"), 0);
          return result;
        }"""
    return library(tmp_path_factory.mktemp("overwriter") / "liboverwrite.so", source)


@pytest.mark.parametrize("name", ["libk.so", "k2.whl"])
def test_a_file_that_is_overwritten_during_its_scan(tmp_path, good, overwriter, name):
    def victim():
        path = tmp_path / name
        return wheel(path, {"k2/libk.so": good.read_bytes()}) if name == "k2.whl" else place(good, path)

    scanned = Scanned(victim(), good, "--gpu=H100", LD_PRELOAD=overwriter, VICTIM=tmp_path / name)
    assert (scanned.status, scanned.verdicts("sm_90")) == (2, {"libgood.so": "native"})
    assert [each["summary"].partition(",")[0] for each in scanned.findings] == [f"{name} cannot be read: it changed"]
    code = "import gpushim, sys; print(gpushim.scan(sys.argv[1], gpu=90).judged_all)"
    assert python(code, victim(), LD_PRELOAD=overwriter, VICTIM=tmp_path / name).stdout == "False\n"
