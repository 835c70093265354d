// Stages a fault for each guard with the stand-in driver and allocator, without and with the core.
#pragma once

#include "commands/children/child.h"

namespace gpushim::commands {

struct StagedFault {
  const char* guard;
  const char* story;
  const char* mode;  // of the faulty program
  const char* file;  // beside it
  const char* driver_failures;
  Code code;
  bool kills_bare;
  bool kills_watched;
  const char* heal = "";
};

inline constexpr auto staged_faults = std::to_array<StagedFault>({
    {"retry", "creating a context fails twice with error 999", "start", "libcuda.so.1", "cuCtxCreate=999x2",
     "retry-recovered", true, false},
    {"kernel-image", "a kernel built for sm_80 meets an sm_90 GPU, and the program ignores the error", "image",
     "libcuda.so.1", "", "no-kernel-image", false, false},
    {"ptx", "PTX 9.2 meets a driver that knows 9.0, with GPUSHIM_HEAL=ptx", "ptx", "libcuda.so.1", "", "ptx-healed",
     true, false, "ptx"},
    {"allocator", "a deep-bound library frees one of glibc's blocks with its own allocator", "load",
     "libfaulty_plugin.so", "", "allocator-mismatch", true, true},
});

inline Outcome stage(Context& context, const StagedFault& fault, ChildOptions options) {
  options.variables["STAND_IN_FAIL"] = fault.driver_failures;
  return run_child(context, {context.selftest_file("faulty_program"), fault.mode, context.selftest_file(fault.file)},
                   options);
}

}  // namespace gpushim::commands
