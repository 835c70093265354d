#include "system/nvml.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/text.h"
#include "system/files.h"

namespace gpushim::sys {
namespace {

struct Process {
  unsigned pid;
  uint64_t bytes;  // all ones when unknown
  unsigned gpu_instance;
  unsigned compute_instance;
};

struct Memory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

constexpr unsigned max_processes = 1024;
constexpr size_t max_named = 5;

template <class... Args>
bool succeeds(void* nvml, const char* name, Args... args) {
  auto* function = reinterpret_cast<int (*)(Args...)>(dlsym(nvml, name));
  return function != nullptr && function(args...) == 0;
}

std::string describe(const Process& process) {
  const std::string name(process.pid == static_cast<unsigned>(getpid())
                             ? "this process"
                             : trim(read_file(cat("/proc/", process.pid, "/comm"))));
  return cat(name.empty() ? "a process outside this container" : name, " (pid ", process.pid, ')',
             process.bytes == UINT64_MAX ? "" : cat(' ', process.bytes >> 20, " MiB"));
}

std::vector<std::string> ask(void* nvml, const std::string& uuid) {
  void* device = nullptr;
  if (!succeeds(nvml, "nvmlDeviceGetHandleByUUID", uuid.c_str(), &device))
    return {"unknown: NVML does not list this GPU"};
  std::vector<Process> processes(max_processes);
  unsigned count = max_processes;
  const bool listed = succeeds(nvml, "nvmlDeviceGetComputeRunningProcesses_v2", device, &count, processes.data());
  processes.resize(listed ? std::min(count, max_processes) : 0);
  std::ranges::sort(processes, std::greater(), &Process::bytes);

  std::vector<std::string> holders;
  for (const Process& process : processes) {
    if (holders.size() < max_named) holders.push_back(describe(process));
  }
  if (processes.size() > max_named) holders.push_back(cat("and ", processes.size() - max_named, " more"));
  if (Memory memory{}; holders.empty() && succeeds(nvml, "nvmlDeviceGetMemoryInfo", device, &memory)) {
    holders.push_back(
        cat("none that NVML shows here; ", memory.used >> 20, " of ", memory.total >> 20, " MiB are in use"));
  }
  return holders;
}

}  // namespace

std::vector<std::string> memory_holders(const std::string& uuid) {
  // Never closed: the host may be using it too, and it is not made to be unloaded.
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  std::vector<std::string> holders = {"unknown: NVML is not available"};
  if (nvml != nullptr && succeeds(nvml, "nvmlInit_v2")) {
    holders = ask(nvml, uuid);
    succeeds(nvml, "nvmlShutdown");
  }
  dlerror();
  return holders;
}

}  // namespace gpushim::sys
