// The questions that gpushim puts to the driver for itself. Each gives nothing when the driver fails or is too old for
// it.
//
// They are for the driver's hooks, and for code that holds the driver open. The load hook must not call them.
#pragma once

#include <optional>
#include <string>

#include "formats/elf/loaded.h"
#include "model/driver_abi.h"

namespace gpushim::driver {

// Call this before the hooks are installed, so that it finds the driver's own functions.
void find_queries(const elf::Loaded& driver);

// The driver answers these from its own memory, and none of them initialises it.
std::optional<int> ask_version();
std::optional<int> ask_device_count();
std::optional<int> ask_attribute(int device, abi::Attribute attribute);
std::optional<int> ask_arch(int device);
std::optional<std::string> ask_uuid(int device);
bool has_primary_context(int device);
// The GPU of this thread's context.
std::optional<int> current_device();
// A kernel's library and name.
std::pair<const void*, const char*> kernel_origin(abi::Kernel kernel);

// This one talks to the GPU, and can hang if the GPU is faulty.
std::optional<std::string> ask_name(int device);

// Compiles an image for the current GPU, and gives the errors.
std::string compile_errors(const void* image);

// Returns whether the driver has an error log.
bool register_log(abi::LogCallback callback);

}  // namespace gpushim::driver
