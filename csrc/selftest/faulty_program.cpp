// The faults that `gpushim selftest` shows. Each behaves as an ordinary program would on meeting it.
//
//   faulty_program start DRIVER   creates a stream, and gives up at the first error
//   faulty_program image DRIVER   asks for a kernel built for sm_80 alone, and ignores the error
//   faulty_program ptx DRIVER     loads PTX from CUDA 13.2, and gives up if it is refused
//   faulty_program load LIBRARY   opens a library as Julia does

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <type_traits>

#include "model/driver_abi.h"

using namespace gpushim::driver;

namespace {

// A fatbin header, an entry header for an sm_80 cubin, and 8 bytes in place of the code.
alignas(8) constexpr std::array<uint32_t, 22> sm_80_fatbin = {0xba55ed50, 0x100001, 72, 0, 2, 64, 8, 0, 0, 0, 0, 80};

constexpr std::string_view new_ptx = ".version 9.2\n.target sm_80\n.address_size 64\n.entry scale() { ret; }\n";

void* open_library(const char* path, int flags) {
  void* library = dlopen(path, flags);
  if (library != nullptr) return library;
  std::fprintf(stderr, "%s\n", dlerror());
  std::exit(2);
}

#define CALL(function, ...) (reinterpret_cast<std::add_pointer_t<abi::function>>(dlsym(driver, #function))(__VA_ARGS__))

Result start(void* driver) {
  abi::Context context = nullptr;
  abi::Stream stream = nullptr;
  if (const Result result = CALL(cuInit, 0)) return result;
  if (const Result result = CALL(cuDevicePrimaryCtxRetain, &context, Ordinal{})) return result;
  if (const Result result = CALL(cuCtxSetCurrent, context)) return result;
  return CALL(cuStreamCreate, &stream, 0);
}

void launch_unchecked(void* driver) {
  abi::Library library = nullptr;
  abi::Kernel kernel = nullptr;
  CALL(cuLibraryLoadData, &library, sm_80_fatbin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  CALL(cuLibraryGetKernel, &kernel, library, "_ZN4demo5scaleEPf");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string_view fault = argv[1];
  if (fault == "load") return open_library(argv[2], RTLD_LAZY | RTLD_DEEPBIND) != nullptr ? 0 : 1;
  void* driver = open_library(argv[2], RTLD_NOW);
  abi::Module module = nullptr;
  Result result = start(driver);
  if (result == 0 && fault == "ptx") result = CALL(cuModuleLoadData, &module, new_ptx.data());
  if (result != 0) {
    std::fprintf(stderr, "CUDA error %d\n", result);
    return 1;
  }
  if (fault == "image") launch_unchecked(driver);
  return 0;
}
