// What the driver's hooks tell the guards. Events come on the host's thread, with no lock of gpushim's held.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "formats/trail/reader.h"
#include "model/driver_abi.h"
#include "preload/driver/devices.h"
#include "preload/loader/objects.h"

namespace gpushim::driver {

struct Call {
  std::string_view name;
  uintptr_t caller;
  Stage stage = Stage::other;
  std::optional<int> device = {};  // if the call has a device argument
};

using Clock = std::chrono::steady_clock;

// The attempts so far at one failing call.
struct Tries {
  Clock::time_point first_failed;
  Clock::time_point now = {};
  int count = 1;
  Result latest = 0;
  Result previous = 0;       // when there was more than one
  bool interrupted = false;  // SIGINT or SIGTERM ended the last pause, and no try followed it
};

// An image for the driver to load in place of the host's.
struct Replacement {
  const void* data = nullptr;
  size_t size = 0;
  bool is_fatbin = false;  // or PTX
};

// Exactly one of `data` and `path` is set, unless the host passed null.
struct ImageLoad {
  const void* data;
  const char* path;
  // Set when the driver returned a CUlibrary. It checks such an image only on first use, so even junk loads here.
  const void* library;
  Result result;
  size_t size = 0;                           // of `data`; 0 except for the driver's linker, whose calls take a size
  const Replacement* replacement = nullptr;  // what image_loading() filled in; null if that was not called
  const void* handle = nullptr;              // the module or library that the driver returned
};

class Listener {
 public:
  // A driver has been loaded and hooked. This comes from the load hook, so do not call the driver.
  virtual void attached(const loader::Objects& /*process*/, const loader::Object& /*library*/) const {}

  // A step of starting CUDA has succeeded: cuInit, or creating a context or a stream.
  virtual void started(const Call& /*call*/) const {}
  // Once for each GPU on which the host has a context, even one from before gpushim arrived.
  virtual void device_used(const Device& /*device*/) const {}
  // A step of starting CUDA failed, or was repeated. Setting `pause` has it tried again after that long.
  virtual void tried(const Call& /*call*/, const Tries& /*tries*/, std::optional<Clock::duration>& /*pause*/) const {}
  // The host is about to get this failure of a step of starting CUDA, or of a query.
  virtual void failed(const Call& /*call*/, Result /*result*/) const {}
  // The host asked cuGetProcAddress for `name`. `version` is the CUDA release that it was built for, such as 12040.
  virtual void resolved(const Call& /*call*/, std::string_view /*name*/, int /*version*/) const {}
  virtual void version_given(const Call& /*call*/, int /*version*/) const {}
  // A line of the driver's error log. The driver may hold its own locks: do not call it.
  virtual void logged(std::string_view /*message*/) const {}

  // Only while PTX may be healed. `load` has no result yet.
  virtual void image_loading(const Call& /*call*/, const ImageLoad& /*load*/, Replacement& /*replacement*/) const {}
  // These two may change `for_host`, the driver's result as the host will get it. `kernel` is null when the call names
  // none.
  virtual void image_loaded(const Call& /*call*/, const ImageLoad& /*load*/, Result& /*for_host*/) const {}
  virtual void library_refused(const Call& /*call*/, const void* /*library*/, const char* /*kernel*/,
                               Result& /*for_host*/) const {}
  virtual void library_unloading(const void* /*library*/) const {}
  // Only while PTX may be healed.
  virtual void library_unloaded(const void* /*library*/) const {}

  // These two come only under GPUSHIM_LOCATE. The host has been given a kernel, a function or a module that belongs to
  // `parent`; `name` may be null. And the driver has refused to launch a kernel.
  virtual void part_given(const void* /*part*/, const void* /*parent*/, const char* /*name*/) const {}
  virtual void launch_refused(const Call& /*call*/, Result /*result*/, const trail::Work& /*launch*/) const {}

 protected:
  ~Listener() = default;
};

}  // namespace gpushim::driver
