"""The hand-written CUDA and NVML declarations and the table of errors, against the newest real headers."""

import re

import pytest

from support.process import ROOT, run
from support.tools import tool_file

DRIVER, NVML, ERRORS = (
    ROOT / "csrc" / name for name in ["model/driver_abi.h", "model/nvml_abi.h", "model/driver_errors.cpp"]
)
TRAIL_HOOKS = ROOT / "csrc/preload/trail/hooks.cpp"
# What each of gpushim's own types stands for. Any other type must be the very same.
TYPES = {
    "abi::Context": "CUcontext",
    "abi::GreenContext": "CUgreenCtx",
    "abi::Stream": "CUstream",
    "abi::Module": "CUmodule",
    "abi::Library": "CUlibrary",
    "abi::Kernel": "CUkernel",
    "abi::Function": "CUfunction",
    "abi::Graph": "CUgraph",
    "abi::GraphNode": "CUgraphNode",
    "abi::CaptureStatus": "CUstreamCaptureStatus",
    "abi::CaptureMode": "CUstreamCaptureMode",
    "abi::NodeType": "CUgraphNodeType",
    "abi::PointerAttribute": "CUpointer_attribute",
    "abi::LaunchConfig": "CUlaunchConfig",
    "abi::Resources": "CUdevResourceDesc",
    "abi::LinkState": "CUlinkState",
    "abi::LinkInput": "CUjitInputType",
    "abi::LogHandle": "CUlogsCallbackHandle",
    "abi::Uuid": "CUuuid",
    "abi::Affinity*": "CUexecAffinityParam*",
    "abi::ContextOptions*": "CUctxCreateParams*",
    "abi::VdpauResolver*": "VdpGetProcAddress*",
    "abi::JitOption": "CUjit_option",
    "abi::LibraryOption": "CUlibraryOption",
    "abi::LookupStatus": "CUdriverProcAddressQueryResult",
    "abi::LogLevel": "CUlogLevel",
    "abi::Attribute": "CUdevice_attribute",
    "nvml::Device": "nvmlDevice_t",
    "nvml::Process": "nvmlProcessInfo_v2_t",
    "nvml::Memory": "nvmlMemory_t",
    "nvml::DetailedMemory": "nvmlMemory_v2_t",
    "nvml::PciInfo": "nvmlPciInfo_t",
    "nvml::FieldValue": "nvmlFieldValue_t",
    "nvml::UnrepairableMemory": "nvmlUnrepairableMemoryStatus_v1_t",
    "nvml::SramErrors": "nvmlEccSramErrorStatus_v1_t",
    "nvml::FabricInfo": "nvmlGpuFabricInfo_v3_t",
    "nvml::ErrorKind": "nvmlMemoryErrorType_t",
    "nvml::Counter": "nvmlEccCounterType_t",
    "nvml::Switch": "nvmlEnableState_t",
    "nvml::ComputeMode": "nvmlComputeMode_t",
}
FIELDS = {
    "abi::LaunchConfig": {"stream": "hStream"},
    "nvml::Process": {
        "pid": "pid",
        "bytes": "usedGpuMemory",
        "gpu_instance": "gpuInstanceId",
        "compute_instance": "computeInstanceId",
    },
    "nvml::Memory": {"total": "total", "free": "free", "used": "used"},
    "nvml::DetailedMemory": {"version": "version", "reserved": "reserved", "used": "used"},
    "nvml::SramErrors": {"is_past_threshold": "bThresholdExceeded"},
    "nvml::FabricInfo": {
        "status": "status",
        "state": "state",
        "health_mask": "healthMask",
        "health_summary": "healthSummary",
    },
    "nvml::PciInfo": {"address": "busId"},
    "nvml::FieldValue": {"id": "fieldId", "scope": "scopeId", "result": "nvmlReturn", "value": "value"},
}
CONSTANTS = {
    "abi::CaptureStatus::active": "CU_STREAM_CAPTURE_STATUS_ACTIVE",
    "abi::CaptureMode::relaxed": "CU_STREAM_CAPTURE_MODE_RELAXED",
    "abi::NodeType::kernel": "CU_GRAPH_NODE_TYPE_KERNEL",
    "abi::NodeType::graph": "CU_GRAPH_NODE_TYPE_GRAPH",
    "abi::NodeType::conditional": "CU_GRAPH_NODE_TYPE_CONDITIONAL",
    "abi::PointerAttribute::memory_type": "CU_POINTER_ATTRIBUTE_MEMORY_TYPE",
    "abi::portable_and_mapped": "CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP",
    "nvml::success": "NVML_SUCCESS",
    "nvml::not_supported": "NVML_ERROR_NOT_SUPPORTED",
    "nvml::no_permission": "NVML_ERROR_NO_PERMISSION",
    "nvml::insufficient_size": "NVML_ERROR_INSUFFICIENT_SIZE",
    "nvml::insufficient_power": "NVML_ERROR_INSUFFICIENT_POWER",
    "nvml::interrupt_trouble": "NVML_ERROR_IRQ_ISSUE",
    "nvml::function_not_found": "NVML_ERROR_FUNCTION_NOT_FOUND",
    "nvml::gpu_is_lost": "NVML_ERROR_GPU_IS_LOST",
    "nvml::reset_required": "NVML_ERROR_RESET_REQUIRED",
    "nvml::recovery_action_field": "NVML_FI_DEV_GET_GPU_RECOVERY_ACTION",
    "nvml::ErrorKind::uncorrected": "NVML_MEMORY_ERROR_TYPE_UNCORRECTED",
    "nvml::Counter::since_load": "NVML_VOLATILE_ECC",
    "nvml::Switch::off": "NVML_FEATURE_DISABLED",
    "nvml::ComputeMode::shared": "NVML_COMPUTEMODE_DEFAULT",
    "nvml::DetailedMemory().version": "nvmlMemory_v2",
    "nvml::SramErrors().version": "nvmlEccSramErrorStatus_v1",
    "nvml::FabricInfo().version": "nvmlGpuFabricInfo_v3",
    "nvml::fabric_without_summary": "nvmlGpuFabricInfo_v2",
    "nvml::fabric_not_supported": "NVML_GPU_FABRIC_STATE_NOT_SUPPORTED",
    "nvml::fabric_completed": "NVML_GPU_FABRIC_STATE_COMPLETED",
    "nvml::invalid_argument": "NVML_ERROR_INVALID_ARGUMENT",
    "nvml::library_not_found": "NVML_ERROR_LIBRARY_NOT_FOUND",
    "nvml::version_mismatch": "NVML_ERROR_ARGUMENT_VERSION_MISMATCH",
    "nvml::deprecated": "NVML_ERROR_DEPRECATED",
}
PRELUDE = """
#include <type_traits>
using namespace gpushim::sys;
namespace abi = gpushim::driver::abi;
// Only these two headers' few types are needed.
typedef unsigned GLuint, GLenum, VdpDevice, VdpVideoSurface, VdpOutputSurface;
typedef int VdpGetProcAddress(VdpDevice, unsigned, void**);
// With these the headers declare each function's older forms too.
#define __CUDA_API_VERSION_INTERNAL
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "cuda.h"
#include "cudaGL.h"
#include "cudaVDPAU.h"
#include "nvml.h"

template <class T> struct Real { using type = T; };
template <class T> struct Real<T*> { using type = typename Real<T>::type*; };
template <class T> struct Real<const T> { using type = const typename Real<T>::type; };
template <class R, class... Args> struct Real<R(Args...)> { using type = R(typename Real<Args>::type...); };
template <class Ours, class Theirs> constexpr bool same = false;
template <class... Ours, class R, class... Theirs> constexpr bool same<int(Ours...), R(Theirs...)> =
    sizeof(R) == sizeof(int) && std::is_same_v<typename Real<void(Ours...)>::type, void(Theirs...)>;
// It takes so many words, and the one at `stream`, unless that is -1, is a stream.
template <int count, int stream, class Theirs> constexpr bool takes = false;
template <int count, int stream, class... Args> constexpr bool takes<count, stream, CUresult(Args...)> =
    sizeof...(Args) == count && ((sizeof(Args) <= 8 && std::is_scalar_v<Args>) && ...) &&
    std::array<bool, sizeof...(Args) + 1>{true, std::is_same_v<Args, CUstream>...}[stream + 1];
static_assert(int(abi::Attribute::major) == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(int(abi::JitOption::error_log) == CU_JIT_ERROR_LOG_BUFFER);
static_assert(int(abi::JitOption::error_log_size) == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
static_assert(int(abi::Attribute::minor) == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
"""


def header(name):
    return tool_file(f"newest-headers/nvidia/*/include/{name}").read_text()


def mismatches(folder, driver=None, nvml=None, hooks=None):
    """The functions and types that do not match."""
    driver, nvml = driver or DRIVER.read_text(), nvml or NVML.read_text()
    (folder / "GL").mkdir()
    (folder / "GL/gl.h").touch()
    for name in ["cuda.h", "cudaGL.h", "cudaVDPAU.h", "nvml.h"]:
        # A device is a plain int there, which could trade places with any other.
        text = header(name).replace("typedef int CUdevice_v1;", "typedef gpushim::driver::Ordinal CUdevice_v1;")
        (folder / name).write_text(text)
    lines = [driver, nvml, PRELUDE]
    for ours, theirs in TYPES.items():
        lines.append(f"template <> struct Real<{ours}> {{ using type = {theirs}; }};")
        lines.append(f'static_assert(sizeof({ours}) == sizeof({theirs}), "[{ours}]");')
        for own, real in FIELDS.get(ours, {}).items():
            for measure in ["offsetof({}, {})", "sizeof({}::{})"]:
                lines.append(
                    f'static_assert({measure.format(ours, own)} == {measure.format(theirs, real)}, "[{ours}]");'
                )
    lines += [f'static_assert(long({ours}) == long({theirs}), "[{ours}]");' for ours, theirs in CONSTANTS.items()]
    functions = [("abi", name) for name in re.findall(r"^using (cu\w+) =", driver, re.MULTILINE)]
    functions += [("nvml", name) for name in re.findall(r"^using (nvml\w+) =", nvml, re.MULTILINE)]
    assert len(functions) > 40
    for space, name in functions:
        lines.append(f'#undef {name}\nstatic_assert(same<{space}::{name}, decltype(::{name})>, "[{name}]");')
    wrapped = re.findall(r"GPUSHIM_[A-Z]+\((cu\w+), (\d+), \w+(?:<(\d+)>)?", hooks or TRAIL_HOOKS.read_text())
    assert len(wrapped) > 60
    for name, count, stream in wrapped:
        lines.append(f'#undef {name}\nstatic_assert(takes<{count}, {stream or -1}, decltype(::{name})>, "[{name}]");')
    result = run(
        "g++",
        "-std=c++20",
        "-fsyntax-only",
        "-w",
        f"-I{folder}",
        f"-I{ROOT}/csrc",
        "-xc++",
        "-",
        input="\n".join(lines),
    )
    failed = re.findall(r"static assertion failed: \[(.*)\]", result.stderr)
    assert result.stderr.count("error:") == len(failed), result.stderr
    return set(failed)


def test_every_declaration_has_the_real_types(tmp_path):
    assert mismatches(tmp_path) == set()


def test_a_swapped_argument_or_field_is_caught(tmp_path):
    driver = DRIVER.read_text().replace("(char*, int, Ordinal)", "(char*, Ordinal, int)")
    driver = driver.replace("(Function*, Kernel)", "(Kernel*, Function)")
    nvml = NVML.read_text().replace("total;\n  uint64_t free", "free;\n  uint64_t total")
    nvml = nvml.replace("gpu_is_lost = 15", "gpu_is_lost = 14")
    caught = {"cuDeviceGetName", "cuKernelGetFunction", "nvml::Memory", "nvml::gpu_is_lost"}
    hooks = TRAIL_HOOKS.read_text().replace("Launch, 2, Replays<1>", "Launch, 2, Replays<0>").replace(", 11,", ", 10,")
    assert mismatches(tmp_path, driver, nvml, hooks) == caught | {"cuGraphLaunch", "cuLaunchKernel"}


@pytest.fixture
def real_errors():
    """Each one's name and comment, by its code."""
    body = re.search(r"typedef enum cudaError_enum \{(.*?)\} CUresult;", header("cuda.h"), re.DOTALL)[1]
    found = re.findall(r"(.*?)^\s*CUDA_ERROR_(\w+)\s*= (\d+)", body, re.DOTALL | re.MULTILINE)
    return {code: (name, " ".join(comment.replace("*", " ").split())) for comment, name, code in found}


@pytest.fixture
def our_errors():
    return {code: (name, kind) for code, name, kind in re.findall(r'\{(\d+), "(\w+)", (\w+)\}', ERRORS.read_text())}


def test_the_table_has_every_error_by_its_name(real_errors, our_errors):
    assert len(real_errors) > 100
    assert {code: row[0] for code, row in our_errors.items()} == {code: row[0] for code, row in real_errors.items()}


@pytest.mark.parametrize(("kind", "words"), [("sticky", "terminated and relaunched"), ("passing", "retry|retried")])
def test_what_the_header_says_of_an_error_is_its_class(kind, words, real_errors, our_errors):
    documented = [code for code, (_, comment) in real_errors.items() if re.search(words, comment)]
    assert documented
    assert {code: our_errors[code][1] for code in documented} == dict.fromkeys(documented, kind)
