"""Wheels, links, and all that can be wrong with a file."""

import os
import random
import re
import signal
import struct
import subprocess
import zipfile

import pytest

from support.device_code import COMPRESSED, cuda_library, cuda_object, fatbin, image, library_holding, place
from support.libraries import library
from support.process import AS_A_USER, COMMAND, cli, run
from support.scanning import Scanned, wheel


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return cuda_library(tmp_path_factory.mktemp("good") / "libgood.so", "sm_80+sm_90")


def test_a_wheel_is_judged_by_its_binaries(tmp_path, good):
    members = {
        "k2/libk2.so": cuda_library(tmp_path / "built/libk2.so", "sm_80").read_bytes(),
        "../../libgood.so": good.read_bytes(),
        "k2/kernel.ptx": image("compute_80.ptx").read_bytes(),
        "k2-1.24.4.dist-info/METADATA": "Supports sm_90.",
    }
    (tmp_path / "a/b/temporary").mkdir(parents=True)
    file = wheel(tmp_path / "a/k2 (1).WHL", members)
    for argument in (file, file.parent):
        scanned = Scanned(argument, "--gpu=90", TMPDIR=tmp_path / "a/b/temporary")
        assert scanned.verdicts("sm_90") == {"libk2.so": "unrunnable", "libgood.so": "native", "kernel.ptx": "jit"}
        details = scanned.findings[0]["details"]
        assert (details["file"], details["package"]) == (f"{file}/k2/libk2.so", "k2 1.24.4")
    assert [path for path in (tmp_path / "a").rglob("*") if path.is_file()] == [file]


@pytest.mark.parametrize("name", ["data.zip", "old-1.0-py3.7.egg"])
def test_a_gate_looks_into_zip_files(tmp_path, good, name):
    """setuptools has both kinds, so an environment could not pass otherwise."""
    place(good, tmp_path / "libgood.so")
    wheel(tmp_path / name, {"EGG-INFO/PKG-INFO": "Name: old"})
    assert Scanned(tmp_path, "--gpu=90", "--require=runnable").said == []
    wheel(tmp_path / name, {"k.cubin": image("sm_80.cubin").read_bytes()})
    assert Scanned(tmp_path, "--gpu=90", "--require=runnable").said == [("error", "no-kernel-image", "k.cubin")]


def test_a_damaged_member_does_not_hide_the_others(tmp_path, good):
    file = wheel(tmp_path / "k2.whl", dict.fromkeys(["bad.so", "good.so"], good.read_bytes()), zipfile.ZIP_STORED)
    file.write_bytes(file.read_bytes().replace(b".nv_fatbin", b".nv_fatbim", 1))
    scanned = Scanned(file, "--gpu=90")
    assert (list(scanned.files), scanned.said) == (["good.so"], [("error", "invalid-image", "bad.so")])
    assert "CRC" in scanned.findings[0]["summary"]


@pytest.mark.parametrize(("count", "size", "limit"), [(1, 9 << 30, "8 GiB"), (5, 7 << 30, "32 GiB")])
def test_a_wheel_that_unpacks_beyond_the_limits_is_refused(tmp_path, count, size, limit):
    with zipfile.ZipFile(tmp_path / "bomb.whl", "w") as archive:
        for index in range(count):
            archive.writestr(f"{index}.so", b"\x7fELF")
            archive.filelist[-1].file_size = size
    scanned = Scanned(tmp_path / "bomb.whl", "--gpu=90")
    assert scanned.status == 2
    assert f"more than {limit}, which is the limit" in scanned.findings[0]["summary"]


def test_a_wheel_with_a_huge_index_is_refused(tmp_path):
    file = wheel(tmp_path / "many.whl", {f"{index}".ljust(60_000, "x"): "" for index in range(110)})
    assert "6 MiB, which is the limit" in Scanned(file, "--gpu=90").findings[0]["summary"]


def test_nothing_stops_the_scan_and_each_damaged_file_is_named(tmp_path, good):
    place(good, tmp_path / "deep/libgood.so")
    (tmp_path / "deep/up").symlink_to("..")
    (tmp_path / "everything").symlink_to("/")
    (tmp_path / "loop.so").symlink_to("loop.so")
    (tmp_path / "dangling.so").symlink_to("gone")
    os.mkfifo(tmp_path / "fifo.so")
    os.mkfifo(tmp_path / "fifo.whl")
    contents = {
        "cut.so": good.read_bytes()[:5000],
        "cut.fatbin": image("sm_90.fatbin").read_bytes()[:100],
        "cut.cubin": image("sm_90.cubin").read_bytes()[:100],
        "cut.a": b"!<arch>\nkernel.o/",
        "cut.whl": wheel(tmp_path / "cut.whl", {}).read_bytes()[:50],
        "empty.so": b"",
        "libzeros.a": bytes(100),
        "page.cubin": b"<html>404</html>",
        "pointer.so": b"version https://git-lfs.github.com/spec/v1",
        # These are as they should be.
        "script.so": b"INPUT(libgood.so)",
        "x86.so": b"\x7fELF\x01\x01" + bytes(60),
        "libgood.so.1.hmac": b"0123",
        "weights.bin": bytes(100),
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    scanned = Scanned(tmp_path, "--gpu=90")
    assert (scanned.status, scanned.verdicts("sm_90")) == (2, {"libgood.so": "native"})
    causes = {
        **dict.fromkeys(["cut.so", "cut.fatbin", "cut.cubin", "cut.a", "cut.whl"], "truncated"),
        **dict.fromkeys(["fifo.so", "fifo.whl"], "not a regular file"),
        "loop.so": "symbolic links",
        "dangling.so": "No such file",
        "empty.so": "is empty",
        **dict.fromkeys(["page.cubin", "pointer.so", "libzeros.a"], "is not a library"),
    }
    assert scanned.said == [("warning", "invalid-image", name) for name in sorted(causes)]
    for (_, _, name), finding in zip(scanned.said, scanned.findings):
        assert causes[name] in finding["summary"]
    assert Scanned(tmp_path, "--gpu=90", "--require=native").status == 1


def test_a_file_or_directory_without_permission_is_named(tmp_path, good):
    place(good, tmp_path / "libgood.so")
    place(good, tmp_path / "secret.so").chmod(0)
    (tmp_path / "closed").mkdir(0)
    result = run(*AS_A_USER, *COMMAND, "scan", tmp_path, "--gpu=90", "--json").json()
    assert len(result["files"]) == 1
    summaries = [finding["summary"] for finding in result["findings"]]
    assert summaries == [f"{name} cannot be read: Permission denied" for name in ("closed", "secret.so")]


def test_the_status_when_named_files_are_at_fault(tmp_path, good):
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "cut.so").write_bytes(good.read_bytes()[:5000])
    (tmp_path / "model.engine").write_text("of an unknown kind")
    place(good, tmp_path / "secret.so").chmod(0)
    statuses = {("notes.txt",): 2, (good, "notes.txt"): 0, (good, "cut.so"): 1, (good, "typo.so"): 2}
    statuses |= {(good, "secret.so"): 2, (good, "model.engine"): 2, ("cut.so", "secret.so"): 1}
    for names, status in statuses.items():
        result = run(*AS_A_USER, *COMMAND, "scan", *names, "--gpu=90", cwd=tmp_path)
        assert (result.status, names[-1] in result.stdout + result.stderr) == (status, True)


def test_a_file_is_listed_once_and_by_its_own_name(tmp_path, good):
    place(good, tmp_path / "lib/libk.so.1.2")
    (tmp_path / "lib/libk.so").symlink_to("libk.so.1.2")
    (tmp_path / "lib64").symlink_to("lib")
    (tmp_path / "cached.so").symlink_to(good)
    (tmp_path / "store").symlink_to(good.parent)
    paths = [file["path"] for file in Scanned(tmp_path, tmp_path / "lib", "--gpu=90").json["files"]]
    assert len(paths) == 2
    assert f"{tmp_path}/lib/libk.so.1.2" in paths


def test_a_strange_name_stays_text(tmp_path):
    place(image("sm_80.cubin"), tmp_path / os.fsdecode(b"caf\xe9\x1b[2J\n.cubin"))
    result = cli("scan", tmp_path, "--gpu=90")
    assert result.stdout.count(r"caf\xe9\x1b[2J\x0a.cubin") == 3
    assert Scanned(tmp_path, "--gpu=90").status == 1


def test_ptx_as_editors_save_it(tmp_path):
    text = image("compute_80.ptx").read_text()
    (tmp_path / "windows.PTX").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "comment.ptx").write_text(f"/* .target sm_120 */\n\n{text}")
    assert Scanned(tmp_path, "--gpu=90").verdicts("sm_90") == {"windows.PTX": "jit", "comment.ptx": "jit"}


def test_lto_ir_that_ships_in_a_directory_is_no_error(tmp_path):
    place(image("lto_90.fatbin"), tmp_path / "device_api.fatbin")
    assert Scanned(tmp_path, "--gpu=90").said == [("note", "no-kernel-image", "device_api.fatbin")]


def test_a_payload_beyond_the_limit_is_not_unpacked(tmp_path):
    data = image("sm_90.fatbin").read_bytes() + fatbin(("cubin", 80, 1 << 40))
    scanned = Scanned(library_holding(tmp_path / "libk.so", data), "--gpu=90")
    assert scanned.of("libk.so") == ["unknown"]
    assert "48 MiB, which is the limit" in scanned.findings[0]["details"]["why"]


def test_a_flood_of_findings_is_counted(tmp_path):
    for index in range(1005):
        (tmp_path / f"{index}.fatbin").write_bytes(fatbin(("cubin", 80, 1 << 20)))
    scanned = Scanned(tmp_path, "--gpu=90")
    assert (len(scanned.files), len(scanned.findings)) == (1005, 1001)
    assert scanned.findings[-1]["summary"].startswith("5 more")


@pytest.mark.parametrize("seed", [1, 2])
def test_any_truncation_is_named_and_no_corruption_stops_the_scan(tmp_path, seed):
    objects = [cuda_object("sm_80+compute_80"), cuda_object("sm_75", *COMPRESSED, kernel="softmax")]
    subprocess.run(["ar", "rc", tmp_path / "k.a", *objects], check=True)
    packed = wheel(tmp_path / "k.whl", {"k.o": objects[0].read_bytes()})
    shared = library_holding(tmp_path / "k.so", image("sm_80+compute_80.fatbin").read_bytes())
    originals = [*objects, packed, shared, tmp_path / "k.a", image("sm_90a.fatbin"), image("sm_90a.cubin")]
    chance = random.Random(seed)
    folder = tmp_path / "mutants"
    folder.mkdir()
    cut = set()
    for index in range(600):
        original = chance.choice(originals)
        data = bytearray(original.read_bytes())
        name = f"{index}{original.suffix}"
        # An archive that ends between members is whole.
        if index % 3 == 0 and original.suffix != ".a":
            del data[chance.randrange(8, len(data)) :]
            cut.add(name)
        else:
            for _ in range(chance.randint(1, 16)):
                value = chance.choice([0, 1, 64, 0x7FFFFFFF, 0xFFFFFFFF, chance.getrandbits(32)])
                struct.pack_into("<I", data, chance.randrange(len(data) - 4), value)
        (folder / name).write_bytes(data)
    scanned = Scanned(folder, "--gpu=75,90", "--driver=12.4")
    assert cut <= {name for _, code, name in scanned.loud if code == "invalid-image"}
    assert len(scanned.files) > 200


@pytest.mark.full
def test_too_many_files_are_refused_by_name(tmp_path):
    kernel = ".version 8.0\n.target sm_80\n.entry k() {}"
    file = wheel(tmp_path / "many.whl", {f"{index}.ptx": kernel for index in range(50_000)})
    assert cli("scan", file, "--gpu=90").status == 0
    (tmp_path / "one-more.ptx").write_text(kernel)
    result = cli("scan", tmp_path, "--gpu=90")
    assert (result.status, "more than 50,000 files" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "name", ["k2.conda", "k2_1.0.deb", "k2.tar", "k2.tar.gz", "k2.tar.bz2", "K2.TAR.ZST", "k2.tgz"]
)
def test_an_archive_that_is_not_opened_is_named_and_fails_a_gate(name, tmp_path, good):
    place(good, tmp_path / "libgood.so")
    assert Scanned(tmp_path, "--gpu=90", "--require=native").said == []
    (tmp_path / name).write_bytes(b"packed")
    listed, gated = Scanned(tmp_path, "--gpu=90"), Scanned(tmp_path, "--gpu=90", "--require=native")
    assert (listed.status, listed.said) == (0, [("warning", "invalid-image", name)])
    assert (gated.status, gated.said) == (2, [("error", "invalid-image", name)])
    named = Scanned(good, tmp_path / name, "--gpu=90")
    assert (named.status, named.said) == (2, listed.said)
    assert "unpack it" in gated.findings[0]["help"]


def test_a_file_that_there_is_no_memory_for_is_named_and_fails_a_gate(tmp_path, good):
    place(good, tmp_path / "libgood.so")
    os.truncate(place(good, tmp_path / "libhuge.so"), 2 << 30)
    for limit, status, named in [
        ("unlimited", 0, []),
        (1 << 30, 2, ["libhuge.so cannot be read: Cannot allocate memory"]),
    ]:
        result = run("prlimit", f"--as={limit}", *COMMAND, "scan", tmp_path, "--gpu=90", "--require=native", "--json")
        assert (result.status, [each["summary"] for each in result.json()["findings"]]) == (status, named)


def test_no_temporary_file_outlives_sigterm(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    file = wheel(tmp_path / "k.whl", {"k.so": b"\x7fELF" + bytes(4096)})
    # The signal comes just as the member is being written out.
    source = """#include <signal.h>
        long write(int file, const char* data, long size) { return data[0] == 0x7f ? kill(0, SIGTERM) : -1; }"""
    variables = {"LD_PRELOAD": library(tmp_path / "libterminate.so", source), "TMPDIR": scratch}
    result = run("setsid", *COMMAND, "scan", file, "--gpu=90", **variables)
    assert (result.status, list(scratch.iterdir())) == (-signal.SIGTERM, [])


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_any_wheel_that_zipfile_writes_is_read_as_its_files_are(tmp_path, seed):
    chance = random.Random(seed)
    samples = [image(name).read_bytes() for name in ["sm_80.cubin", "sm_90a.fatbin", "sm_80+compute_80.fatbin"]]
    for number in range(20):
        with zipfile.ZipFile(tmp_path / f"{number}.whl", "w", compresslevel=chance.randint(0, 9)) as archive:
            archive.comment = chance.randbytes(chance.choice([0, 1, 65535]))
            for index in range(chance.randint(1, 6)):
                member = zipfile.ZipInfo(f"{number}-{index}" + chance.choice(["", " \u00e9", ".bin"]))
                member.compress_type = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
                data = chance.choice([*samples, b"", chance.randbytes(300_000)])
                with archive.open(member, "w", force_zip64=chance.random() < 0.5) as file:
                    file.write(data)
            archive.extractall(tmp_path / "plain")
    packed, plain = Scanned(*tmp_path.glob("*.whl"), "--gpu=90"), Scanned(tmp_path / "plain", "--gpu=90")
    assert len(plain.files) > 20
    assert (packed.verdicts("sm_90"), sorted(packed.said)) == (plain.verdicts("sm_90"), sorted(plain.said))


@pytest.mark.parametrize("seed", [1, 2])
def test_a_changed_byte_in_a_wheel_changes_no_verdict_in_silence(tmp_path, seed):
    chance = random.Random(seed)
    original = wheel(tmp_path / "original", {"k.fatbin": image("sm_80.fatbin").read_bytes()}).read_bytes()
    (tmp_path / "mutants").mkdir()
    for number in range(500):
        data = bytearray(original)
        # Half of them go to the index, which is at the end.
        data[chance.randrange(-200 if number % 2 else -len(data), 0)] ^= chance.randint(1, 255)
        (tmp_path / f"mutants/{number}.whl").write_bytes(data)
    findings = Scanned(tmp_path / "mutants", "--gpu=90").findings
    named = {re.search(r"mutants/(\d+)", each["details"]["file"])[1] for each in findings if each["severity"] != "note"}
    assert len(named) == 500
