"""GPUSHIM_HEAL=ptx. The stand-in is a driver for CUDA 13.0 unless a test says otherwise."""

import re
import struct

import pytest

from support.device_code import (
    COMPRESSED,
    LZ4,
    ZSTD,
    cuda_object,
    entry_header,
    image,
    library_exporting,
    wrapped,
)
from support.process import cli, run
from support.scanning import Scanned
from support.stand_in import with_driver
from support.tools import FIXTURES, program, tool_file

LOAD = """
    start()
    call, path = sys.argv[1], os.fsencode(sys.argv[2])
    data, library = open(path, "rb").read(), ctypes.c_void_p()
    source = path if "File" in call or call == "cuModuleLoad" else data
    if call.startswith("cuLink"):
        sized = [ctypes.c_size_t(len(data)), b"k"] if source is data else []
        show(getattr(cu, call)(None, 3 if path.endswith(b".o") else 2, source, *sized, 0, None, None))
    elif call.startswith("cuLibrary"):
        assert getattr(cu, call)(ctypes.byref(library), source, None, None, 0, None, None, 0) == 0
        show(cu.cuLibraryGetKernel(out(), library, b"store"))
    else:
        show(getattr(cu, call)(out(), source, 0, None, None))
"""
CALLS = ["cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary", "cuLibraryLoadData"]
CALLS += ["cuLibraryLoadFromFile", "cuLinkAddData_v2", "cuLinkAddFile_v2"]
CUBIN = entry_header("cubin", 80, packed=0, flags=0) + b"sm_80 ok"


def text(version="9.2", target="80"):
    header = f"// .version 1.0\n.version {version}\n.target sm_{target}\n.address_size 64\n"
    return header.encode() + b".entry store() { ret; }\n"


def entry(version=(9, 2), arch=80, flags=0, **header):
    payload = text("{}.{}".format(*version), arch) + b"\0"
    payload += bytes(-len(payload) % 8)
    return entry_header("ptx", arch, size=len(payload), packed=0, version=version, flags=flags, **header) + payload


def compressed(path, flag):
    """What nvcc makes, raised to PTX 9.2 in its header."""
    data = bytearray(path.read_bytes())
    assert struct.unpack_from("<Q", data, 16 + 40)[0] & flag
    struct.pack_into("<HH", data, 16 + 24, 2, 9)
    return bytes(data)


@pytest.fixture
def load(tmp_path):
    def attempt(data, call="cuModuleLoadData", name="image", **variables):
        (tmp_path / name).write_bytes(data)
        defaults = {"GPUSHIM_HEAL": "ptx", "STAND_IN_SAVE": tmp_path / "saved", "CUDA_CACHE_PATH": tmp_path / "a/b"}
        result = with_driver(LOAD, call, tmp_path / name, **{**defaults, "MALLOC_PERTURB_": 165, **variables})
        assert (tmp_path / name).read_bytes() == data
        return result.json()[0], (tmp_path / "saved").read_bytes(), result

    return attempt


@pytest.mark.parametrize("call", CALLS)
def test_every_call_gets_the_lower_version_and_nothing_else_changes(load, call):
    code, given, result = load(wrapped(CUBIN + entry() + entry(arch=100)), call)
    assert (code, given) == (0, wrapped(CUBIN + entry((9, 0)) + entry(arch=100)))
    details = result.only("ptx-healed")["details"]
    assert (details["ptx_version"], details["lowered_to"], result.codes) == ("9.2", "9.0", ["ptx-healed"])
    assert "compiling" in result.stderr


@pytest.mark.parametrize("heal", [None, "allocator"])
def test_without_the_option_it_is_offered_first(load, heal):
    code, given, result = load(wrapped(entry()), GPUSHIM_HEAL=heal)
    assert (code, given) == (222, wrapped(entry()))
    assert result.only("ptx-too-new")["help"].startswith("run the job with gpushim and GPUSHIM_HEAL=ptx")


@pytest.mark.parametrize("heal", ["on", " PTX ", "allocator, ptx"])
def test_long_bare_ptx_is_kept_whole(load, heal):
    tail = b"// more\n" * 300_000
    assert load(text() + tail, GPUSHIM_HEAL=heal)[:2] == (0, text("9.0") + tail)


@pytest.mark.parametrize(
    ("driver", "version", "lowered"), [(12040, "8.8", "8.4"), (12060, "8.7", "8.5"), (12080, "8.8", "8.7")]
)
def test_the_version_is_the_newest_that_the_driver_knows(load, driver, version, lowered):
    assert load(text(version), STAND_IN_VERSION=driver)[:2] == (0, text(lowered))


@pytest.mark.parametrize(("flag", "flags"), [(ZSTD, ()), (LZ4, ("--compress-mode=speed",))])
def test_compressed_ptx(load, flag, flags):
    code, given, _ = load(compressed(image("compute_80.fatbin", *COMPRESSED, *flags), flag))
    assert (code, given) == (0, image("compute_80.fatbin", "--no-compress", *flags).read_bytes())


@pytest.mark.parametrize("data", [wrapped(CUBIN + entry()), wrapped(entry((9, 0), 75) + entry()), text("8.0")])
def test_an_image_that_runs_is_left_alone(load, data):
    code, given, result = load(data, "cuLibraryLoadData", STAND_IN_GPUS=86)
    assert (code, given, result.stderr, result.findings) == (0, data, "", [])


def test_a_target_is_never_lowered(load):
    code, given, result = load(wrapped(entry(arch=120)))
    assert (code, given, result.codes) == (209, wrapped(entry(arch=120)), ["no-kernel-image"])


@pytest.mark.parametrize(
    ("data", "driver", "why"),
    [
        (wrapped(entry()), 12080, "from CUDA 13"),
        (wrapped(entry((9, 40))), 13000, "newer than this release"),
        (wrapped(entry(flags=0x10000)), 13000, "obfuscated"),
        (wrapped(entry(flags=ZSTD, unpacked=1 << 40)), 13000, "512 MiB"),
        (wrapped(entry(flags=ZSTD, unpacked=100)), 13000, "damaged"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("call", ["cuModuleLoadData", "cuLibraryLoadData"])
def test_declining_says_why(load, call, data, driver, why):
    code, given, result = load(data, call, STAND_IN_VERSION=driver)
    assert (code, given, result.codes) == (222, data, ["ptx-too-new"])
    assert why in result.findings[0]["details"]["healing"]
    assert "GPUSHIM_HEAL" not in result.stderr


@pytest.mark.parametrize("call", ["cuModuleLoadData", "cuLibraryLoadData", "cuLinkAddFile_v2"])
def test_a_failed_compile_gives_the_original_error_and_the_compilers_reason(load, call):
    code, _, result = load(text(), call, fail="image=218")
    finding = result.only("ptx-too-new")
    assert (code, finding["details"]["error"]) == (222, 222)
    assert finding["details"]["healing"].endswith("as PTX 9.0 it does not compile: Unknown modifier '.new'")


def test_the_linker_gets_the_fatbin_inside_an_object(load):
    data = cuda_object("compute_80", "-rdc=true", "--no-compress").read_bytes()
    header = struct.pack("<HHI", 0, 9, 80)
    assert data.count(header) == 1
    raised = data.replace(header, struct.pack("<HHI", 2, 9, 80)).replace(b".version 9.0", b".version 9.2")
    code, given, _ = load(raised, "cuLinkAddFile_v2", "k.o")
    assert (code, given in data, len(given) > 200) == (0, True, True)


def test_each_gpu_keeps_its_best_code_and_only_one_in_use_is_told_of(tmp_path):
    path = tmp_path / "image"
    path.write_bytes(wrapped(CUBIN + entry() + entry(arch=90) + entry(arch=100) + entry(arch=120)))
    job = """
        start()
        library = ctypes.c_void_p()
        cu.cuLibraryLoadFromFile(ctypes.byref(library), sys.argv[1].encode(), None, None, 0, None, None, 0)
        def attempt(device): return use(device) or cu.cuLibraryGetKernel(out(), library, b"k"), len(gpushim.findings())
        show(*map(attempt, range(3)), cu.cuLibraryUnload(library), gpushim.report().images[0]["verdicts"])
    """
    variables = {"STAND_IN_SAVE": tmp_path / "saved", "MALLOC_PERTURB_": 165, "CUDA_CACHE_PATH": tmp_path}
    result = with_driver(job, path, GPUSHIM_HEAL="ptx", STAND_IN_GPUS="80,90,100", **variables)
    assert result.json() == [[0, 0], [0, 1], [0, 1], 0, {"sm_80": "native", "sm_90": "jit", "sm_100": "jit"}]
    lowered = b"".join(entry((9, 0), arch) for arch in (80, 90, 100))
    assert (tmp_path / "saved").read_bytes() == wrapped(CUBIN + lowered + entry(arch=120))


EMBEDDED = """
    library = ctypes.CDLL(sys.argv[1])
    start()
    def address(name): return ctypes.addressof(ctypes.c_char.in_dll(library, name))
    def attempt(*wrapper):
        handle, kept = ctypes.c_void_p(), (ctypes.c_uint64 * 3)(*wrapper)
        cu.cuLibraryLoadData(ctypes.byref(handle), kept, None, None, 0, None, None, 0)
        return cu.cuLibraryGetKernel(out(), handle, b"store"), cu.cuLibraryUnload(handle)
    inputs = (ctypes.c_uint64 * 3)(address("first"), address("second"), 0)
    show(attempt(0x1466243B1, address("first")), attempt(0x2466243B1, address("linked"), ctypes.addressof(inputs)))
"""


def test_a_library_is_told_of_once_and_its_device_link_is_healed_too(tmp_path):
    path = library_exporting(
        tmp_path / "libk.so", first=wrapped(entry()), second=wrapped(entry()), linked=wrapped(CUBIN)
    )
    assert with_driver(EMBEDDED, path).json() == [[222, 0], [222, 0]]
    result = with_driver(EMBEDDED, path, GPUSHIM_HEAL="ptx", CUDA_CACHE_PATH=tmp_path)
    assert (result.json(), result.codes, result.stderr.count("gpushim: ")) == ([[0, 0], [0, 0]], ["ptx-healed"], 1)
    assert result.findings[0]["details"]["file"] == str(path)


@pytest.mark.parametrize("heal", ["ptx", "off"])
def test_a_device_link_with_machine_code_among_its_inputs_is_declined(tmp_path, heal):
    native = wrapped(CUBIN)
    path = library_exporting(tmp_path / "libk.so", first=wrapped(entry()), second=native, linked=wrapped(b""))
    job = EMBEDDED.replace('attempt(0x1466243B1, address("first")), ', "")
    result = with_driver(job, path, STAND_IN_GPUS=80, GPUSHIM_HEAL=heal, CUDA_CACHE_PATH=tmp_path)
    assert (result.json(), "-cudadevrt none" in result.stderr) == ([[222, 0]], True), result
    assert "ptx-healed" not in result.codes


@pytest.mark.parametrize(("tail", "codes"), [("b''", ["ptx-healed"]), ("b'//%d' % turn", ["ptx-healed", "jit-only"])])
def test_the_same_image_takes_room_in_the_cache_once(tmp_path, tail, codes):
    job = f"start()\nfor turn in range(9): cu.cuModuleLoadData(out(), {text()!r} + {tail})"
    options = {"CUDA_CACHE_PATH": tmp_path, "CUDA_CACHE_MAXSIZE": 6 * len(text())}
    assert with_driver(job, GPUSHIM_HEAL="ptx", **options).codes == codes


def test_a_library_that_is_not_used_is_not_healed(tmp_path):
    path = library_exporting(tmp_path / "libk.so", first=wrapped(entry()))
    job = "ctypes.CDLL(sys.argv[1]); start()"
    assert with_driver(job, path).codes == ["ptx-too-new"]
    assert with_driver(job, path, GPUSHIM_HEAL="ptx").findings == []


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"CUDA_CACHE_DISABLE": 1}, "turns the driver's cache off"),
        ({"CUDA_CACHE_MAXSIZE": 100}, "limited to 100 bytes"),
        ({"CUDA_CACHE_PATH": "/dev/null/cache"}, "cannot be written"),
        ({"CUDA_CACHE_PATH": None, "HOME": None}, "HOME is not set"),
    ],
)
def test_a_cache_that_will_not_serve_is_named(load, variables, why):
    code, _, result = load(text(), **variables)
    assert (code, result.codes) == (0, ["ptx-healed", "jit-only"])
    assert why in result.stderr


@pytest.mark.parametrize(("gpu", "offered"), [("H100@580", True), ("H100@570", False)])
def test_scan_offers_it_where_it_would_work(tmp_path, gpu, offered):
    scanned = Scanned(library_exporting(tmp_path / "libk.so", first=wrapped(entry())), f"--gpu={gpu}")
    assert scanned.loud
    offers = {each["help"].startswith("run the job with gpushim and GPUSHIM_HEAL=ptx") for each in scanned.findings}
    assert offers == {offered}


@pytest.mark.parametrize(
    ("flags", "inherited", "allowed"),
    [([], None, "allocator"), ([], "ptx", "allocator,ptx"), (["--heal=ptx"], None, "allocator,ptx")],
)
def test_choosing_an_allocator_allows_that_repair_alone(flags, inherited, allowed):
    result = cli("run", "--allocator=glibc", *flags, "--", "printenv", "GPUSHIM_HEAL", GPUSHIM_HEAL=inherited)
    assert result.stdout == allowed + "\n"


@pytest.mark.full
def test_the_newest_compiler_makes_the_same_code_under_either_label(tmp_path):
    """The evidence that the label changes no meaning. An instruction that it rules out is an error."""
    ptxas = tool_file("nvcc-newest/nvidia/cu13/bin/ptxas")

    def machine_code(source):
        (tmp_path / "k.ptx").write_text(source)
        if run(ptxas, "-arch=sm_90", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin").status != 0:
            return None
        sections = re.findall(r"\.text\.\w+", run(program("readelf"), "-SW", tmp_path / "k.cubin").stdout)
        return run("readelf", *(f"-x{name}" for name in sections), tmp_path / "k.cubin").stdout

    def lowered(source):
        return re.sub(r"(?m)^\.version .*", ".version 9.0", source)

    workout, newer = tool_file("newest-builds/workout.ptx").read_text(), (FIXTURES / "new_instruction.ptx").read_text()
    assert lowered(workout) != workout
    assert machine_code(workout) == machine_code(lowered(workout))
    assert len(machine_code(workout)) > 100_000
    assert (bool(machine_code(newer)), machine_code(lowered(newer))) == (True, None)
