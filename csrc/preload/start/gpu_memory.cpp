// Records that a GPU has no memory left. The explainer says who holds it.

#include <set>

#include "base/text.h"
#include "model/driver_errors.h"
#include "preload/caller.h"
#include "preload/driver/log.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/journal/probes.h"
#include "preload/start/busy_gpu.h"
#include "preload/start/confinement.h"

namespace gpushim::guards {
namespace {

constexpr Code code = "gpu-memory-full";
constexpr const char* help = "stop or limit the holders, or choose another GPU";
constexpr const char* allocation_cause = "allocation";

// Host memory, and address space, run out with the same code.
bool allocates_on_device(std::string_view function) {
  return (function.starts_with("cuMemAlloc") && !function.starts_with("cuMemAllocHost")) ||
         function.starts_with("cuMemCreate") || function.starts_with("cuArray");
}

class GpuMemory final : public Guard {
  // The retries are over by now.
  void failed(const driver::Call& call, driver::Result result) const override {
    const bool creating = call.stage == driver::Stage::context || call.stage == driver::Stage::stream;
    if (result != driver::out_of_memory || !creating) return;
    const auto device = driver::identify_device(call.device ? call.device : driver::current_device());
    const bool is_probe = is_busy_among_several(call, result);
    if (!device || journal::repeat_failure(code, device->uuid, Severity::error, is_probe)) return;
    const bool limited = address_space_limit().has_value();  // addresses run out with the same code
    const Finding finding{code,
                          Severity::error,
                          cat(driver::name_device(device->index)->label(), " has too little free memory for a new ",
                              call.stage == driver::Stage::stream ? "stream" : "context",
                              limited ? ", or this process has reached its limit on addresses" : ""),
                          cat(help, limited ? "; if the GPU has room, try `ulimit -v unlimited`" : ""),
                          {{"call", call.name}, {"device", device->index}, {"gpu_uuid", device->uuid}},
                          device->uuid};
    journal::record_failure(finding, facts_of(FullGpus{{*device}, loaded_frameworks()}), is_probe);
  }

  // Frameworks free their caches and try again, so this must be quick, and only a note.
  void logged(std::string_view message) const override {
    const auto returned = driver::parse_log_line(message);
    if (!returned || returned->result != driver::out_of_memory || !allocates_on_device(returned->function)) return;
    if (journal::repeat(code, allocation_cause, Severity::note)) return;
    journal::record({code,
                     Severity::note,
                     "an allocation ran out of GPU memory",
                     cat("use less memory, or ", help),
                     {{"call", returned->function}},
                     allocation_cause},
                    facts_of(FullGpus{driver::devices_in_use(), loaded_frameworks(), true}));
  }
};

}  // namespace

const Guard& gpu_memory() {
  static constinit const GpuMemory instance;
  return instance;
}

}  // namespace gpushim::guards
