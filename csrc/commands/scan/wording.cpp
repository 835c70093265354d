#include "commands/scan/wording.h"

#include <algorithm>
#include <map>

#include "explain/images/advice.h"
#include "explain/images/remedies.h"
#include "model/images/ptx_repair.h"

namespace gpushim::scan {
namespace {

using commands::Column;
using commands::Paths;
using commands::ScanRequest;
using image::Verdict;

constexpr size_t max_also = 5;

std::string some_of(const Paths& names, size_t total) {
  return cat(join(names), total > names.size() ? cat(" and ", total - names.size(), " more") : "");
}

// "k2" for "k2 1.24.4".
std::string without_version(const std::string& package) { return package.substr(0, package.find(' ')); }

// The shortest end of its path that no other file has, as in "sm90/libk.so".
std::string distinct_name(const Part& part, std::span<const Part> parts) {
  const std::string_view path = part.path;
  size_t start = path.size() - file_name(path).size();
  for (const Part& other : parts) {
    while (&other != &part && start > 1 && other.path.ends_with(path.substr(start - 1)))
      start = path.rfind('/', start - 2) + 1;
  }
  return std::string(path.substr(start));
}

Finding about_compiler(const rules::Subject& subject, const Part& part, Severity severity) {
  const image::Version release = part.built_with.value();
  const image::Architecture& gpu = *image::architecture_of(std::ranges::max(subject.archs));
  const bool too_old = release < gpu.first_cuda;
  const std::string wanted =
      too_old ? cat("CUDA ", gpu.first_cuda.text(), " or later") : cat("CUDA ", gpu.last_toolkit.value(), " or older");
  const char* compiler = file_name(part.path).starts_with("ptxas") ? "ptxas" : "NVRTC";
  const std::string package = part.package.value();
  return {"bundled-compiler",
          severity,
          cat("the ", compiler, " in ", package, " is too ", too_old ? "old" : "new", " to build for ", subject.gpu),
          cat("install a release of ", without_version(package), " that has ", wanted,
              ", or point the program to another ", compiler),
          {{"file", part.path},
           {"package", package},
           {"arch", cat("sm_", subject.target.arch)},
           {"found", cat(compiler, " of CUDA ", release.text())},
           {"needs", wanted}}};
}

Finding about_nvrtc_ptx(const rules::Subject& subject, const Part& part, Severity severity) {
  const Part& nvrtc = *part.nvrtc;
  const image::Version release = nvrtc.built_with.value();
  const image::Version driver = subject.target.driver.value();
  const std::string source = nvrtc.package.value_or(nvrtc.path);
  // NVRTC's soname includes its major version, so only a release of the same major version can replace it.
  const bool is_replaceable = release.major == driver.major && nvrtc.package && nvrtc.package != part.package;
  const std::string other_fix =
      is_replaceable ? cat("install ", replace_all(without_version(source), "_", "-"), ' ', driver.text(), " or older")
                     : rules::how_to_get_older_build(part.builder, part.package, part.path, driver);
  return {"ptx-too-new",
          severity,
          cat(subject.name.empty() ? file_name(part.path) : subject.name, " compiles kernels with the NVRTC in ",
              source, ", whose PTX is too new for the driver of ", subject.gpu),
          other_fix + ", or update the driver",
          {{"file", part.path},
           {"package", part.package},
           {"arch", cat("sm_", subject.target.arch)},
           {"found", cat("NVRTC of CUDA ", release.text(), ", ", nvrtc.path)},
           {"needs",
            cat(image::driver_named(driver_for_ptx_of(nvrtc)), " or later; this one supports CUDA ", driver.text())},
           {"evidence", "it imports nvrtcGetPTX and not nvrtcGetCUBIN, so the driver must compile what NVRTC makes"}}};
}

Finding about_compiling(const Part& part) {
  const char* sign = part.role == Role::compiler ? "bundles a compiler"
                     : part.links_nvrtc          ? "links NVRTC"
                     : part.role == Role::source ? "ships CUDA source"
                                                 : "ships PTX";
  return {"compiled-at-run-time",
          Severity::note,
          cat(part.package.value(), " compiles at run time, so its kernels are not judged"),
          "its own documents say which GPUs it supports",
          {{"file", part.path},
           {"package", part.package},
           {"evidence", cat("it has no library of its own with kernels, and ", sign)}}};
}

Finding about(const rules::Subject& subject, const Trouble& trouble) {
  const Part& part = *trouble.part;
  const Severity severity = trouble.severity;
  if (trouble.kind == Trouble::later_cuda) return rules::explain({subject, {}, {}, part.cuda_needed}, severity);
  if (trouble.kind == Trouble::compiler) return about_compiler(subject, part, severity);
  if (trouble.kind == Trouble::nvrtc_ptx) return about_nvrtc_ptx(subject, part, severity);
  if (trouble.kind == Trouble::not_compiled) return about_compiling(part);
  const rules::LibraryVerdict& verdict = verdict_of(trouble);
  if (verdict.overall == Verdict::unknown) return explain_unknown(subject, verdict, part.unpack_failure, severity);
  return rules::explain({subject, verdict}, severity);
}

std::string gpus_of(std::span<const Trouble> troubles, const ScanRequest& request) {
  Paths labels;
  for (const Trouble& trouble : troubles) labels.push_back(request.columns[trouble.column].label);
  return join(labels);
}

// `troubles` are one file's, and have one cause.
Finding finding_across(std::span<const Trouble> troubles, const ScanRequest& request, std::string name) {
  // Advise for the oldest driver, since that advice suits the newer ones too.
  const Trouble& trouble = *std::ranges::min_element(
      troubles, {}, [&](const Trouble& each) { return request.columns[each.column].target.driver; });
  const Part& part = *trouble.part;
  const Column& column = request.columns[trouble.column];
  rules::Subject subject{part.path, part.package,   gpus_of(troubles, request), column.target, part.builder,
                         {},        std::move(name)};
  for (const Trouble& each : troubles) {
    const int arch = request.columns[each.column].target.arch;
    if (std::ranges::count(subject.archs, arch) == 0) subject.archs.push_back(arch);
  }
  Finding finding = about(subject, trouble);
  if (trouble.kind != Trouble::later_cuda && trouble.kind != Trouble::not_compiled)
    finding.details.push_back({"gpu", column.key});
  if (trouble.excuse != nullptr) {
    finding.summary += cat(", but looks optional: ", trouble.excuse);
    finding.details.push_back({"optional", true});
  } else if (trouble.rest_runs && !request.is_gate()) {
    finding.summary += part.may_compile_instead && trouble.kind == Trouble::code
                           ? ", which matters only for the kernels that it does not compile at run time"
                           : ", which matters only if it is called";
  }
  return finding;
}

// Troubles of one package with the same key have the same fix.
std::string fix_key(const Trouble& trouble, const ScanRequest& request) {
  const Part& part = *trouble.part;
  const int arch = request.columns[trouble.column].target.arch;
  std::string key = cat(code_of(trouble).name(), static_cast<int>(trouble.kind), name_of(trouble.severity),
                        trouble.excuse != nullptr ? trouble.excuse : "");
  if (trouble.kind == Trouble::compiler) return cat(key, part.built_with < image::architecture_of(arch)->first_cuda);
  if (trouble.kind != Trouble::code || trouble.excuse != nullptr) return key;
  const rules::LibraryVerdict& verdict = verdict_of(trouble);
  return cat(key, verdict.overall == Verdict::unknown,
             verdict.fit == image::Fit::wrong_arch && rules::is_too_old_for(verdict, arch));
}

// The same across NVIDIA's packages, whose fixes then differ only in the package's name.
std::string nvidias_fix_key(std::span<const Trouble> troubles, const ScanRequest& request) {
  const Trouble& trouble = troubles[0];
  const std::string package = without_version(trouble.part->package.value_or(""));
  // Wheels for CUDA 11 and 12 have that in their names, so their replacements are named differently.
  std::string key = cat(fix_key(trouble, request), ends_with_any(package, {"cu11", "cu12"}));
  if (trouble.kind != Trouble::code) return key;
  const rules::LibraryVerdict& verdict = verdict_of(trouble);
  const image::Target& target = request.columns[trouble.column].target;
  // cuDNN dropped old GPUs in the middle of CUDA 12, and so has its own advice.
  return cat(key, verdict.overall == Verdict::jit ? gpus_of(troubles, request) : "",
             contains(package, "cudnn") && rules::is_too_old_for(verdict, target.arch),
             verdict.fit == image::Fit::ptx_too_new && rules::would_heal(verdict, target));
}

}  // namespace

Finding finding_for(const Trouble& trouble, const ScanRequest& request) {
  return finding_across({&trouble, 1}, request, {});
}

void digest_of(std::span<const Trouble> troubles, std::span<const Part> parts, const ScanRequest& request,
               const std::function<void(Finding)>& take) {
  using ByFile = std::map<const Part*, std::vector<Trouble>>;
  std::map<Paths, ByFile> causes;
  for (const Trouble& trouble : troubles) {
    const Part* part = trouble.part;
    causes[{part->package.value_or(part->path), fix_key(trouble, request)}][part].push_back(trouble);
  }
  // A file that no package owns has its full path in the table and in the finding, so its name is enough.
  const auto name_of_part = [&](const Part& part) {
    return distinct_name(part, part.package ? parts : std::span<const Part>());
  };
  for (const auto& [key, files] : causes) {
    // Show the package's main library: not one that it bundles, nor one for a single GPU.
    const auto reach = [](const ByFile::value_type& file) {
      return std::tuple(file.first->builder != rules::Builder::nvidia, !file.first->is_specialised, file.second.size(),
                        file.first->code_size);
    };
    const auto& [first, its_troubles] = *std::ranges::max_element(files, {}, reach);
    Finding finding = finding_across(its_troubles, request, name_of_part(*first));
    finding.cause = nvidias_fix_key(its_troubles, request);
    Paths others;
    for (const auto& [part, own] : files) {
      if (part == first || others.size() == max_also) continue;
      const bool differs = own[0].kind == Trouble::code && gpus_of(own, request) != gpus_of(its_troubles, request);
      others.push_back(name_of_part(*part) + (differs ? cat(" (", gpus_of(own, request), ')') : ""));
    }
    finding.details.push_back({"also", unless_empty(some_of(others, files.size() - 1))});
    take(std::move(finding));
  }
}

std::vector<Finding> digest_of(const std::vector<Finding>& findings) {
  std::vector<std::vector<const Finding*>> groups;
  std::map<Paths, size_t> places;
  for (const Finding& finding : findings) {
    // Each damaged file is listed, since each is damaged in its own way.
    const bool is_shared =
        !finding.detail("package").empty() && (finding.code != "invalid-image" || finding.severity == Severity::note);
    const Paths key = {finding.detail("package"), cat(finding.code.name(), name_of(finding.severity)), finding.help};
    const size_t place = is_shared ? places.emplace(key, groups.size()).first->second : groups.size();
    (place < groups.size() ? groups[place] : groups.emplace_back()).push_back(&finding);
  }
  std::vector<Finding> digest;
  for (const auto& group : groups) {
    Paths others;
    for (size_t i = 1; i < group.size() && i <= max_also; ++i) others.emplace_back(file_name(group[i]->detail("file")));
    digest.emplace_back(*group[0]).details.push_back({"also", unless_empty(some_of(others, group.size() - 1))});
  }
  return digest;
}

std::vector<Finding> merge_nvidias_packages(std::vector<Finding> digest) {
  std::map<Paths, size_t> places;
  std::vector<Finding> merged;
  for (Finding& finding : digest) {
    const std::string package = finding.detail("package");
    const bool is_shared =
        rules::is_nvidias_package(package) && finding.severity == Severity::error && finding.code != "invalid-image";
    const Paths key = {std::string(finding.code.name()), finding.cause, finding.detail("needs"), finding.detail("why")};
    const size_t place = is_shared ? places.emplace(key, merged.size()).first->second : merged.size();
    if (place == merged.size()) {
      merged.push_back(std::move(finding));
      continue;
    }
    Paths others = field(merged[place].details, "likewise").texts();
    others.push_back(without_version(package));
    set_field(merged[place].details, {"likewise", others});
  }
  return merged;
}

}  // namespace gpushim::scan
