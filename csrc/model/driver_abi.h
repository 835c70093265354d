// The few driver functions that gpushim hooks or calls, declared here so that building needs no CUDA toolkit.
// tests/hooks/test_declarations.py checks each type against the newest cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "model/driver_errors.h"

namespace gpushim::driver {

// A type of its own, so that a hook can pick it from any argument list.
enum class Ordinal : int {};

namespace abi {

using Context = struct OpaqueContext*;
using GreenContext = struct OpaqueGreenContext*;
using Stream = struct OpaqueStream*;
using Module = struct OpaqueModule*;
using Library = struct OpaqueLibrary*;
using Kernel = struct OpaqueKernel*;
using Function = struct OpaqueFunction*;
using Graph = struct OpaqueGraph*;
using GraphExec = struct OpaqueGraphExec*;
using GraphNode = struct OpaqueGraphNode*;
using Resources = struct OpaqueResources*;
using LinkState = struct OpaqueLinkState*;
using LogHandle = struct OpaqueLogHandle*;
using DeviceAddress = unsigned long long;
using Uuid = std::array<unsigned char, 16>;

// gpushim only passes these on.
struct Affinity;
struct ContextOptions;
struct VdpauResolver;
enum class LibraryOption : int {};
enum class LookupStatus : int {};
enum class LogLevel : int {};

enum class LinkInput : int { cubin, ptx, fatbin, object, archive };
enum class JitOption : int { error_log = 5, error_log_size = 6 };
enum class Attribute : int { major = 75, minor = 76 };

using LogCallback = void (*)(void* data, LogLevel level, char* message, size_t length);

using cuInit = Result(unsigned);
using cuDriverGetVersion = Result(int*);
using cuGetProcAddress = Result(const char*, void**, int, uint64_t);
using cuGetProcAddress_v2 = Result(const char*, void**, int, uint64_t, LookupStatus*);

using cuDevicePrimaryCtxRetain = Result(Context*, Ordinal);
using cuCtxCreate = Result(Context*, unsigned, Ordinal);
using cuCtxCreate_v2 = cuCtxCreate;
using cuCtxCreate_v3 = Result(Context*, Affinity*, int, unsigned, Ordinal);
using cuCtxCreate_v4 = Result(Context*, ContextOptions*, unsigned, Ordinal);
using cuGreenCtxCreate = Result(GreenContext*, Resources, Ordinal, unsigned);
using cuGLCtxCreate = cuCtxCreate;
using cuGLCtxCreate_v2 = cuCtxCreate;
using cuVDPAUCtxCreate = Result(Context*, unsigned, Ordinal, uint32_t, VdpauResolver*);
using cuVDPAUCtxCreate_v2 = cuVDPAUCtxCreate;
using cuCtxGetCurrent = Result(Context*);
using cuCtxSetCurrent = Result(Context);

using cuStreamCreate = Result(Stream*, unsigned);
using cuStreamCreateWithPriority = Result(Stream*, unsigned, int);
using cuGreenCtxStreamCreate = Result(Stream*, GreenContext, unsigned, int);

using cuModuleLoad = Result(Module*, const char*);
using cuModuleLoadData = Result(Module*, const void*);
using cuModuleLoadDataEx = Result(Module*, const void*, unsigned, JitOption*, void**);
using cuModuleLoadFatBinary = Result(Module*, const void*);
using cuLibraryLoadData = Result(Library*, const void*, JitOption*, void**, unsigned, LibraryOption*, void**, unsigned);
using cuLibraryLoadFromFile = Result(Library*, const char*, JitOption*, void**, unsigned, LibraryOption*, void**,
                                     unsigned);
using cuLibraryUnload = Result(Library);
using cuLibraryGetKernel = Result(Kernel*, Library, const char*);
using cuLibraryGetModule = Result(Module*, Library);
using cuLibraryGetGlobal = Result(DeviceAddress*, size_t*, Library, const char*);
using cuLibraryGetManaged = cuLibraryGetGlobal;
using cuLibraryGetUnifiedFunction = Result(void**, Library, const char*);
using cuLibraryGetKernelCount = Result(unsigned*, Library);
using cuLibraryEnumerateKernels = Result(Kernel*, unsigned, Library);
using cuKernelGetFunction = Result(Function*, Kernel);
using cuLinkAddData = Result(LinkState, LinkInput, void*, size_t, const char*, unsigned, JitOption*, void**);
using cuLinkAddData_v2 = cuLinkAddData;
using cuLinkAddFile = Result(LinkState, LinkInput, const char*, unsigned, JitOption*, void**);
using cuLinkAddFile_v2 = cuLinkAddFile;

using cuModuleUnload = Result(Module);
using cuKernelGetLibrary = Result(Library*, Kernel);
using cuKernelGetName = Result(const char**, Kernel);
using cuCtxGetDevice = Result(Ordinal*);
using cuDeviceGetCount = Result(int*);
using cuDeviceGetName = Result(char*, int, Ordinal);
using cuDeviceGetUuid_v2 = Result(Uuid*, Ordinal);
using cuDeviceGetAttribute = Result(int*, Attribute, Ordinal);
using cuDevicePrimaryCtxGetState = Result(Ordinal, unsigned*, int*);
using cuLogsRegisterCallback = Result(LogCallback, void*, LogHandle*);

// For the trail of launches.
enum class CaptureStatus : int { none, active };
enum class CaptureMode : int { relaxed = 2 };
enum class NodeType : int { kernel = 0, graph = 4, conditional = 13 };
enum class PointerAttribute : int { memory_type = 2 };
inline constexpr uintptr_t per_thread_stream = 2;
inline constexpr unsigned portable_and_mapped = 1 | 2;
struct LaunchConfig {
  std::array<unsigned, 7> sizes;
  Stream stream;
  void* attributes;
  unsigned attribute_count;
};
using cuLaunchKernelEx = Result(const LaunchConfig*, Function, void**, void**);
using cuCtxPushCurrent_v2 = Result(Context);
using cuCtxPopCurrent_v2 = Result(Context*);
using cuStreamGetCtx = Result(Stream, Context*);
using cuStreamGetId = Result(Stream, unsigned long long*);
using cuMemHostRegister_v2 = Result(void*, size_t, unsigned);
using cuMemHostGetDevicePointer_v2 = Result(DeviceAddress*, void*, unsigned);
using cuPointerGetAttribute = Result(void*, PointerAttribute, DeviceAddress);
using cuStreamWriteValue32_v2 = Result(Stream, DeviceAddress, uint32_t, unsigned);
using cuMemsetD32Async = Result(DeviceAddress, unsigned, size_t, Stream);
using cuStreamIsCapturing = Result(Stream, CaptureStatus*);
using cuStreamGetCaptureInfo_v2 = Result(Stream, CaptureStatus*, uint64_t*, Graph*, const GraphNode**, size_t*);
using cuStreamEndCapture = Result(Stream, Graph*);
using cuThreadExchangeStreamCaptureMode = Result(CaptureMode*);
using cuGraphGetNodes = Result(Graph, GraphNode*, size_t*);
using cuGraphNodeGetType = Result(GraphNode, NodeType*);
using cuFuncGetName = Result(const char**, Function);
using cuFuncGetModule = Result(Module*, Function);

// For doctor's test of a GPU.
using cuDeviceGet = Result(Ordinal*, int);
using cuModuleGetFunction = Result(Function*, Module, const char*);
using cuMemAlloc_v2 = Result(DeviceAddress*, size_t);
using cuMemcpyHtoD_v2 = Result(DeviceAddress, const void*, size_t);
using cuMemcpyDtoH_v2 = Result(void*, DeviceAddress, size_t);
using cuMemsetD32_v2 = Result(DeviceAddress, unsigned, size_t);
using cuLaunchKernel = Result(Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
                              void**, void**);
using cuCtxSynchronize = Result();

}  // namespace abi
}  // namespace gpushim::driver
