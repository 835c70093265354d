#include "driver/state.h"

#include <unistd.h>

#include <array>
#include <atomic>

#include "base/shared.h"
#include "base/text.h"
#include "driver/errors.h"
#include "journal/journal.h"

namespace gpushim::driver {
namespace {

// A driver function that gpushim calls for itself. An older driver may lack it.
template <class Signature>
class Function {
 public:
  void find(const elf::Loaded& driver, std::string_view name) {
    const Elf64_Sym* symbol = driver.definition(name);
    address_ = symbol != nullptr ? driver.address(*symbol) : 0;
  }
  template <class... Args>
  Result operator()(Args... args) const {
    constexpr Result not_found = 500;
    auto* function = pointer_to<Signature>(address_);
    return function != nullptr ? function(args...) : not_found;
  }

 private:
  std::atomic<uintptr_t> address_{0};
};

constinit Function<abi::cuDriverGetVersion> get_version;
constinit Function<abi::cuCtxGetDevice> get_device;
constinit Function<abi::cuDeviceGetCount> count_devices;
constinit Function<abi::cuDeviceGetName> get_name;
constinit Function<abi::cuDeviceGetUuid_v2> get_uuid;
constinit Function<abi::cuDeviceGetAttribute> get_attribute;
constinit Function<abi::cuKernelGetLibrary> get_kernel_library;
constinit Function<abi::cuKernelGetName> get_kernel_name;
constinit Function<abi::cuLogsRegisterCallback> register_callback;

constinit Shared<Status, AfterFork::keep> shared_status;
constinit Shared<Activity> shared_activity;
// Apart from the status, so that they are right even in a child forked while that was locked.
constinit std::atomic<pid_t> initialised_in{0};
constinit std::atomic<bool> devices_known{false};

std::string uuid_of(Ordinal ordinal) {
  std::array<unsigned char, 16> bytes{};
  if (get_uuid(bytes.data(), ordinal) != success) return {};
  constexpr std::string_view hex = "0123456789abcdef";
  std::string text = "GPU";
  for (size_t i = 0; i < bytes.size(); ++i) {
    const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    text += cat(starts_group ? "-" : "", hex[bytes[i] >> 4], hex[bytes[i] & 15]);
  }
  return text;
}

std::vector<Device> ask_devices() {
  std::vector<Device> devices;
  int count = 0;
  if (count_devices(&count) != success) return devices;
  for (int index = 0; index < count; ++index) {
    const auto ordinal = static_cast<Ordinal>(index);
    std::array<char, 128> name{};
    int major = 0;
    int minor = 0;
    const bool named = get_name(name.data(), static_cast<int>(name.size()) - 1, ordinal) == success;
    if (get_attribute(&major, abi::attribute_major, ordinal) != success) continue;
    if (get_attribute(&minor, abi::attribute_minor, ordinal) != success) continue;
    devices.push_back({index, named ? name.data() : "unnamed", uuid_of(ordinal), major * 10 + minor});
  }
  return devices;
}

void report_late_attach(const std::string& path) {
  journal::add_gap("CUDA was started through pointers taken before gpushim arrived; calls through them are not seen");
  journal::record({"late-attach",
                   Severity::warning,
                   "CUDA was in use before gpushim was loaded, so some of its calls are not watched",
                   "import gpushim before the first CUDA call, or start the program with `gpushim run`",
                   {{"driver", path}}});
}

}  // namespace

std::string Device::label() const { return cat("GPU ", index, " (", name, ", sm_", arch, ')'); }

Status status() {
  Status copy = *shared_status.lock();
  copy.initialised_in = initialised_in;
  return copy;
}

Activity activity() { return *shared_activity.lock(); }

std::optional<Device> device_at(std::optional<int> index) {
  const auto state = shared_status.lock();
  for (const Device& device : state->devices) {
    if (device.index == index) return device;
  }
  return std::nullopt;
}

image::Target target_of(const Device& device) {
  return image::target_in_environment(device.arch, shared_status.lock()->version);
}

bool initialised_before_fork() { return initialised_in != 0 && initialised_in != getpid(); }

std::optional<int> current_device() {
  Ordinal ordinal{};
  return get_device(&ordinal) == success ? std::optional(static_cast<int>(ordinal)) : std::nullopt;
}

std::pair<const void*, const char*> kernel_origin(void* kernel) {
  void* library = nullptr;
  const char* name = nullptr;
  get_kernel_library(&library, kernel);
  get_kernel_name(&name, kernel);
  return {library, name};
}

void note_attached(const elf::Loaded& driver, Status status) {
  get_version.find(driver, "cuDriverGetVersion");
  get_device.find(driver, "cuCtxGetDevice");
  count_devices.find(driver, "cuDeviceGetCount");
  get_name.find(driver, "cuDeviceGetName");
  get_uuid.find(driver, "cuDeviceGetUuid_v2");
  get_attribute.find(driver, "cuDeviceGetAttribute");
  get_kernel_library.find(driver, "cuKernelGetLibrary");
  get_kernel_name.find(driver, "cuKernelGetName");
  register_callback.find(driver, "cuLogsRegisterCallback");
  *shared_status.lock() = std::move(status);
}

void note_hooked(int count) { shared_status.lock()->hooked = count; }

void note_detached() {
  initialised_in = 0;
  devices_known = false;
}

void note_use() {
  journal::wake();
  journal::log_event("cuda-used", {});
}

void note_version(int version) { shared_status.lock()->version = image::Version::from_api(version); }

bool note_started(const Call& call) {
  pid_t nobody = 0;
  const bool first = initialised_in.compare_exchange_strong(nobody, getpid());
  // Each thread that arrives early asks for itself, as waiting for the first would mean a lock around driver calls.
  if (!devices_known) {
    if (int version = 0; get_version(&version) == success) note_version(version);
    auto devices = ask_devices();
    const auto state = shared_status.lock();
    state->devices = std::move(devices);
    devices_known = true;
  }
  if (first) {
    auto state = shared_status.lock();
    // Under a preload, only a race with the first thread's own hook gets here with a later step.
    const bool late = state->loaded_first && call.stage != Stage::init;
    const std::string path = state->path;
    state->missed_start = late;
    state.reset();
    if (late) report_late_attach(path);
  }
  if (call.stage == Stage::stream) ++shared_activity.lock()->streams;
  if (call.stage == Stage::context) {
    ++shared_activity.lock()->contexts;
    if (const auto device = device_at(call.device)) {
      shared_activity.lock()->devices_used.insert(device->index);
      journal::log_event("gpu-used", {{"gpu_uuid", device->uuid}, {"gpu_name", device->name}});
    }
  }
  return first;
}

void note_unwatched(const std::string& gap) {
  journal::add_gap(gap);
  journal::record({"unwatched", Severity::note, gap, "a newer gpushim may know this driver", {}, gap});
}

bool started_unseen() {
  int count = 0;
  // Before cuInit this fails, and initialises nothing.
  return initialised_in == 0 && count_devices(&count) == success;
}

void register_log(abi::LogCallback callback) {
  void* handle = nullptr;
  const bool registered = register_callback(callback, nullptr, &handle) == success;
  shared_status.lock()->has_log = registered;
}

}  // namespace gpushim::driver
