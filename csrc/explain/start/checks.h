// One check for each known cause. It runs only for the failures that causes.cpp lists
// beside it.
//
// What healthy machines have too, such as a seccomp filter or HMM, makes a cause possible, and never shows it.
#pragma once

#include "explain/start/causes.h"

namespace gpushim::rules::start {

struct Scene : FailedStart {
  const HostState& host;
  mutable std::optional<sys::GpuStates> gpus = {};  // kept, so that NVML is asked once at most
};

struct Answer {
  enum class Kind { irrelevant, ruled_out, possible, shown };
  Kind kind = Kind::irrelevant;
  std::string text = {};
  std::string help = {};
  Blame blame = Blame::machine;
  Fields details = {};
};

// These two take a noun phrase. `look` tells how to find out, and changes nothing.
Answer ruled_out(std::string cause);
Answer possible(std::string cause, std::string look);
// `why` is a sentence that holds the evidence.
Answer shown(Blame blame, std::string why, std::string fix, Fields details = {});

using Check = Answer(const Scene&);

// library.cpp: which libcuda was loaded
Check stub_loaded, other_platforms_library, stale_link, shadowing_library, images_library, driver_updated,
    newer_library, wsl_library_missing;
// The versions alone show that this libcuda cannot work with the kernel module, whatever code cuInit gave.
bool cannot_fit_module(const Scene& scene);
// nodes.cpp: the device nodes
Check node_permissions, container_lost_gpus, gpus_withheld, module_not_loaded, gpu_nodes_missing, no_gpu,
    shared_node_refused, shared_node_missing;
// selection.cpp: which GPUs the process chose
Check gpus_hidden, bad_selection, rank_beyond_gpus, ordinal_beyond_gpus;
// scheduler.cpp: what the scheduler gave the job
Check granted_gpu_refused, granted_gpu_absent;
// process.cpp: limits on this process
Check shadow_gap, address_limit, seccomp_filter, unseen_fork;
// host.cpp: the machine's daemons and kernel modules
Check mps_permissions, mps_full, mps_server, fabric_manager, fabric_state, suspended, hmm, memory_full, unlicensed,
    windows_driver, gpu_fault;
// gpu.cpp: what NVML says of the GPU
Check gpu_trouble, exclusive_mode;
inline constexpr const char* start_with_gpus = "start it with its GPUs (docker run --gpus all, apptainer --nv)";

}  // namespace gpushim::rules::start
