#include "tools/scan/scan.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/usage_error.h"
#include "rules/gpu_names.h"
#include "system/library_file.h"
#include "system/packages.h"
#include "tools/machine.h"
#include "tools/scan/examine.h"
#include "tools/workers.h"

namespace gpushim::tools {
namespace {

// For each code and severity. A package may hold ten thousand cubins.
constexpr int max_listed_findings = 1000;
// With device code. This many fit in 100 MB.
constexpr size_t max_scanned_files = 50'000;

// Puts the files' results together, in any order.
class Gatherer {
 public:
  explicit Gatherer(const ScanRequest& request) : request_(request) { result_.findings = request.machines_findings; }

  void add(const scan::Input& input, scan::Examined examined) {
    unread_arguments_ += input.is_named() && examined.unread ? 1 : 0;
    for (Finding& finding : examined.findings) list(std::move(finding));
    if (!examined.file) return;
    if (result_.files.size() == max_scanned_files) {
      throw UsageError("more than 50,000 files have device code; scan fewer directories at a time");
    }
    const std::string owner = examined.file->package.value_or(input.root);
    for (const int arch : examined.runs_on) running_.emplace(owner, arch);
    for (auto& [arch, finding] : examined.unless_package_runs)
      undecided_.emplace_back(OwnerOnGpu(owner, arch), std::move(finding));
    result_.files.push_back(std::move(*examined.file));
  }

  ScanResult finish() {
    for (auto& [key, finding] : undecided_) {
      list(running_.contains(key) ? scan::as_optional(std::move(finding), "the rest of its package runs")
                                  : std::move(finding));
    }
    if (request_.requirement != Requirement::none && result_.files.empty()) {
      list({"no-kernel-image", Severity::error,
            "no device code was found in " + (request_.paths.empty() ? "this environment" : join(request_.paths)),
            "check the path, and that the build used CUDA"});
    }
    std::multimap<std::pair<int, std::string>, Finding> sorted;
    for (Finding& finding : std::exchange(result_.findings, {})) {
      sorted.emplace(std::pair(-static_cast<int>(finding.severity), finding.detail("file")), std::move(finding));
    }
    for (auto& [key, finding] : sorted) result_.findings.push_back(std::move(finding));
    for (const auto& [kind, counts] : counts_) {
      if (counts.unlisted == 0) continue;
      result_.findings.push_back({*Code::find(kind.first), kind.second,
                                  cat(counts.unlisted, " more findings like these are not listed"),
                                  "scan fewer files at a time"});
    }
    std::ranges::sort(result_.files, {}, &ScannedFile::path);
    result_.read_no_argument = !request_.paths.empty() && unread_arguments_ == request_.paths.size();
    return std::move(result_);
  }

 private:
  using OwnerOnGpu = std::pair<std::string, int>;
  struct Counts {
    int listed = 0;
    int unlisted = 0;
    std::set<std::string> packages;
  };

  void list(Finding finding) {
    Counts& counts = counts_[{finding.code.name(), finding.severity}];
    const std::string package = finding.detail("package");
    // One package's flood must not make the next look healthy.
    const bool is_news = !package.empty() && counts.packages.insert(package).second;
    const bool has_room = counts.listed < max_listed_findings || is_news;
    ++(has_room ? counts.listed : counts.unlisted);
    if (has_room) result_.findings.push_back(std::move(finding));
  }

  const ScanRequest& request_;
  ScanResult result_;
  std::map<std::pair<std::string_view, Severity>, Counts> counts_;
  std::set<OwnerOnGpu> running_;
  std::vector<std::pair<OwnerOnGpu, Finding>> undecided_;
  size_t unread_arguments_ = 0;
};

Requirement parse_requirement(const std::string& typed) {
  const std::string word = lower(trim(typed));
  if (word != "native" && word != "runnable")
    throw UsageError(in_quotes(typed) + " is not a requirement; give native or runnable");
  return word == "native" ? Requirement::native : Requirement::runnable;
}

Paths roots_of(Context& context, const ScanRequest& request) {
  if (request.paths.empty() && context.python() == nullptr) {
    throw UsageError("name what to scan; there is no python3 on PATH whose environment could be meant");
  }
  Paths roots = request.paths.empty() ? context.python()->scan_directories : request.paths;
  for (std::string& root : roots) root = sys::has_entry(root) ? root : sys::expand_home(root);
  return roots;
}

}  // namespace

void ScanRequest::add_gpu(int arch, std::string label) {
  if (std::ranges::count(gpus, arch, &std::pair<int, std::string>::first) == 0)
    gpus.emplace_back(arch, std::move(label));
}

Fields ScannedFile::record() const {
  Fields by_gpu;
  for (const auto& [arch, verdict] : verdicts) by_gpu.push_back({cat("sm_", arch), name_of(verdict)});
  return {{"path", path}, {"package", package}, {"sass", sass}, {"ptx", ptx}, {"verdicts", std::move(by_gpu)}};
}

ScanRequest make_scan_request(Context& context, Paths paths, const std::optional<std::string>& gpus,
                              const std::optional<std::string>& driver, const std::optional<std::string>& requirement) {
  ScanRequest request{std::move(paths)};
  if (requirement) request.requirement = parse_requirement(*requirement);
  if (driver) request.driver = rules::parse_driver(*driver);
  if (gpus) {
    for (const int arch : rules::parse_gpus(*gpus)) request.add_gpu(arch, cat("sm_", arch));
    return request;
  }
  if (requirement) throw UsageError("--require needs --gpu, so that its answer does not depend on the machine");

  const Probe machine = probe_machine(context, 30);
  for (const driver::Device& device : machine.devices) request.add_gpu(device.arch, device.label());
  if (!request.driver && !request.gpus.empty()) request.driver = machine.cuda;
  // They say why no GPU was found, and are no fault of the files.
  for (Finding finding : machine.findings) {
    if (std::exchange(finding.severity, Severity::note) != Severity::note) request.machines_findings.push_back(finding);
  }
  return request;
}

ScanResult scan_files(Context& context, const ScanRequest& request) {
  Gatherer gatherer(request);
  sys::Owners owners;
  std::mutex gathering;
  std::mutex naming;
  std::string latest;
  const scan::PackageOf package_of = [&](const std::string& path) {
    const std::lock_guard lock(naming);
    return owners.of(path);
  };
  const auto tick = [&] {
    context.heartbeat();
    if (request.on_file) request.on_file(latest);
  };
  Workers workers;
  scan::walk(roots_of(context, request), [&](scan::Input input) {
    latest = input.path;
    tick();
    workers.add([&, input = std::move(input)] {
      scan::Examined examined = examine(input, request, package_of);
      const std::lock_guard lock(gathering);
      gatherer.add(input, std::move(examined));
    });
  });
  workers.finish(tick);
  return gatherer.finish();
}

Fields describe_targets(const ScanRequest& request) {
  Paths gpus;
  for (const auto& [arch, label] : request.gpus) gpus.push_back(cat("sm_", arch));
  return {{"gpus", gpus}, {"driver", request.driver ? Value(request.driver->text()) : Value()}};
}

}  // namespace gpushim::tools
