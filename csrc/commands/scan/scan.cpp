#include "commands/scan/scan.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/usage_error.h"
#include "commands/scan/examine.h"
#include "commands/scan/wording.h"
#include "commands/scan/workers.h"
#include "explain/images/gpu_support.h"
#include "formats/image/unpack.h"
#include "packages/library_file.h"
#include "packages/owners.h"

namespace gpushim::commands {
namespace {

// The limit for each code and severity. A package may hold ten thousand cubins.
constexpr int max_listed_findings = 1000;
// Only files with device code count. This many fit in 100 MB of memory.
constexpr size_t max_scanned_files = 50'000;

// Keeps at most max_listed_findings of each code and severity, and counts the rest.
class BoundedFindings {
 public:
  // `make` is called only if there is room.
  void add(Code code, Severity severity, const std::string& package, const std::function<Finding()>& make) {
    Counts& counts = counts_[{code.name(), severity}];
    // Each package's first finding is always kept, or a package after the limit would look healthy.
    const bool is_first = !package.empty() && counts.packages.insert(package).second;
    const bool has_room = counts.listed < max_listed_findings || is_first;
    ++(has_room ? counts.listed : counts.unlisted);
    if (has_room) findings_.push_back(make());
  }

  void add(Finding finding) {
    add(finding.code, finding.severity, finding.detail("package"), [&] { return std::move(finding); });
  }

  // The most severe first, and then by file.
  std::vector<Finding> take() {
    std::ranges::stable_sort(findings_, {}, [](const Finding& finding) { return finding.detail("file"); });
    std::ranges::stable_sort(findings_, std::greater(), &Finding::severity);
    for (const auto& [kind, counts] : counts_) {
      if (counts.unlisted == 0) continue;
      findings_.push_back({*Code::find(kind.first), kind.second,
                           cat(counts.unlisted, " more findings like these are not listed"),
                           "scan fewer files at a time"});
    }
    return std::move(findings_);
  }

 private:
  struct Counts {
    int listed = 0;
    int unlisted = 0;
    std::set<std::string> packages;
  };

  std::vector<Finding> findings_;
  std::map<std::pair<std::string_view, Severity>, Counts> counts_;
};

// Puts the files' results together, in any order.
class Gatherer {
 public:
  explicit Gatherer(const ScanRequest& request) : request_(request) {
    for (const Finding& finding : request.machines_findings) list(finding);
    result_.judged_all = !request.misses_own_gpus;
    for (const Column& column : request.columns) undriven_.push_back(check_column(column));
  }

  void add(const scan::Input& input, scan::Examined examined) {
    arguments_without_code_ += input.is_named() && examined.is_not_code ? 1 : 0;
    if (examined.gap) list(std::move(*examined.gap), /*is_doubt=*/true);
    for (Finding& finding : examined.findings) {
      request_.ignored.lower_to_note(finding);
      has_closed_archive_ = has_closed_archive_ || (input.is_closed_archive() && finding.severity != Severity::note);
      list(std::move(finding));
    }
    if (!examined.part) return;
    scan::Part& part = *examined.part;
    if (part.role == scan::Role::compiler) {
      compilers_.push_back(part);
      if (!part.package) return;
    }
    if (!part.outcomes.empty()) add_file(part, examined);
    owners_[part.package.value_or('\0' + input.root)].push_back(std::move(part));
  }

  ScanResult finish() {
    // An unopened archive next to wheels is probably their source. With no other code found, it may hold the code.
    if (has_closed_archive_ && result_.files.empty()) result_.judged_all = false;
    if (request_.is_gate() && result_.files.empty() && result_.judged_all) {
      list({"no-kernel-image", Severity::error,
            "no device code was found in " + (request_.paths.empty() ? "this environment" : join(request_.paths)),
            "check the path, and that the build used CUDA"});
    }
    BoundedFindings all;
    BoundedFindings digest;
    const std::vector<Finding> general = general_.take();
    for (Finding& finding : scan::digest_of(general)) digest.add(std::move(finding));
    for (auto& [owner, parts] : owners_) {
      std::ranges::sort(parts, {}, &scan::Part::path);
      for (scan::Part& part : parts) part.nvrtc = nvrtc_of(part);
      scan::Weighed weighed = weigh(parts, request_, undriven_);
      result_.needed_driver = std::max(result_.needed_driver, weighed.needed_driver);
      for (const scan::Trouble& trouble : weighed.troubles) {
        count(trouble.severity, is_doubt(trouble));
        all.add(code_of(trouble), trouble.severity, trouble.part->package.value_or(""),
                [&] { return finding_for(trouble, request_); });
      }
      digest_of(weighed.troubles, parts, request_, [&](Finding finding) { digest.add(std::move(finding)); });
      std::ranges::move(weighed.rows, std::back_inserter(result_.rows));
      parts = {};
    }
    result_.findings = all.take();
    result_.findings.insert(result_.findings.end(), general.begin(), general.end());
    std::ranges::stable_sort(result_.findings, std::greater(), &Finding::severity);
    result_.digest = scan::merge_nvidias_packages(digest.take());
    std::ranges::sort(result_.files, {}, &ScannedFile::path);
    if (!request_.paths.empty() && arguments_without_code_ == request_.paths.size()) result_.judged_all = false;
    return std::move(result_);
  }

 private:
  void count(Severity severity, bool is_doubt) {
    if (is_doubt && severity != Severity::note) result_.judged_all = false;
    if (!is_doubt && severity == Severity::error) result_.found_fault = true;
  }

  void list(Finding finding, bool is_doubt = false) {
    request_.ignored.lower_to_note(finding);
    count(finding.severity, is_doubt);
    general_.add(std::move(finding));
  }

  // The NVRTC that a file would load: its package's own copy, or else the oldest one found.
  [[nodiscard]] const scan::Part* nvrtc_of(const scan::Part& user) const {
    const auto rank = [&](const scan::Part& part) {
      return std::tuple(part.package != user.package, part.built_with, part.path);
    };
    const scan::Part* best = nullptr;
    for (const scan::Part& part : compilers_) {
      const bool matches =
          !user.ptx_source.empty() && cat(file_name(part.path), '.').starts_with(user.ptx_source + '.');
      if (matches && (best == nullptr || rank(part) < rank(*best))) best = &part;
    }
    return best;
  }

  // Returns true if the driver does not support the GPU, unless that finding is ignored.
  bool check_column(const Column& column) {
    if (!column.driver || request_.lists_support) return false;
    // This holds for drivers newer than gpushim too: support for a GPU, once dropped, does not come back.
    auto finding = rules::check_gpu_support(column.target, cat("sm_", column.target.arch), column.driver->name());
    if (!finding && (column.target.driver > image::newest_known_cuda || column.target.driver_is_later)) {
      list({"unwatched", Severity::note,
            cat(column.driver->name(), " is newer than this release of gpushim, so whether it drives sm_",
                column.target.arch, " is not known"),
            "a newer gpushim may know this driver"});
    }
    if (!finding) return false;
    const bool is_ignored = request_.ignored.includes(finding->code, "");
    finding->details.push_back({"gpu", column.key});
    list(std::move(*finding));
    return !is_ignored;
  }

  // Files with equal verdicts share one object, to save memory.
  void add_file(scan::Part& part, scan::Examined& examined) {
    if (result_.files.size() == max_scanned_files) {
      throw UsageError("more than 50,000 files have device code; scan fewer directories at a time");
    }
    ScannedFile file{part.path, part.package, std::move(examined.sass), std::move(examined.ptx), {}};
    for (size_t column = 0; column < part.outcomes.size(); ++column) {
      auto& verdict = part.outcomes[column].verdict;
      std::string key = cat(name_of(verdict->overall), static_cast<int>(verdict->fit), ' ', verdict->ptx_size,
                            join(verdict->kernels));
      for (const image::Entry& entry : verdict->entries)
        key += cat(name_of(entry), '/', entry.isa.text(), '/', need_of(entry).form);
      verdict = verdicts_.try_emplace(std::move(key), verdict).first->second;
      file.verdicts.push_back(undriven_[column] ? image::Verdict::unrunnable : verdict->overall);
    }
    result_.files.push_back(std::move(file));
  }

  const ScanRequest& request_;
  ScanResult result_;
  BoundedFindings general_;  // those that do not depend on a package's other files
  std::vector<bool> undriven_;
  std::map<std::string, std::vector<scan::Part>> owners_;
  std::map<std::string, std::shared_ptr<const rules::LibraryVerdict>> verdicts_;
  std::vector<scan::Part> compilers_;
  size_t arguments_without_code_ = 0;
  bool has_closed_archive_ = false;
};

Paths roots_of(Context& context, const ScanRequest& request) {
  if (request.paths.empty() && context.python() == nullptr) {
    throw UsageError("name what to scan; there is no python3 on PATH whose environment could be meant");
  }
  Paths roots = request.paths.empty() ? context.python()->scan_directories : request.paths;
  for (std::string& root : roots) root = sys::has_entry(root) ? root : sys::expand_home(root);
  return roots;
}

}  // namespace

Fields ScannedFile::record(const ScanRequest& request) const {
  Fields by_gpu;
  for (size_t column = 0; column < verdicts.size(); ++column) {
    const bool runs = verdicts[column] == image::Verdict::native || verdicts[column] == image::Verdict::jit;
    if (runs || !request.lists_support) by_gpu.push_back({request.columns[column].key, name_of(verdicts[column])});
  }
  return {{"path", path}, {"package", package}, {"sass", sass}, {"ptx", ptx}, {"verdicts", std::move(by_gpu)}};
}

Fields describe_scan(const ScanRequest& request, const ScanResult& result) {
  Value::List packages;
  for (const scan::Row& row : result.rows) {
    if (!row.is_package || request.lists_support) continue;
    Fields verdicts;
    for (size_t column = 0; column < row.cells.size(); ++column) {
      verdicts.push_back({request.columns[column].key, name_of(row.cells[column].standing)});
    }
    packages.emplace_back(
        Fields{{"package", row.name}, {"verdicts", std::move(verdicts)}, {"oldest_driver", oldest_branch(row)}});
  }
  Value driver;
  if (const auto& needed = result.needed_driver) {
    driver = Fields{
        {"driver", needed->cuda.text()}, {"branch", image::first_driver_for(needed->cuda)}, {"file", needed->file}};
  }
  return {{"fleet", describe_fleet(request)},
          {"packages", std::move(packages)},
          {"needed_driver", driver},
          {"judged_all", result.judged_all}};
}

ScanResult scan_files(Context& context, const ScanRequest& request) {
  Gatherer gatherer(request);
  sys::Owners owners;
  std::mutex gathering;
  std::mutex naming;
  std::string latest;
  const Paths roots = roots_of(context, request);
  const Value editable = request.paths.empty() ? context.python()->editable_owners : Value();
  const scan::PackageOf package_of = [&](const scan::Input& input) -> std::optional<std::string> {
    if (const Value owner = editable[input.root]; !owner.is_null()) return owner.text();
    const std::lock_guard lock(naming);
    return owners.of(input.path);
  };
  const auto tick = [&] {
    context.heartbeat();
    if (request.on_file) request.on_file(latest);
  };
  // Keep the decompressors loaded, or each file's Unpacker would load and unload them.
  sys::OnDemand zstd(sys::zstd_library), lz4(sys::lz4_library);
  zstd.open();
  lz4.open();
  const scan::BusErrorHandler bus_errors;
  Workers workers;
  scan::walk(roots, request.is_gate(), [&](scan::Input input) {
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

}  // namespace gpushim::commands
