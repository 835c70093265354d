import subprocess
import zipfile

import pytest

from support import dumps
from support.device_code import COMPRESSED, cuda_object, image, library_holding, place
from support.installing import succeed
from support.process import ROOT, run
from support.tools import build, program

SECONDS = 600


def scan_seeds(folder):
    fatbins = [
        image("sm_80+compute_80.fatbin"),
        image("sm_90a.fatbin", *COMPRESSED),
        image("sm_75+sm_120.fatbin", *COMPRESSED, "--compress-mode=speed"),
        image("sm_100f.fatbin", *COMPRESSED),
        image("sm_80+lto_80.fatbin"),
    ]
    relocatable = cuda_object("sm_80+compute_80", "-rdc=true", *COMPRESSED)
    linked = build("linked.o", "kernel.cu", "-dlink", "-arch=sm_80", relocatable)
    for index, file in enumerate([*fatbins, image("sm_90a.cubin"), image("compute_90.ptx"), relocatable]):
        place(file, folder / str(index))
    together = b"".join(file.read_bytes() for file in fatbins)
    library_holding(folder / "declared.so", together)
    library_holding(folder / "loose.so", together, ".ldata")
    subprocess.run(["ar", "rc", folder / "archive.a", relocatable, linked], check=True)
    for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]:
        with zipfile.ZipFile(folder / f"{method}.whl", "w", method) as wheel:
            wheel.write(fatbins[1], "k.fatbin")
            wheel.writestr("k-1.dist-info/RECORD", "k.fatbin,,")
            wheel.filelist[-1].file_size = 1 << 32  # for zip64's fields
    return folder


def dump_seeds(folder):
    folder.mkdir()
    for index, flag in enumerate(["-lineinfo", "-G"]):
        cubin = dumps.compiled_cubin(flag, "-arch=sm_90")
        places = [start + 0x40 for start, _ in cubin.functions.values()]
        warps = [dumps.Warp(pc, cubin["plain"], lanes=2, returns=places) for pc in places]
        gpu = dumps.Gpu([cubin], [*warps, dumps.faulted_warp(places[0], lanes=2)], [(dumps.MISALIGNED, places[1])])
        (folder / f"{index}.dump").write_bytes(dumps.dump(gpu, overflow=index == 1))
    (folder / "small.dump").write_bytes(dumps.dump_of_fault("_Z1kIiEvv"))
    with_lines = [build("lines.cubin", "lines.cu", "-cubin", "-lineinfo"), build("k.so", "init_only.c", "-gdwarf-5")]
    for file in with_lines:
        copy = ["objcopy", "-I", "elf64-little", f"--dump-section=.debug_line={folder / file.name}.lines"]
        subprocess.run([*copy, file, folder.parent / "unused"], check=True)
    return folder


@pytest.fixture(scope="module")
def fuzzers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzers")
    options = ["-DGPUSHIM_TESTS=ON", "-DGPUSHIM_SANITIZE=fuzzer-no-link,address,undefined", "-DCMAKE_BUILD_TYPE=None"]
    succeed("cmake", "-S", ROOT, "-B", folder, *options, CXX=program("clang++"), CXXFLAGS="-O1")
    succeed("cmake", "--build", folder, "--target", "contents_fuzzer", "dump_fuzzer")
    return folder / "tests"


@pytest.mark.parametrize(("target", "seeds"), [("contents", scan_seeds), ("dump", dump_seeds)])
def test_ten_minutes_under_asan_and_ubsan_find_nothing(target, seeds, fuzzers, tmp_path):
    fuzzer = fuzzers / f"{target}_fuzzer"
    limits = [f"-max_total_time={SECONDS}", "-timeout=20", "-malloc_limit_mb=64"]
    result = run(fuzzer, seeds(tmp_path / "corpus"), *limits, cwd=tmp_path, timeout=2 * SECONDS)
    assert result.status == 0, result.stderr[-5000:]
    assert "Done " in result.stderr
    print(*result.stderr.splitlines()[-2:], sep="\n")
