#include "commands/locate/dump_text.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "explain/faults/dead_context.h"
#include "formats/image/kernel_name.h"
#include "model/fault_kinds.h"

namespace gpushim::dump {
namespace {

constexpr size_t max_shown_kernels = 20;
constexpr size_t max_shown_places = 5;
constexpr size_t max_shown_signature = 300;
constexpr int uncorrectable_in_cluster = 32;

// By the dump's own id.
std::string gpu_label(const Site& site) {
  return cat("GPU ", site.device, site.gpu_name.empty() ? "" : cat(" (", site.gpu_name, ')'));
}

std::string counted_warps(int64_t warps) { return cat(warps, warps == 1 ? " warp" : " warps"); }
std::string index_text(const Index& index) { return cat('(', join(index), ')'); }
Value index_value(const std::optional<Index>& index) {
  return index ? Value(Value::List(index->begin(), index->end())) : Value();
}

std::string source_text(const Place& place) { return place.source.empty() ? "" : cat(place.source, ':', place.line); }

// A template's arguments are what tells one of a framework's kernels from the next.
std::string signature_of(const Place& place) {
  return image::short_kernel_name(place.kernel).ends_with('>') ? demangle(place.kernel) : "";
}

std::string threads_text(const Site& site) {
  if (!site.block) return "";
  std::string text = cat(site.thread ? index_text(*site.thread) : "one", " of block ", index_text(*site.block));
  if (site.thread && site.faulted_lanes != 1) text += ", or another in its warp";
  return site.warps > 1 ? cat(text, "; ", site.warps, " warps faulted here") : text;
}

// The fields that faults and running kernels share.
Fields site_fields(const Site& site) {
  const Place& place = site.place;
  return {{"kernel", unless_empty(image::short_kernel_name(place.kernel))},
          {"kernel_symbol", unless_empty(place.kernel)},
          {"signature", unless_empty(signature_of(place))},
          {"function", unless_empty(demangle(place.function))},
          {"source", unless_empty(source_text(place))},
          {"source_file", unless_empty(place.source)},
          {"source_line", place.line != 0 ? Value(place.line) : Value()},
          {"callers", place.callers.empty() ? Value() : Value(place.callers)},
          {"pc", place.pc != 0 ? Value(in_hex(place.pc)) : Value()},
          {"offset", place.offset != 0 ? Value(place.offset) : Value()},
          {"block_index", index_value(site.block)},
          {"thread_index", index_value(site.thread)},
          {"warps", site.warps}};
}

std::string culprit_of(const Place& place) {
  return place.kernel.empty() ? "a kernel" : "kernel " + image::short_kernel_name(place.kernel);
}

std::string doubts_of(const Site& site) {
  if (site.place.pc == 0 && site.place.kernel.empty()) return "the dump does not say where";
  if (site.place.kernel.empty() && site.place.function.empty()) {
    return cat("no code in the dump is at ", in_hex(site.place.pc));
  }
  if (!site.is_exact) return "this is where the warp stopped; the GPU did not record the faulting instruction";
  return site.warps == 0 ? "the thread had ended, as it may after a bad write, so the dump does not name it" : "";
}

std::string place_text(const Site& site) {
  const Place& place = site.place;
  std::string text = !place.source.empty() ? source_text(place)
                     : place.offset != 0   ? "offset " + in_hex(place.offset)
                                           : in_hex(place.pc);
  if (!place.function.empty()) text += " in " + demangle(place.function);
  if (!place.callers.empty()) text += ", inlined at " + place.callers.back();
  if (site.block) text += cat(site.warps > 1 ? ", first in block " : ", in block ", index_text(*site.block));
  return text;
}

struct RunningKernel {
  int64_t warps = 0;
  std::vector<const Site*> sites;
};

std::vector<RunningKernel> by_kernel(const std::vector<Site>& sites) {
  std::vector<RunningKernel> kernels;
  std::map<std::pair<int, std::string_view>, size_t> numbers;
  for (const Site& site : sites) {
    const auto [found, is_new] = numbers.try_emplace({site.device, site.place.kernel}, kernels.size());
    RunningKernel& kernel = is_new ? kernels.emplace_back() : kernels[found->second];
    kernel.warps += site.warps;
    kernel.sites.push_back(&site);
  }
  std::ranges::stable_sort(kernels, std::greater(), &RunningKernel::warps);
  return kernels;
}

void add_kernel_lines(std::vector<std::string>& lines, const RunningKernel& kernel) {
  const Site& first = *kernel.sites[0];
  lines.push_back(
      cat(culprit_of(first.place), " is running on ", gpu_label(first), ", in ", counted_warps(kernel.warps)));
  if (const std::string signature = signature_of(first.place); !signature.empty()) {
    lines.push_back(
        cat("  ", signature.substr(0, max_shown_signature), signature.size() > max_shown_signature ? "…" : ""));
  }
  int64_t left = kernel.warps;
  for (size_t i = 0; i < std::min(kernel.sites.size(), max_shown_places); ++i) {
    lines.push_back(cat("  ", counted_warps(kernel.sites[i]->warps), " at ", place_text(*kernel.sites[i])));
    left -= kernel.sites[i]->warps;
  }
  if (left > 0) lines.push_back(cat("  ", counted_warps(left), " elsewhere, which --json lists"));
}

}  // namespace

Finding kernel_fault(const Site& site) {
  const rules::FaultedGpu gpu{gpu_label(site), {}, {}};
  if (site.exception == uncorrectable_in_cluster) {
    Finding fault = hardware_fault_of(gpu, "an uncorrectable error in shared memory");
    fault.details.push_back({"pci_bus", site.pci_bus});
    return fault;
  }
  const FaultKind* kind = fault_kind_of_exception(site.exception);
  const std::string other = site.exception == unknown_exception ? "faulted" : cat("raised exception ", site.exception);
  std::string help = kind != nullptr ? kind->advice : "compute-sanitizer or cuda-gdb may say more";
  if (site.place.source.empty() && !site.place.kernel.empty()) help += "; for the line, build it with nvcc -lineinfo";
  Fields details = site_fields(site);
  details.insert(details.end(), {{"thread", unless_empty(threads_text(site))},
                                 {"evidence", unless_empty(doubts_of(site))},
                                 {"fault", kind != nullptr ? kind->name : "unknown"},
                                 {"exception", site.exception == trapped ? Value() : Value(site.exception)},
                                 {"gpu", gpu.label},
                                 {"pci_bus", site.pci_bus}});
  return {"kernel-fault",
          Severity::error,
          cat(culprit_of(site.place), ' ', kind != nullptr ? kind->deed : other, " on ", gpu.label),
          std::move(help),
          std::move(details),
          cat(site.device, ' ', site.exception, ' ', site.place.pc)};
}

std::string running_text(const Reading& reading) {
  const auto kernels = by_kernel(reading.running);
  if (kernels.empty()) return "No kernel is running.";
  std::vector<std::string> lines;
  for (size_t i = 0; i < std::min(kernels.size(), max_shown_kernels); ++i) add_kernel_lines(lines, kernels[i]);
  if (kernels.size() > max_shown_kernels) {
    lines.push_back(cat("and ", kernels.size() - max_shown_kernels, " more, which --json lists"));
  }
  if (std::ranges::all_of(reading.running, [](const Site& site) { return site.place.source.empty(); })) {
    lines.emplace_back("For source lines, build with nvcc -lineinfo.");
  }
  for (std::string& line : lines) line = printable(line);
  return join(lines, "\n");
}

Value::List running_records(const Reading& reading) {
  Value::List records;
  for (const RunningKernel& kernel : by_kernel(reading.running)) {
    for (const Site* site : kernel.sites) {
      Fields record = site_fields(*site);
      record.insert(record.begin(), {{"device", site->device}, {"gpu", unless_empty(site->gpu_name)}});
      records.emplace_back(std::move(record));
    }
  }
  return records;
}

}  // namespace gpushim::dump
