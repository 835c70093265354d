#include "commands/children/nvml.h"

#include "base/files.h"
#include "base/text.h"
#include "machine/gpu_state.h"
#include "model/facts.h"

namespace gpushim::commands {

Outcome run_nvml(Context& context, const Paths& uuids, double timeout) {
  Paths command = {context.command(), child_flag, "nvml"};
  command.insert(command.end(), uuids.begin(), uuids.end());
  return run_child(context, command, {timeout});
}

sys::GpuStates gpu_states_in(const Outcome& child) {
  const std::string silence = child.status ? "the process that asked it " + child.ending() : "it hung";
  return wire::decode<sys::GpuStates>(child.raw_answers)
      .value_or(sys::GpuStates{"NVML gave no answer: " + silence, /*is_stuck=*/true});
}

void answer_for_nvml(std::span<const std::string> uuids) {
  sys::write_all(answer_descriptor, wire::encode(sys::read_gpu_states(uuids)));
}

}  // namespace gpushim::commands
