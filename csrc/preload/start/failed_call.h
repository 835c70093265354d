// Turns a hook's event into what the rules for a failed start take.
#pragma once

#include <unistd.h>

#include "explain/start/failure.h"
#include "preload/driver/events.h"
#include "preload/driver/state.h"
#include "preload/loader/object_files.h"

namespace gpushim::guards {

inline rules::FailedCall failed_call(const driver::Call& call, driver::Result result) {
  driver::Status status = driver::status();
  const auto device = call.device ? driver::known_device(*call.device) : std::nullopt;
  return {.name = call.name,
          .stage = call.stage,
          .result = result,
          .device = call.device,
          .driver_file = std::move(status.path),
          .needs_nodes = status.needs_nodes,
          .driver_is_inherited = status.loaded_in != getpid(),
          .libraries = loader::original_paths,
          .gpu_uuid = device ? device->uuid : ""};
}

}  // namespace gpushim::guards
