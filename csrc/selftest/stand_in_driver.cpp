// A small libcuda.so.1 for machines without a GPU. It runs no kernel, and proves nothing about the real driver.
//
// It is steered by variables:
//   STAND_IN_FAIL     cuInit=999x2,cuStreamCreate=46: these calls fail with these codes, so many times or for ever.
//                     A name covers all forms of its function; cuCtxCreate@1 is for device 1 alone.
//   STAND_IN_GPUS     90,80: the devices' architectures (default 90)
//   STAND_IN_VERSION  the driver's CUDA version (default 13000)
//   STAND_IN_SAVE     a file to which each image is written as it is compiled

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"
#include "model/driver_abi.h"
#include "model/driver_errors.h"
#include "selftest/stand_in_images.h"

using namespace gpushim;
using namespace gpushim::driver;

namespace {

constexpr Result invalid_context = 201;

std::atomic<pid_t> initialised_in{0};
// A context's handle is the address of its device's entry, which says whether the primary one is active.
using Context = std::atomic<bool>;
std::array<Context, 64> contexts;
thread_local Context* current_context = nullptr;
std::atomic<abi::LogCallback> log_callback{nullptr};
std::array<std::atomic<int>, 16> failures_made;

struct Library {
  stand_in::Image image;
  const void* data;
};

struct Kernel {
  Library* library;
  std::string name;
};

int number_or(std::string_view text, int fallback) { return take_number(text).value_or(fallback); }

std::vector<int> gpus() {
  std::vector<int> archs;
  for (const auto word : split(environment("STAND_IN_GPUS"), ",")) archs.push_back(number_or(word, 0));
  return archs.empty() ? std::vector{90} : archs;
}

int version() { return number_or(environment("STAND_IN_VERSION"), 13000); }

Result planned_failure(std::string_view function, int device = 0) {
  const auto rules = split(environment("STAND_IN_FAIL"), ",");
  for (size_t i = 0; i < rules.size() && i < failures_made.size(); ++i) {
    const auto sides = split(rules[i], "=");
    if (sides.size() != 2 || (sides[0] != function && sides[0] != cat(function, '@', device))) continue;
    const auto numbers = split(sides[1], "x");
    if (numbers.size() == 1 || failures_made[i]++ < number_or(numbers[1], 0)) return number_or(numbers[0], 0);
  }
  return success;
}

Result ready() { return initialised_in == getpid() ? success : not_initialised; }

Result create(std::string_view function, void** out, int device) {
  if (const Result result = ready()) return result;
  if (out == nullptr) return invalid_value;
  if (const Result result = planned_failure(function, device)) return result;
  *out = &failures_made;
  return success;
}

int device_of(const void* context) {
  return context != nullptr ? static_cast<int>(static_cast<const Context*>(context) - contexts.data()) : -1;
}

Result check_device(std::string_view function, Ordinal ordinal) {
  const int device = static_cast<int>(ordinal);
  if (const Result result = ready()) return result;
  return device < 0 || device >= std::ssize(gpus()) ? invalid_device : planned_failure(function, device);
}

// As with a primary or a green context, the thread's current one stays as it is.
Result create_context(void** out, Ordinal device) {
  const Result result = ready() == success && out == nullptr ? invalid_value : check_device("cuCtxCreate", device);
  if (result != success) return result;
  *out = &contexts.at(static_cast<size_t>(device));
  return success;
}

Result create_current_context(void** out, Ordinal device) {
  const Result result = create_context(out, device);
  if (result == success) current_context = static_cast<Context*>(*out);
  return result;
}

Result create_in(const void* context, std::string_view function, void** out) {
  return ready() == success && context == nullptr ? invalid_context : create(function, out, device_of(context));
}

Result create_stream(void** out) { return create_in(current_context, "cuStreamCreate", out); }

// Without a context, a library is asked to suit every device.
Result judge(const stand_in::Image& image, const void* data) {
  stand_in::save_image(data);
  if (const Result result = planned_failure("image")) return result;
  for (const int gpu : current_context != nullptr ? std::vector{gpus()[device_of(current_context)]} : gpus()) {
    if (const Result result = answer(image, gpu, version())) return result;
  }
  return success;
}

Result load_module(void** out, const void* data) {
  const Result result = data == nullptr ? invalid_value : create_in(current_context, "cuModuleLoad", out);
  return result != success ? result : judge(stand_in::read_image(data), data);
}

Result load_library(void** out, const void* data) {
  const Result result = data == nullptr ? invalid_value : create("cuLibraryLoad", out, 0);
  if (result == success) *out = new Library{stand_in::read_image(data), data};
  return result;
}

Result load_file(Result (*load)(void**, const void*), void** out, const char* path) {
  constexpr Result file_not_found = 301;
  if (path == nullptr || !sys::exists(path)) return path == nullptr ? invalid_value : file_not_found;
  return load(out, (sys::read_file(path) + std::string(64, '\0')).data());
}

Result use(void* handle) {
  const auto* library = static_cast<Library*>(handle);
  return library == nullptr ? invalid_value : judge(library->image, library->data);
}

void* resolve(std::string_view name, int wanted_version);

}  // namespace

// NOLINTBEGIN(readability-named-parameter,readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

Result cuInit(unsigned) {
  if (initialised_in != 0) return ready();
  const Result result = planned_failure("cuInit");
  if (result == success) initialised_in = getpid();
  return result;
}

Result cuDriverGetVersion(int* out) {
  *out = version();
  return planned_failure("cuDriverGetVersion");
}

Result cuGetProcAddress_v2(const char* name, void** out, int wanted_version, uint64_t, int* status) {
  if (name == nullptr || out == nullptr) return invalid_value;
  *out = resolve(name, wanted_version);
  if (status != nullptr) *status = *out != nullptr ? 0 : 1;
  return success;
}

Result cuGetProcAddress(const char* name, void** out, int wanted_version, uint64_t flags) {
  constexpr Result not_found = 500;
  const Result result = cuGetProcAddress_v2(name, out, wanted_version, flags, nullptr);
  return result == success && *out == nullptr ? not_found : result;
}

Result cuDeviceGetCount(int* out) {
  *out = static_cast<int>(gpus().size());
  return ready();
}

Result cuDeviceGetName(char* out, int size, Ordinal device) {
  std::strncpy(out, "Stand-in GPU", size);
  return check_device("cuDeviceGetName", device);
}

Result cuDeviceGetUuid_v2(void* out, Ordinal device) {
  std::memset(out, 0xa0 + static_cast<int>(device), 16);
  return check_device("cuDeviceGetUuid", device);
}

Result cuDeviceGetAttribute(int* out, abi::Attribute attribute, Ordinal device) {
  if (const Result result = check_device("cuDeviceGetAttribute", device)) return result;
  const int arch = gpus()[static_cast<size_t>(device)];
  *out = attribute == abi::Attribute::major ? arch / 10 : attribute == abi::Attribute::minor ? arch % 10 : 0;
  return success;
}

Result cuDevicePrimaryCtxRetain(void** out, Ordinal device) {
  const Result result = create_context(out, device);
  if (result == success) *static_cast<Context*>(*out) = true;
  return result;
}

Result cuDevicePrimaryCtxGetState(Ordinal device, unsigned* flags, int* active) {
  if (const Result result = check_device("cuDevicePrimaryCtxGetState", device)) return result;
  *flags = 0;
  *active = contexts.at(static_cast<size_t>(device)) ? 1 : 0;
  return success;
}

Result cuGreenCtxCreate(void** out, void*, Ordinal device, unsigned) { return create_context(out, device); }
Result cuCtxCreate(void** out, unsigned, Ordinal device) { return create_current_context(out, device); }
Result cuCtxCreate_v2(void** out, unsigned, Ordinal device) { return create_current_context(out, device); }
Result cuCtxCreate_v3(void** out, void*, int, unsigned, Ordinal device) { return create_current_context(out, device); }
Result cuCtxCreate_v4(void** out, void*, unsigned, Ordinal device) { return create_current_context(out, device); }
Result cuGLCtxCreate(void** out, unsigned, Ordinal device) { return create_current_context(out, device); }
Result cuGLCtxCreate_v2(void** out, unsigned, Ordinal device) { return create_current_context(out, device); }
Result cuVDPAUCtxCreate(void** out, unsigned, Ordinal device, uint32_t, void*) {
  return create_current_context(out, device);
}
Result cuVDPAUCtxCreate_v2(void** out, unsigned, Ordinal device, uint32_t, void*) {
  return create_current_context(out, device);
}

Result cuCtxSetCurrent(void* context) {
  current_context = static_cast<Context*>(context);
  return ready();
}

Result cuCtxGetCurrent(void** out) {
  *out = current_context;
  return ready();
}

Result cuCtxGetDevice(Ordinal* out) {
  *out = static_cast<Ordinal>(device_of(current_context));
  return current_context != nullptr ? ready() : invalid_context;
}

Result cuStreamCreate(void** out, unsigned) { return create_stream(out); }
Result cuStreamCreateWithPriority(void** out, unsigned, int) { return create_stream(out); }
Result cuGreenCtxStreamCreate(void** out, void* context, unsigned, int) {
  return create_in(context, "cuStreamCreate", out);
}

Result cuModuleLoad(void** out, const char* path) { return load_file(load_module, out, path); }
Result cuModuleLoadData(void** out, const void* data) { return load_module(out, data); }

Result cuModuleLoadDataEx(void** out, const void* data, unsigned count, const abi::JitOption* names, void** values) {
  const Result result = load_module(out, data);
  if (result == invalid_ptx && count > 0 && names[0] == abi::JitOption::error_log) {
    std::sprintf(static_cast<char*>(values[0]),
                 "ptxas application ptx input, line 4; error   : Unknown modifier '.new'");
  }
  return result;
}

Result cuModuleLoadFatBinary(void** out, const void* data) { return load_module(out, data); }

Result cuLibraryLoadData(void** out, const void* data, int*, void**, unsigned, int*, void**, unsigned) {
  return load_library(out, data);
}

Result cuLibraryLoadFromFile(void** out, const char* path, int*, void**, unsigned, int*, void**, unsigned) {
  return load_file(load_library, out, path);
}

Result cuLibraryUnload(void* library) {
  delete static_cast<Library*>(library);
  return success;
}

Result cuLibraryGetKernel(void** out, void* library, const char* name) {
  const Result result = use(library);
  if (result == success) *out = new Kernel{static_cast<Library*>(library), name};
  return result;
}

Result cuLibraryGetModule(void**, void* library) { return use(library); }
Result cuLibraryGetGlobal(uint64_t*, size_t*, void* library, const char*) { return use(library); }
Result cuKernelGetFunction(void**, void* kernel) { return use(static_cast<Kernel*>(kernel)->library); }

Result cuLinkAddData_v2(void*, int, void* data, size_t size, const char*, unsigned, int*, void**) {
  const std::string ended = std::string(static_cast<char*>(data), size) + std::string(64, '\0');
  return judge(stand_in::read_image(ended.data()), ended.data());
}

Result cuLinkAddFile_v2(void*, int, const char* path, unsigned, int*, void**) {
  void* module = nullptr;
  return load_file(load_module, &module, path);
}

Result cuKernelGetLibrary(void** out, void* kernel) {
  *out = static_cast<Kernel*>(kernel)->library;
  return success;
}

Result cuKernelGetName(const char** out, void* kernel) {
  *out = static_cast<Kernel*>(kernel)->name.c_str();
  return success;
}

// These must never be hooked, which tests check by their addresses.
Result cuLaunchKernel() { return success; }
Result cuMemcpyHtoD_v2() { return success; }
Result cuMemAlloc_v2() { return success; }
Result cuCtxSynchronize() { return success; }

Result cuLogsRegisterCallback(abi::LogCallback callback, void*, void**) {
  constexpr Result not_supported = 801;
  if (version() < 12090) return not_supported;
  log_callback = callback;
  return success;
}

// Not part of CUDA: writes a line to the error log.
void stand_in_log(char* message) {
  if (const auto callback = log_callback.load()) callback(nullptr, {}, message, std::strlen(message));
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-named-parameter,readability-identifier-naming)

namespace {

// Like the real resolver, it gives the function's own address, whatever the symbol table says by now.
void* resolve(std::string_view name, int wanted_version) {
#define OFFER(function) \
  if (name == #function) return reinterpret_cast<void*>(function)
  if (name == "cuGetProcAddress" && wanted_version >= 12000) return reinterpret_cast<void*>(cuGetProcAddress_v2);
  if (name == "cuCtxCreate") return reinterpret_cast<void*>(cuCtxCreate_v2);
  // A release that gpushim does not know.
  if (name == "cuStreamCreate" && wanted_version >= 99000) return reinterpret_cast<void*>(create_stream);
  OFFER(cuGetProcAddress);
  OFFER(cuInit);
  OFFER(cuDriverGetVersion);
  OFFER(cuDeviceGetCount);
  OFFER(cuDevicePrimaryCtxRetain);
  OFFER(cuCtxGetCurrent);
  OFFER(cuCtxSetCurrent);
  OFFER(cuStreamCreate);
  OFFER(cuModuleLoadData);
  OFFER(cuLibraryLoadData);
  OFFER(cuLibraryGetKernel);
  OFFER(cuLaunchKernel);
  return nullptr;
}

}  // namespace
