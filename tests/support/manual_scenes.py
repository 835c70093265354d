"""For each heading of the manual that shows a command's output, the situation in which it is run.

A scene fills a folder, which stands for the root directory, and yields the variables for the command.
"""

from contextlib import ExitStack, contextmanager

from . import device_code
from .allocators import allocator
from .cluster import fault, write_jobs
from .gpu import answer_program
from .libraries import calling, defining, library, record
from .process import SELFTEST
from .queueing import Job
from .stand_in import PRELUDE, driver_copy, fake_machine, stand_in_nvml

SCENES = {}
SITE = "venv/site-packages"


def scene(*headings):
    def register(function):
        SCENES.update(dict.fromkeys(headings, contextmanager(function)))

    return register


def on_stand_in(root, code, gpus=1, **variables):
    (root / "train.py").write_text(PRELUDE.replace("import gpushim\n", "") + code)
    path = f"{SELFTEST}:{stand_in_nvml().parent}"
    return {
        "LD_LIBRARY_PATH": path,
        "CUDA_VISIBLE_DEVICES": None,
        **fake_machine(root / "node", gpus=gpus),
        **variables,
    }


def faulting(root, kernel, line):
    job = Job(root)
    code = f"""
        class F: cross_entropy = staticmethod(launch)
        scatter_rows, logits, labels = launch, {kernel!r}, 0
        def step():
            {line}
        step()
        sync()
    """
    job.command(code)
    return job.variables(preload=False, GPUSHIM_LOCATE=None)


@scene("An illegal memory access was encountered")
def illegal_address(root):
    yield faulting(root, "bad_scatter", "scatter_rows(logits, labels)")


@scene("Device-side assert triggered")
def failed_assertion(root):
    yield faulting(root, "assert_labels", "loss = F.cross_entropy(logits, labels)")


def loading(root, name):
    file = device_code.place(device_code.image(name), root / "opt/ops" / f"kernels.{name.partition('.')[2]}")
    return f"start(); exit(cu.cuModuleLoad(out(), {bytes(file)}))"


@scene("No kernel image is available for execution on the device")
def wrong_architecture(root):
    yield on_stand_in(root, loading(root, "sm_80.fatbin"))


@scene("The provided PTX was compiled with an unsupported toolchain")
def new_ptx(root):
    code = loading(root, "compute_90.ptx")
    ptx = root / "opt/ops/kernels.ptx"
    ptx.write_text(ptx.read_text().replace(".version 9.0", ".version 9.2"))
    yield on_stand_in(root, code)


@scene("CUDA driver version is insufficient for CUDA runtime version")
def old_driver(root):
    (root / "train").symlink_to(answer_program())
    driver = driver_copy(root / "driver", "550.54.15")
    yield {"LD_LIBRARY_PATH": driver, "STAND_IN_VERSION": 12040, **fake_machine(root / "node", module="550.54.15")}


@scene("Unknown error")
def transient_error(root):
    yield on_stand_in(root, "start()", STAND_IN_FAIL="cuInit=999x2")


@scene("CUDA-capable device(s) is/are busy or unavailable")
def exclusive_gpu(root):
    yield on_stand_in(
        root, "exit(start())", STAND_IN_FAIL="cuCtxCreate=46", STAND_IN_NVML="busy mode=3", GPUSHIM_RETRY="20ms"
    )


@scene("Invalid device ordinal")
def bad_ordinal(root):
    yield on_stand_in(root, "start(); exit(use(1))", gpus=4, CUDA_VISIBLE_DEVICES=2)


@scene("Out of memory")
def full_gpu(root):
    yield on_stand_in(root, "start(); cu.stand_in_log(b'Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAlloc_v2')")


def cuda_wheel(root, stem, soname, release, function):
    file = library(root / SITE / "nvidia" / stem / "lib" / soname, defining(function))
    record(root / SITE, f"nvidia_{stem}_cu12", release, f"nvidia/{stem}")
    return file


@scene("Undefined symbol", "Cure a wrong library")
def shadowed_library(root):
    own = cuda_wheel(root, "nvjitlink", "libnvJitLink.so.12", "12.4.127", "__nvJitLinkCreate_12_4")
    library(root / "opt/cuda-12.1/lib64" / own.name)
    path = root / SITE / "nvidia/cusparse/lib/libcusparse.so.12"
    library(path, calling("__nvJitLinkCreate_12_4"), links=[own], run_path=own.parent)
    (root / "train.py").write_text(f"import ctypes; ctypes.CDLL({str(path)!r})")
    yield {"LD_LIBRARY_PATH": root / "opt/cuda-12.1/lib64"}


def provider(root):
    needed = cuda_wheel(root, "cudnn", "libcudnn.so.8", "8.9.2.26", "cudnnCreate")
    return str(library(root / SITE / "runtime/libprovider.so", calling("cudnnCreate"), links=[needed]))


@scene("Cannot open shared object file")
def library_off_the_path(root):
    yield on_stand_in(root, f"ctypes.CDLL({provider(root)!r})")


@scene("A job that runs on the CPU")
def falling_back(root):
    variables = on_stand_in(root, "")
    (root / "train.py").write_text(f"import ctypes\ntry: ctypes.CDLL({provider(root)!r})\nexcept OSError: pass")
    yield variables


@scene("free(): invalid pointer")
def two_allocators(root):
    source = "#include <stdlib.h>\nvoid release(void* block) { free(block); }"
    plugin = library(
        root / "opt/ops/libops.so", source, links=[allocator("mimalloc")], run_path=allocator("mimalloc").parent
    )
    (root / "train.py").write_text(f"import ctypes, os; ctypes.CDLL({str(plugin)!r}, os.RTLD_DEEPBIND)")
    yield {}


@scene("Cannot allocate memory in static TLS block")
def static_tls(root):
    source = "static __thread char block[100000]; char* get(void) { return block; }"
    plugin = library(root / "opt/ops/libops.so", source, flags=["-ftls-model=initial-exec"])
    (root / "train.py").write_text(f"import ctypes; ctypes.CDLL({str(plugin)!r})")
    yield {}


@scene("A job that hangs")
def late_rank(root):
    code = """
        launch("load_batch")
        if os.environ["RANK"] != "5":
            launch("ncclDevKernel_AllReduce")
        pause()
    """
    job = Job(root)
    with ExitStack() as stack:
        for rank in range(8):  # with a job of their own, since other tests' processes are listed too
            stack.enter_context(job.paused(code, RANK=rank, SLURM_JOB_ID=9001))
        yield {}


@scene("Find the bad node")
def flaky_node(root):
    (root / "shared/gpushim").mkdir(parents=True)
    retried = fault(
        summary="cuInit failed with 999 (CUDA_ERROR_UNKNOWN), and worked at try 2, after 9 ms", call="cuInit"
    )
    write_jobs(root / "shared/gpushim", lambda job, host, gpu: host == "n03" and job > 3 and [retried])
    yield {}


@scene("Drain it")
def broken_node(root):
    yield on_stand_in(root, "", STAND_IN_NVML="recovery=1")
