#include "machine/memory_holders.h"

#include <unistd.h>

#include <algorithm>
#include <functional>

#include "base/files.h"
#include "base/text.h"
#include "machine/nvml_session.h"

namespace gpushim::sys {
namespace {

using nvml::Memory;
using nvml::Process;

constexpr unsigned max_processes = 1024;
constexpr size_t max_named = 5;

std::string describe(const Process& process) {
  const std::string name(process.pid == static_cast<unsigned>(getpid())
                             ? "this process"
                             : trim(read_file(cat("/proc/", process.pid, "/comm"))));
  return cat(name.empty() ? "a process outside this container" : name, " (pid ", process.pid, ')',
             process.bytes == UINT64_MAX ? "" : cat(' ', process.bytes >> 20, " MiB"));
}

std::vector<std::string> ask(void* library, const std::string& uuid) {
  nvml::Device device = nullptr;
  if (GPUSHIM_NVML(library, nvmlDeviceGetHandleByUUID, uuid.c_str(), &device) != nvml::success)
    return {"unknown: NVML does not list this GPU"};
  std::vector<Process> processes(max_processes);
  unsigned count = max_processes;
  const bool listed =
      GPUSHIM_NVML(library, nvmlDeviceGetComputeRunningProcesses_v2, device, &count, processes.data()) == nvml::success;
  processes.resize(listed ? std::min(count, max_processes) : 0);
  std::ranges::sort(processes, std::greater(), &Process::bytes);

  std::vector<std::string> holders;
  for (const Process& process : processes) {
    if (holders.size() < max_named) holders.push_back(describe(process));
  }
  if (processes.size() > max_named) holders.push_back(cat("and ", processes.size() - max_named, " more"));
  if (Memory memory{};
      holders.empty() && GPUSHIM_NVML(library, nvmlDeviceGetMemoryInfo, device, &memory) == nvml::success) {
    holders.push_back(
        cat("none that NVML shows here; ", memory.used >> 20, " of ", memory.total >> 20, " MiB are in use"));
  }
  return holders;
}

}  // namespace

std::vector<std::string> memory_holders(const std::string& uuid) {
  std::vector<std::string> holders = {"unknown: NVML is not available"};
  nvml::in_session([&](void* library) { holders = ask(library, uuid); });
  return holders;
}

}  // namespace gpushim::sys
