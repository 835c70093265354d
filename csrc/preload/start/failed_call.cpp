#include "preload/start/failed_call.h"

#include <unistd.h>

#include "preload/driver/state.h"
#include "preload/loader/object_files.h"
#include "preload/start/confinement.h"

namespace gpushim::guards {

FailedCall failed_call(const driver::Call& call, driver::Result result) {
  driver::Status status = driver::status();
  const auto device = call.device ? driver::known_device(*call.device) : std::nullopt;
  return {.name = std::string(call.name),
          .stage = call.stage,
          .result = result,
          .device = call.device,
          .driver_file = std::move(status.path),
          .needs_nodes = status.needs_nodes,
          .driver_is_inherited = status.loaded_in != getpid(),
          .gpu_uuid = device ? device->uuid : ""};
}

Facts facts_of_failure(FailedStart failure) {
  failure.confinement = read_confinement(failure.call);
  // Listing them is slow, and they matter only where the wrong libcuda may have been loaded.
  if (driver::blames_library(failure.call.result) || failure.machine.platform != sys::Platform::plain)
    failure.libraries = loader::original_paths();
  return facts_of(failure);
}

Finding about_call(Code code, Severity severity, std::string summary, const FailedCall& call) {
  return {
      code, severity, std::move(summary), {}, {{"call", call.name}, {"error", call.result}, {"device", call.device}}};
}

}  // namespace gpushim::guards
