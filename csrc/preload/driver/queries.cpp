#include "preload/driver/queries.h"

#include <array>

#include "base/text.h"
#include "model/driver_errors.h"
#include "preload/driver/function.h"

namespace gpushim::driver {
namespace {

constinit Function<abi::cuDriverGetVersion> get_version;
constinit Function<abi::cuCtxGetDevice> get_device;
constinit Function<abi::cuDeviceGetCount> get_count;
constinit Function<abi::cuDeviceGetName> get_name;
constinit Function<abi::cuDeviceGetUuid_v2> get_uuid;
constinit Function<abi::cuDeviceGetAttribute> get_attribute;
constinit Function<abi::cuDevicePrimaryCtxGetState> get_context_state;
constinit Function<abi::cuKernelGetLibrary> get_kernel_library;
constinit Function<abi::cuKernelGetName> get_kernel_name;
constinit Function<abi::cuModuleLoadDataEx> load_module;
constinit Function<abi::cuModuleUnload> unload_module;
constinit Function<abi::cuLogsRegisterCallback> register_callback;

}  // namespace

void find_queries(const elf::Loaded& driver) {
  get_version.find(driver, "cuDriverGetVersion");
  get_device.find(driver, "cuCtxGetDevice");
  get_count.find(driver, "cuDeviceGetCount");
  get_name.find(driver, "cuDeviceGetName");
  get_uuid.find(driver, "cuDeviceGetUuid_v2");
  get_attribute.find(driver, "cuDeviceGetAttribute");
  get_context_state.find(driver, "cuDevicePrimaryCtxGetState");
  get_kernel_library.find(driver, "cuKernelGetLibrary");
  get_kernel_name.find(driver, "cuKernelGetName");
  load_module.find(driver, "cuModuleLoadDataEx");
  unload_module.find(driver, "cuModuleUnload");
  register_callback.find(driver, "cuLogsRegisterCallback");
}

std::optional<int> ask_version() {
  int version = 0;
  return get_version(&version) ? std::optional(version) : std::nullopt;
}

std::optional<int> ask_device_count() {
  int count = 0;
  return get_count(&count) ? std::optional(count) : std::nullopt;
}

std::optional<int> ask_attribute(int device, abi::Attribute attribute) {
  int value = 0;
  return get_attribute(&value, attribute, Ordinal{device}) ? std::optional(value) : std::nullopt;
}

std::optional<int> ask_arch(int device) {
  const auto major = ask_attribute(device, abi::Attribute::major);
  const auto minor = major ? ask_attribute(device, abi::Attribute::minor) : std::nullopt;
  return major && minor ? std::optional(*major * 10 + *minor) : std::nullopt;
}

std::optional<std::string> ask_uuid(int device) {
  abi::Uuid bytes{};
  if (!get_uuid(&bytes, Ordinal{device})) return std::nullopt;
  constexpr std::string_view hex = "0123456789abcdef";
  std::string text = "GPU";
  for (size_t i = 0; i < bytes.size(); ++i) {
    const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    text += cat(starts_group ? "-" : "", hex[bytes[i] >> 4], hex[bytes[i] & 15]);
  }
  return text;
}

bool has_primary_context(int device) {
  unsigned flags = 0;
  int active = 0;
  return get_context_state(Ordinal{device}, &flags, &active) && active != 0;
}

std::optional<int> current_device() {
  Ordinal ordinal{};
  return get_device(&ordinal) ? std::optional(static_cast<int>(ordinal)) : std::nullopt;
}

std::pair<const void*, const char*> kernel_origin(abi::Kernel kernel) {
  abi::Library library = nullptr;
  const char* name = nullptr;
  get_kernel_library(&library, kernel);
  get_kernel_name(&name, kernel);
  return {library, name};
}

std::optional<std::string> ask_name(int device) {
  std::array<char, 128> name{};
  const bool answered = get_name(name.data(), static_cast<int>(name.size()) - 1, Ordinal{device});
  return answered ? std::optional<std::string>(name.data()) : std::nullopt;
}

std::string compile_errors(const void* image) {
  std::string log(4096, '\0');
  std::array names = {abi::JitOption::error_log, abi::JitOption::error_log_size};
  std::array<void*, 2> values = {log.data(), pointer_to<void>(log.size() - 1)};
  abi::Module module = nullptr;
  if (load_module(&module, image, names.size(), names.data(), values.data())) unload_module(module);
  return std::string(string_at(log, 0));
}

bool register_log(abi::LogCallback callback) {
  abi::LogHandle handle = nullptr;
  return register_callback(callback, nullptr, &handle);
}

}  // namespace gpushim::driver
