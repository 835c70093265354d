// What is known of the driver in this process. gpushim asks it questions only once the host has initialised it, and
// keeps the answers, so that reading them never calls a driver that may have been unloaded.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "driver/events.h"
#include "elf/loaded.h"
#include "image/verdict.h"

namespace gpushim::driver {

struct Device {
  int index;
  std::string name;
  std::string uuid;
  int arch;  // 90 for sm_90

  // "GPU 0 (NVIDIA H100, sm_90)"
  [[nodiscard]] std::string label() const;
};

struct Status {
  std::string path;             // empty until a driver is loaded
  bool opened_by_path = false;  // as a program does to try a driver out
  bool loaded_first = false;    // before gpushim arrived
  bool missed_start = false;    // the host initialised it through a pointer that is not hooked
  std::optional<bool> has_log;  // unknown until it is initialised
  int hooked = 0;
  pid_t loaded_in = 0;  // 0 if unknown
  pid_t initialised_in = 0;
  std::optional<image::Version> version;
  std::vector<Device> devices;
};

// This process's own; a forked child starts from nothing.
struct Activity {
  int64_t contexts = 0;
  int64_t streams = 0;
  std::set<int> devices_used;
};

Status status();
Activity activity();
std::optional<Device> device_at(std::optional<int> index);
// The driver and the environment, as the rules for kernel images need them.
image::Target target_of(const Device& device);
// Whether CUDA was initialised before a fork that led to this process. It cannot work here.
bool initialised_before_fork();

// These two call the driver, so they are for its hooks alone.
std::optional<int> current_device();
std::pair<const void*, const char*> kernel_origin(void* kernel);

// For the rest of driver/.

// Reads the functions that gpushim calls, so it must come before any is redirected.
void note_attached(const elf::Loaded& driver, Status status);
void note_hooked(int count);
void note_detached();
void note_use();
void note_version(int version);
// Returns whether this is the first sign that the driver is initialised.
bool note_started(const Call& call);
void note_unwatched(const std::string& gap);
// Whether the host has initialised the driver without the hooks seeing it. The caller must keep the driver loaded.
bool started_unseen();
void register_log(abi::LogCallback callback);

}  // namespace gpushim::driver
