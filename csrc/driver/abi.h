// The few driver functions that gpushim hooks or calls, declared here so that building needs no CUDA toolkit.
// tests/unit/driver_abi_test.cpp checks them against cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpushim::driver {

using Result = int;
// A type of its own, so that a hook can pick it from any argument list.
enum class Ordinal : int {};

namespace abi {

using Handle = void*;
using Out = void**;
using LogCallback = void (*)(void* data, int level, char* message, size_t length);

using cuInit = Result(unsigned);
using cuDriverGetVersion = Result(int*);
using cuGetProcAddress = Result(const char*, Out, int, uint64_t);
using cuGetProcAddress_v2 = Result(const char*, Out, int, uint64_t, int*);

using cuDevicePrimaryCtxRetain = Result(Out, Ordinal);
using cuCtxCreate = Result(Out, unsigned, Ordinal);
using cuCtxCreate_v2 = cuCtxCreate;
using cuCtxCreate_v3 = Result(Out, void*, int, unsigned, Ordinal);
using cuCtxCreate_v4 = Result(Out, void*, unsigned, Ordinal);
using cuGreenCtxCreate = Result(Out, Handle, Ordinal, unsigned);
using cuGLCtxCreate = cuCtxCreate;
using cuGLCtxCreate_v2 = cuCtxCreate;
using cuVDPAUCtxCreate = Result(Out, unsigned, Ordinal, uint32_t, void*);
using cuVDPAUCtxCreate_v2 = cuVDPAUCtxCreate;
using cuCtxGetCurrent = Result(Out);

using cuStreamCreate = Result(Out, unsigned);
using cuStreamCreateWithPriority = Result(Out, unsigned, int);
using cuGreenCtxStreamCreate = Result(Out, Handle, unsigned, int);

using cuModuleLoad = Result(Out, const char*);
using cuModuleLoadData = Result(Out, const void*);
using cuModuleLoadDataEx = Result(Out, const void*, unsigned, int*, void**);
using cuModuleLoadFatBinary = Result(Out, const void*);
using cuLibraryLoadData = Result(Out, const void*, int*, void**, unsigned, int*, void**, unsigned);
using cuLibraryLoadFromFile = Result(Out, const char*, int*, void**, unsigned, int*, void**, unsigned);
using cuLibraryUnload = Result(Handle);
using cuLibraryGetKernel = Result(Out, Handle, const char*);
using cuLibraryGetModule = Result(Out, Handle);
using cuLibraryGetGlobal = Result(uint64_t*, size_t*, Handle, const char*);
using cuLibraryGetManaged = cuLibraryGetGlobal;
using cuLibraryGetUnifiedFunction = Result(Out, Handle, const char*);
using cuLibraryGetKernelCount = Result(unsigned*, Handle);
using cuLibraryEnumerateKernels = Result(Out, unsigned, Handle);
using cuKernelGetFunction = Result(Out, Handle);

using cuKernelGetLibrary = Result(Out, Handle);
using cuKernelGetName = Result(const char**, Handle);
using cuCtxGetDevice = Result(Ordinal*);
using cuDeviceGetCount = Result(int*);
using cuDeviceGetName = Result(char*, int, Ordinal);
using cuDeviceGetUuid_v2 = Result(void*, Ordinal);
using cuDeviceGetAttribute = Result(int*, int, Ordinal);
using cuLogsRegisterCallback = Result(LogCallback, void*, Out);

inline constexpr int attribute_major = 75;
inline constexpr int attribute_minor = 76;

}  // namespace abi
}  // namespace gpushim::driver
