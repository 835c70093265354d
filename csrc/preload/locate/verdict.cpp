// Adds to the reader's answer what only this process knows: the kernel's file, and which of its GPUs is meant.

#include "preload/locate/verdict.h"

#include <sys/stat.h>

#include "base/deadline.h"
#include "base/text.h"
#include "model/images/builder.h"
#include "packages/owners.h"
#include "preload/faults/dead_context.h"
#include "preload/journal/journal.h"
#include "preload/locate/owners.h"
#include "preload/locate/reader.h"

namespace gpushim::guards {
namespace {

constexpr std::chrono::seconds owner_search_limit(5);

// A dump numbers the GPUs in its own way.
std::vector<driver::Device> devices_on_bus(const Value& bus, const std::map<int, int>& buses) {
  const std::vector<driver::Device> all = devices_in_use();
  std::vector<driver::Device> matching = all;
  std::erase_if(matching, [&](const driver::Device& device) {
    return bus.is_null() || !buses.contains(device.index) || buses.at(device.index) != bus.number();
  });
  return matching.empty() ? all : matching;
}

Fields owner_details(const std::string& symbol) {
  const std::vector<KernelOwner> owners = owners_of_kernel(symbol);
  if (owners.empty()) return {};
  if (owners.size() > 1) {
    std::vector<std::string> paths;
    paths.reserve(owners.size());
    for (const KernelOwner& owner : owners) paths.push_back(owner.path);
    return {{"where", "in one of these, which each have a kernel of that name: " + join(paths)}, {"files", paths}};
  }
  const auto& [path, place] = owners[0];
  return {{"file", path},
          {"package", sys::owning_package(path)},
          {"where", place == Place::memory ? Value("in memory, from where that file gave it to the driver") : Value()}};
}

void add_owner(Finding& finding) {
  const std::string symbol = finding.detail("kernel_symbol");
  if (symbol.empty()) return;
  for (const Field& detail :
       within(owner_search_limit, [symbol] { return owner_details(symbol); }).value_or(Fields())) {
    set_field(finding.details, detail);
  }
}

// Their users cannot mend these kernels, and seldom need to.
void advise_for_library(Finding& fault) {
  const rules::Builder builder = rules::builder_of(fault.detail("file"), {});
  if (builder != rules::Builder::nvidia && builder != rules::Builder::pytorch) return;
  const bool is_pytorch = builder == rules::Builder::pytorch;
  fault.help = cat("this is ", is_pytorch ? "PyTorch's" : "NVIDIA's",
                   " own kernel, so first check what it was given: indices, sizes, and memory that was freed",
                   is_pytorch && fault.detail("source").empty() ? "; its line needs a build with nvcc -lineinfo" : "");
}

Finding ended_by_fault(std::string help, const std::string& evidence) {
  return {"context-dead",
          Severity::error,
          "a GPU fault has ended this process's CUDA context, and the driver aborts the process",
          std::move(help),
          {{"evidence", evidence}}};
}

Finding ended_on_request(const Value::List& running) {
  Finding finding{"context-dead", Severity::error,
                  "the driver took a core dump that records no fault, and aborts this process",
                  "nothing, if someone ran `gpushim locate` on this process"};
  if (running.empty()) return finding;
  for (const char* name : {"kernel", "kernel_symbol", "source"}) finding.details.push_back({name, running[0][name]});
  finding.details.push_back({"evidence", "that kernel was running"});
  add_owner(finding);
  return finding;
}

bool record_with_echo(Finding exact) {
  Finding general = ended_by_fault(cat("see the ", exact.code.name(), " finding"), exact.summary);
  return journal::record_last_words(std::move(exact), std::move(general));
}

bool record_fault(Finding fault, const std::map<int, int>& buses) {
  const FaultedGpu gpu = examine_gpus(devices_on_bus(field(fault.details, "pci_bus"), buses));
  if (fault.code == Code("hardware-fault")) {
    return record_with_echo(hardware_fault_of(gpu, fault.summary.substr(fault.summary.rfind(": ") + 2)));
  }
  if (fault.detail("fault") == "unknown" && !gpu.health.troubles.empty())
    return record_with_echo(hardware_fault_of(gpu, ""));
  fault.summary = replace_all(fault.summary, fault.detail("gpu"), gpu.label);
  set_field(fault.details, {"gpu", gpu.label});
  add_owner(fault);
  advise_for_library(fault);
  return record_with_echo(with_gpu(std::move(fault), gpu));
}

}  // namespace

bool record_dump(const std::string& reader, int dump, const std::map<int, int>& buses) {
  struct stat file {};
  const bool has_dump = fstat(dump, &file) == 0 && file.st_size != 0;
  Value answer;
  const Error error = has_dump ? read_dump(reader, dump, answer) : Error();
  const Value::List faults = answer["findings"].items();
  // The surest comes first. The others are usually the same bug in other warps.
  if (auto fault = faults.empty() ? std::nullopt : from_record(faults[0]))
    return record_fault(std::move(*fault), buses);
  const FaultedGpu gpu = examine_gpus(devices_in_use());
  if (!gpu.health.troubles.empty()) return record_with_echo(hardware_fault_of(gpu, ""));
  if (!has_dump) return false;  // the driver has other reasons to abort
  Finding dead = error ? ended_by_fault(how_to_find_kernel, "its core dump could not be read: " + *error)
                       : ended_on_request(answer["running"].items());
  return journal::record_last_words(with_gpu(std::move(dead), gpu));
}

}  // namespace gpushim::guards
