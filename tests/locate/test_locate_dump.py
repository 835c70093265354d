"""`gpushim locate DUMP`, on dumps that the tests write."""

import gzip
import os
import random
import struct
import subprocess
from collections import Counter

import pytest

from support import dumps
from support.dumps import ASSERTION, BASE, ILLEGAL_ADDRESS, Gpu, Warp, dump, faulted_warp, made_up_cubin
from support.process import EXECUTABLE, cli, environment, python, run
from support.tools import FIXTURES, program

SCATTER = "_Z12scatter_rowsPfi"
CUBIN = made_up_cubin("innocent", SCATTER, "spin")
BAD = CUBIN[SCATTER] + 0x40


@pytest.fixture
def locate(tmp_path):
    def command(data, *arguments):
        (tmp_path / "core").write_bytes(data)
        return run(EXECUTABLE, "locate", "core", *arguments, cwd=tmp_path, timeout=60)

    return command


@pytest.fixture
def faults(locate):
    def details(*gpus, **options):
        result = locate(dump(*gpus, **options), "--json")
        assert (result.status, result.stderr) == (1, "")
        return [{**finding["details"], **finding} for finding in result.json()["findings"]]

    return details


@pytest.fixture
def places(locate):
    """What is said of each instruction of a function, or of each address."""

    def records(cubin, addresses, kernel=None):
        if isinstance(addresses, str):
            start, size = cubin.functions[addresses]
            addresses = range(start, start + size, 16)
        warps = [Warp(pc, cubin[kernel] if kernel else 0, lanes=1) for pc in addresses]
        return locate(dump(Gpu([cubin], warps)), "--json").json()["running"]

    return records


def test_a_fault_is_told_in_a_few_lines(tmp_path):
    (tmp_path / "core").write_bytes(dumps.dump_of_fault(SCATTER))
    result = cli("locate", tmp_path / "core")
    assert (result.status, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        "gpushim: error[kernel-fault]: kernel scatter_rows used an illegal address on GPU 0 (NVIDIA H100)",
        "  thread:  (17, 0, 0) of block (3, 0, 0)",
        "  help:    check the indices and pointers that it is given; for the line, build it with nvcc -lineinfo",
    ]
    assert cli("locate", tmp_path / "core", "--ignore", "kernel-fault").status == 0


def test_a_dump_without_a_fault_lists_what_runs_most_warps_first(locate):
    spin, scatter = CUBIN["spin"], CUBIN[SCATTER]
    warps = [Warp(scatter + 0x10, scatter)] * 3 + [Warp(spin + 0x20, spin, block=(9, 0, 0))]
    warps += [Warp(spin + 0x30, spin, block=(block, 0, 0)) for block in (5, 4, 6)]
    result = locate(dump(Gpu([CUBIN], warps)))
    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "The dump records no fault.",
        "kernel spin is running on GPU 0 (NVIDIA H100), in 4 warps",
        "  3 warps at offset 0x30, first in block (4, 0, 0)",
        "  1 warp at offset 0x20, in block (9, 0, 0)",
        "kernel scatter_rows is running on GPU 0 (NVIDIA H100), in 3 warps",
        "  3 warps at offset 0x10, first in block (0, 0, 0)",
        "For source lines, build with nvcc -lineinfo.",
    ]
    assert locate(dump(Gpu([CUBIN]))).stdout == "The dump records no fault.\nNo kernel is running.\n"


def test_a_diverged_warp_is_where_its_active_lanes_are(locate):
    warp = Warp(CUBIN["spin"] + 0x80, CUBIN["spin"], active=1 << 9)
    [place] = locate(dump(Gpu([CUBIN], [warp])), "--json").json()["running"]
    assert (place["offset"], place["thread_index"]) == (0x80, [9, 0, 0])


@pytest.mark.parametrize("driver", dumps.ROW_SIZES)
@pytest.mark.parametrize("overflow", [False, True])
def test_the_faulting_lane_is_found_among_innocent_ones_under_every_driver(driver, overflow, faults):
    innocent = [Warp(CUBIN["innocent"] + 0x10, CUBIN["innocent"])] * 9
    guilty = faulted_warp(BAD, kernel=CUBIN[SCATTER], block=(3, 2, 1), thread=(32, 4, 5), faulted=[17])
    [fault] = faults(Gpu([CUBIN], [*innocent, guilty]), driver=driver, overflow=overflow)
    assert (fault["kernel"], fault["kernel_symbol"], fault["pc"]) == ("scatter_rows", SCATTER, hex(BAD))
    assert (fault["thread"], fault["fault"]) == ("(49, 4, 5) of block (3, 2, 1)", "illegal-address")


def test_one_thread_is_not_blamed_for_its_whole_warp(faults):
    warps = [faulted_warp(BAD, block=(block, 0, 0), faulted=range(32)) for block in (8, 2)]
    [fault] = faults(Gpu([CUBIN], warps))
    assert fault["thread"] == "(0, 0, 0) of block (2, 0, 0), or another in its warp; 2 warps faulted here"


@pytest.mark.parametrize(("driver", "deed"), [(580, "used an illegal address"), (535, "faulted")])
def test_a_warp_without_lanes(driver, deed, faults):
    [fault] = faults(Gpu([CUBIN], [faulted_warp(BAD, lanes=0, block=(3, 0, 0))]), driver=driver)
    assert fault["summary"].startswith(f"kernel scatter_rows {deed} on")
    assert fault["thread"] == "one of block (3, 0, 0)"


def test_a_bad_write_leaves_only_a_pc_and_the_kernel_that_still_runs_is_not_blamed(faults):
    other = made_up_cubin("bystander", base=BASE + 0x100000)
    running = [Warp(other["bystander"], other["bystander"])]
    [fault] = faults(Gpu([other, CUBIN], running, ended=[(ILLEGAL_ADDRESS, BAD)] * 3))
    assert (fault["kernel"], "thread" in fault, "had ended" in fault["evidence"]) == ("scatter_rows", False, True)
    [fault] = faults(Gpu([other, CUBIN], running, ended=[(ILLEGAL_ADDRESS, 0)]))
    assert (fault["summary"][:13], fault["evidence"]) == ("a kernel used", "the dump does not say where")


@pytest.mark.parametrize(("pc", "kernel"), [(BASE - 1, None), (BASE + 0xFFF, "innocent"), (BASE + 0x3000, None)])
def test_an_address_is_given_only_to_the_symbol_that_covers_it(pc, kernel, faults):
    [fault] = faults(Gpu([CUBIN], ended=[(8, pc)]))
    assert fault.get("kernel") == kernel
    assert kernel or fault["evidence"] == f"no code in the dump is at {hex(pc)}"


def test_an_assertion_is_traced_out_of_the_drivers_own_code(faults):
    drivers = made_up_cubin(base=BASE - 0x10000, functions={"__assertfail": (BASE - 0x10000, 0x100)})
    inside = drivers["__assertfail"] + 0x20
    for pc, returns in [(BAD + 16, ()), (inside, (inside + 16, BAD + 16))]:  # each is past its call
        warp = Warp(pc, CUBIN[SCATTER], exception=ASSERTION, faulted=[5], returns=returns)
        [fault] = faults(Gpu([drivers, CUBIN], [warp]))
        assert fault["summary"].startswith("kernel scatter_rows failed an assertion")
        assert (fault["offset"], fault["thread_index"], {"function", "evidence"} & set(fault)) == (64, [5, 0, 0], set())


def test_an_inexact_fault_says_so_and_comes_after_an_exact_one(faults):
    stopped = [Warp(CUBIN["spin"], CUBIN["spin"], exception=10)] * 2
    exact, inexact = faults(Gpu([CUBIN], [*stopped, faulted_warp(BAD)]))
    assert (exact["kernel"], "evidence" in exact) == ("scatter_rows", False)
    assert (inexact["kernel"], "did not record" in inexact["evidence"]) == ("spin", True)


def test_each_gpu_has_its_own_code_at_an_address(faults):
    idle = Gpu([made_up_cubin("a", "decoy")], id=2)
    [fault] = faults(idle, Gpu([CUBIN], ended=[(dumps.MISALIGNED, BAD)], name="NVIDIA B200", id=5))
    assert fault["summary"] == "kernel scatter_rows used a misaligned address on GPU 5 (NVIDIA B200)"


def test_a_later_drivers_exception_is_given_as_it_is_and_bad_memory_is_not_the_kernels_fault(faults):
    assert "scatter_rows raised exception 77" in faults(Gpu([CUBIN], ended=[(77, BAD)]))[0]["summary"]
    [fault] = faults(Gpu([CUBIN], ended=[(32, BAD)]))
    assert (fault["code"], "kernel" in fault["summary"] + fault["help"]) == ("hardware-fault", False)


def test_names_stay_text(locate):
    cubin = made_up_cubin("evil\x1b[2J\nname\udcff")
    for warp in (Warp(BASE), faulted_warp(BASE)):
        data = dump(Gpu([cubin], [warp], name="\x1b]0;title\a"))
        assert "evil\\x1b[2J\\x0aname\\xff" in (text := locate(data).stdout)
        assert "\x1b" not in text
        assert locate(data, "--json").json()


def line_named(name):
    lines = (FIXTURES / "lines.cu").read_text().splitlines()
    return f"{FIXTURES}/lines.cu:{next(i for i, line in enumerate(lines, 1) if line.endswith(f'// {name}'))}"


INLINING = "_ZN3ops8inliningIiEEvPT_"


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_lines_from_nvcc(arch, places):
    cubin = dumps.compiled_cubin("-lineinfo", f"-arch={arch}")
    chains = {place["source"]: place["callers"] for place in places(cubin, INLINING)}
    assert chains[line_named("fetch")] == [line_named("fetch_more"), line_named("inlining")]
    assert chains[line_named("inlining")] is None
    functions = {place["source"]: (place["kernel"], place["function"]) for place in places(cubin, "plain")}
    assert functions[line_named("apart")] == ("plain", "apart(int const volatile*, unsigned int)")
    assert functions[line_named("plain")] == ("plain", None)


def test_a_fault_in_inlined_code_shows_its_callers_and_a_templates_arguments(places, locate):
    cubin = dumps.compiled_cubin("-lineinfo", "-arch=sm_90")
    [pc] = [int(place["pc"], 16) for place in places(cubin, INLINING) if place["source"] == line_named("fetch")]
    assert locate(dump(Gpu([cubin], [faulted_warp(pc)]))).stdout.splitlines() == [
        "gpushim: error[kernel-fault]: kernel ops::inlining<…> used an illegal address on GPU 0 (NVIDIA H100)",
        f"  source:  {line_named('fetch')}",
        f"  callers: {line_named('fetch_more')}, {line_named('inlining')}",
        "  kernel:  void ops::inlining<int>(int*)",
        "  thread:  (0, 0, 0) of block (0, 0, 0)",
        "  help:    check the indices and pointers that it is given",
    ]


def test_a_function_that_is_compiled_apart_gets_its_kernel_from_the_grid(places):
    cubin = dumps.compiled_cubin("-G", "-arch=sm_90")
    [apart] = [name for name in cubin.functions if "apart" in name]
    found = places(cubin, apart, kernel="plain")
    assert {(place["kernel"], place["function"][:6]) for place in found} == {("plain", "apart(")}
    assert line_named("apart") in {place["source"] for place in found}


def test_a_python_line_from_ptx_as_triton_writes_it(places, tmp_path):
    (tmp_path / "k.ptx").write_text("""
        .version 8.0
        .target sm_90
        .address_size 64
        .file 1 "/work/model.py"
        .visible .entry add_kernel(.param .u64 to) {
            .reg .u64 %address;
            .loc 1 210 0
            ld.param.u64 %address, [to];
            .loc 1 212 27
            st.global.u32 [%address], 1;
            ret;
        }""")
    assert run(program("ptxas"), "-lineinfo", "-arch=sm_90", "k.ptx", "-o", "k.cubin", cwd=tmp_path).status == 0
    found = places(dumps.relocated(tmp_path / "k.cubin"), "add_kernel")
    assert {place["source"] for place in found} == {"/work/model.py:210", "/work/model.py:212"}


@pytest.mark.parametrize("flags", ["-gdwarf-2", "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -gdwarf64"])
def test_every_version_of_the_line_table_agrees_with_readelf(flags, places, tmp_path):
    """The host's compiler writes versions that nvcc does not yet."""
    body = "".join(f"{chr(10) * (i * i % 40)}*p = *p * {i} + p[{i * 99}];" * (1 + i % 4) for i in range(40))
    (tmp_path / "include").mkdir()
    (tmp_path / "include/part.h").write_text("static inline void part(volatile int* p) {\n*p = 1;\n}")
    (tmp_path / "k.c").write_text(f'#include "include/part.h"\nvoid k(volatile int* p) {{ {body} part(p); }}')
    compiler = [program("gcc"), "-shared", "-nostdlib", "-gz=none", *flags.split()]
    assert run(*compiler, tmp_path / "k.c", "-o", "k.so", cwd=tmp_path).status == 0
    table = run(program("readelf"), "-W", "--debug-dump=decodedline", "k.so", cwd=tmp_path).stdout
    rows = [words for line in table.splitlines() if len(words := line.split()) > 2 and words[2].startswith("0x")]
    expected = Counter()
    for (name, line, start, *_), following in zip(rows, rows[1:]):
        if line != "-":
            expected[f"{tmp_path}/{'include/' * name.endswith('.h')}{os.path.basename(name)}:{line}"] += int(
                following[2], 16
            ) - int(start, 16)
    addresses = range(int(rows[0][2], 16), int(rows[-1][2], 16))
    found = places(dumps.Cubin((tmp_path / "k.so").read_bytes(), {}), addresses)
    # Before version 5 the table leaves out the compiler's own directory.
    assert {str(tmp_path / place["source"]): place["warps"] for place in found} == +expected
    assert len(expected) > 40


def changed(kind, **fields):
    """A dump in which the last section of that kind has other fields."""
    sections = dumps.dump_sections(Gpu([CUBIN], [faulted_warp(BAD)]))
    index = max(i for i, section in enumerate(sections) if section[1] == 0x8000_0000 + dumps.KINDS[kind])
    old = dict(zip(["name", "type", "data", "link", "info", "row_size"], sections[index]))
    sections[index] = tuple({**old, **fields}.values())
    return dumps.elf(sections)


def patched(data, offset, form, value):
    data = bytearray(data)
    struct.pack_into(form, data, offset, value)
    return data


SOUND = changed("lanes")
DAMAGED = {
    "the file is empty": b"",
    "it is no ELF file": b"Segmentation fault (core dumped)\n",
    "it is compressed": gzip.compress(SOUND),
    "it is a cubin": CUBIN.data,
    "the core dump of a CPU process": patched(SOUND, 18, "<H", 62),
    "the ELF header is incomplete": SOUND[:40],
    "the section table lies past the end": SOUND[:-1],
    "it has no section table": patched(SOUND, 40, "<Q", 0),
    "e_shentsize is 40": patched(SOUND, 58, "<H", 40),
    "(lanes) lies past the end": patched(SOUND, len(SOUND) - 128 + 32, "<Q", 1 << 63),
    "sections, and the limit is": patched(patched(SOUND, 60, "<H", 0), len(SOUND) - 13 * 64 + 32, "<Q", 1 << 58),
    "it has no table of devices": changed("devices", type=1),
    "(lanes) has rows of 0 bytes": changed("lanes", row_size=0),
    "(lanes) ends in the middle of a row": changed("lanes", data=bytes(57)),
    "(warps) belongs to section 10, which is no table of blocks": changed("warps", link=10),
    "(blocks) belongs to row 9 of section 8, which has 2": changed("blocks", info=9),
    "the cubin in section 6: truncated": changed("cubin", data=CUBIN.data[:-9]),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_dump_is_named_with_its_cause(cause, locate):
    result = locate(DAMAGED[cause], "--json")
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.startswith("gpushim locate: core: ")
    assert cause in result.stderr


def test_damage_that_does_not_matter_loses_nothing(faults):
    broken_lines = made_up_cubin("innocent", SCATTER, sections={".debug_line": b"\x20\0\0\0\2\0" + b"\xff" * 99})
    [fault] = faults(Gpu([dumps.Cubin(b"junk", {}), broken_lines], [faulted_warp(BAD)]))
    assert (fault["kernel"], "source" in fault) == ("scatter_rows", False)


def test_a_trap_is_a_fault_at_the_instruction_before_its_lanes(faults):
    trapping = Warp(BAD + 0x10, CUBIN[SCATTER], is_broken=True)
    [fault] = faults(Gpu([CUBIN], [trapping, Warp(CUBIN["spin"], CUBIN["spin"])]))
    assert (fault["kernel"], fault["fault"], fault["pc"], "evidence" in fault) == (
        "scatter_rows",
        "trap",
        hex(BAD),
        False,
    )


def test_a_directory_has_each_of_its_dumps_read(tmp_path):
    (tmp_path / "job.log").write_text("not a dump")
    (tmp_path / "renamed").write_bytes(dumps.dump_of_fault(SCATTER))
    (tmp_path / "n01-7-1.nvcudmp").write_bytes(dumps.dump_of_fault("other", ASSERTION))
    result = cli("locate", f"{tmp_path}/")
    assert (result.status, result.stderr, result.stdout.count("error[kernel-fault]")) == (1, "", 2)
    assert f"{tmp_path}/renamed:\ngpushim: error[kernel-fault]: kernel scatter_rows" in result.stdout
    (tmp_path / "unfinished.nvcudmp").touch()
    result = cli("locate", tmp_path, "--json")
    assert (len(result.json()["findings"]), result.json()["unread"]) == (2, [str(tmp_path / "unfinished.nvcudmp")])


def test_run_dump_only_sets_the_drivers_variables(tmp_path):
    lines = cli("run", "--dump", "new folder", "--", "env", cwd=tmp_path).stdout.splitlines()
    variables = dict(
        line.split("=", 1) for line in lines if line.startswith(("CUDA_CORE", "CUDA_ENABLE", "GPUSHIM_LOCATE"))
    )
    assert variables.pop("CUDA_COREDUMP_FILE") == f"{tmp_path}/new folder/%h-%p-%t.nvcudmp"
    flags = variables.pop("CUDA_COREDUMP_GENERATION_FLAGS").split(",")
    assert ("skip_global_memory" in flags, "skip_abort" in flags) == (True, False)
    assert (variables, (tmp_path / "new folder").is_dir()) == ({"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}, True)


@pytest.mark.parametrize(("folder", "cause"), [("file", "Not a directory"), ("100%", "placeholder"), (" ", "needs a")])
def test_run_dump_refuses_a_directory_that_the_driver_could_not_use(tmp_path, folder, cause):
    (tmp_path / "file").touch()
    result = cli("run", "--dump", folder, "--", "echo", "started", cwd=tmp_path)
    assert (result.status, result.stdout, cause in result.stderr) == (2, "", True), result


def test_what_is_no_file_is_refused_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("pipe", "not a regular file"), (".", "no CUDA core dump"), ("gone", "No such file")]:
        result = run(EXECUTABLE, "locate", name, cwd=tmp_path, timeout=20)
        assert (result.status, cause in result.stderr) == (2, True)


def test_a_dump_in_memory():
    memory = os.memfd_create("dump")
    os.write(memory, SOUND)
    command = [EXECUTABLE, "locate", f"/proc/self/fd/{memory}"]
    done = subprocess.run(command, pass_fds=[memory], capture_output=True, env=environment())
    os.close(memory)
    assert b"kernel scatter_rows used" in done.stdout


def test_memory_does_not_grow_with_the_dump(tmp_path):
    """80 GiB of memory and two million sections of registers, as holes in the file."""
    small = dump(Gpu([CUBIN], [faulted_warp(BAD)]), overflow=True)
    (table,), sections = struct.unpack_from("<Q", small, 40), 2_000_000
    with open(tmp_path / "core", "wb") as file:
        file.write(patched(small[:table], 40, "<Q", 80 << 30))
        file.seek(80 << 30)
        file.write(patched(patched(small[table:], 32, "<Q", sections), 2 * 64 + 32, "<Q", 79 << 30))
        file.truncate((80 << 30) + 64 * sections)
    measure = """
        import os, sys
        print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss >> 10)"""
    *text, megabytes = python(measure, EXECUTABLE, "locate", tmp_path / "core").stdout.splitlines()
    assert "kernel scatter_rows used" in text[0]
    assert int(megabytes) < 48


def test_sections_that_all_hold_the_same_bytes_are_refused(locate):
    data = bytearray(dump(Gpu([made_up_cubin(*map(str, range(9999)))]), overflow=True))
    (table,) = struct.unpack_from("<Q", data, 40)
    data += data[table + 6 * 64 : table + 7 * 64] * 5000
    result = locate(patched(data, table + 32, "<Q", (len(data) - table) // 64))
    assert (result.status, "overlap" in result.stderr) == (2, True)


def random_gpu(chance, number):
    """With what should be read from it: the warps of each (kernel, offset, exception)."""
    names = [[f"k{number}_{i}_{j}" for j in range(chance.randint(1, 4))] for i in range(chance.randint(1, 3))]
    cubins = [made_up_cubin(*kernels, base=BASE + (i << 20)) for i, kernels in enumerate(names)]
    entries = {name: cubin[name] for cubin in cubins for name in cubin.functions}
    warps, expected = [], Counter()
    for _ in range(chance.randint(0, 30)):
        name, offset, exception = (
            chance.choice(list(entries)),
            16 * chance.randrange(3),
            chance.choice([0, 0, 5, 6, 14]),
        )
        options = {"kernel": chance.choice([0, entries[name]]), "lanes": chance.randint(1, 32)}
        pc = entries[name] + offset
        warps.append(faulted_warp(pc, exception, **options) if exception else Warp(pc, **options))
        expected[name, offset, exception] += 1
    return Gpu(cubins, warps, id=number), expected


@pytest.mark.parametrize("seed", range(40))
def test_any_dump_reads_back_as_written_in_any_order_of_sections(seed, locate):
    chance = random.Random(seed)
    gpus, expected = zip(*(random_gpu(chance, number) for number in range(chance.randint(1, 3))))
    sections = dumps.dump_sections(*gpus, driver=chance.choice(list(dumps.ROW_SIZES)))
    order = chance.sample(range(len(sections)), len(sections))
    moved = {0: 0} | {old + 1: new + 1 for new, old in enumerate(order)}
    shuffled = [(*sections[old][:3], moved[sections[old][3]], *sections[old][4:]) for old in order]
    answer = locate(dumps.elf(shuffled, overflow=chance.random() < 0.5), "--json").json()
    found = [finding["details"] for finding in answer["findings"]]
    assert [each["warps"] for each in found] == sorted((each["warps"] for each in found), reverse=True)
    found += answer["running"]
    read = {(each["kernel"], each.get("offset") or 0, each.get("exception", 0)): each["warps"] for each in found}
    assert read == sum(expected, Counter())


@pytest.mark.parametrize("seed", range(5))
def test_any_damage_gives_an_answer_or_a_cause(seed, locate):
    chance = random.Random(seed)
    cubin = made_up_cubin("k", functions={"$k$f": (BASE + 0x80, 0x80)})
    sound = dump(
        Gpu([cubin], [faulted_warp(BASE + 0x90, kernel=BASE, lanes=2, returns=[BASE + 9]), Warp(BASE, lanes=1)])
    )
    statuses = Counter()
    for _ in range(60):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 12)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        result = locate(data, "--json")
        statuses[result.status] += 1
        assert result.stderr.startswith("gpushim locate: core: ") if result.status == 2 else result.json()
    assert {1, 2} <= set(statuses) <= {0, 1, 2}
