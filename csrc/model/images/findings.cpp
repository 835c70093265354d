#include "model/images/findings.h"

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"
#include "formats/image/kernel_name.h"
#include "model/failed_start.h"

namespace gpushim::rules {
namespace {

using image::Entry;
using image::Fit;
using image::Image;
using image::Kind;
using image::Target;
using image::Verdict;
using image::Version;

// The driver compiles about a megabyte of PTX in a second or two.
constexpr uint64_t slow_to_compile = 10'000'000;

// One of the driver's switches, such as CUDA_FORCE_JIT.
bool is_set(const char* variable) {
  auto value = trim(environment(variable));
  return take_number(value).value_or(0) != 0;
}

// The name of the switch that is on. The one with PTX in its name overrides the other, even when it is 0.
std::string_view switch_in_force(const char* general, const char* for_ptx) {
  const char* deciding = trim(environment(for_ptx)).empty() ? general : for_ptx;
  return is_set(deciding) ? deciding : "";
}

std::string headline_of(const Subject& subject, const LibraryVerdict& verdict) {
  const std::string name = name_in(subject);
  if (verdict.overall == Verdict::jit) {
    const bool is_slow = severity_of_jit(verdict) != Severity::note;
    return cat(verdict.fit == Fit::native ? "most of " : "", name, " has only ",
               verdict.ptx_size == 0 ? "Tile IR" : "PTX", " for ", subject.gpu, ", which the driver must compile",
               is_slow ? cat("; ", verdict.ptx_size / 1'000'000, " MB of it can look like a hang") : "");
  }
  const std::string part = cat(verdict.overall == Verdict::partial ? "part of " : "", name);
  if (verdict.fit == Fit::ptx_too_new || verdict.fit == Fit::form_too_new) {
    return cat(part, " has kernels for ", subject.gpu, " only as ", too_new_form(verdict, subject.target),
               verdict.fit == Fit::ptx_too_new ? "" : ", which is", " too new for the driver");
  }
  if (verdict.fit != Fit::jit_disabled) return cat(part, " has no code for ", subject.gpu);
  return cat(part, " has only PTX for ", subject.gpu, ", and the driver ",
             subject.target.jit_disabled_by.empty() ? "cannot find its compiler" : "may not compile it");
}

}  // namespace

Finding plain_finding(const UnfitCode& code, Severity severity) {
  const auto& [subject, verdict, damage, built_for, wants_package] = code;
  if (built_for) {
    const Version driver = subject.target.driver.value();
    return {"driver-too-old",
            severity,
            cat(name_in(subject), " is built for CUDA ", *built_for, ", but the driver supports CUDA ", driver.text()),
            {},
            driver_too_old(driver, *built_for, subject.file).details,
            cat(*built_for)};
  }
  const bool is_jit = verdict.overall == Verdict::jit;
  Finding finding = about_file(subject, verdict, is_jit ? Code("jit-only") : code_for(verdict.fit), severity);
  finding.summary = headline_of(subject, verdict);
  if (damage) set_field(finding.details, {"has", "not known: " + *damage});
  is_jit ? finding.details.push_back({"ptx_bytes", verdict.ptx_size}) : name_kernels(finding, verdict.kernels);
  return finding;
}

Finding about_file(const Subject& subject, const LibraryVerdict& verdict, Code code, Severity severity) {
  return {code,
          severity,
          {},
          {},
          {{"file", subject.file},
           {"package", subject.package},
           {"builder", unless_empty(std::string(name_of(subject.builder)))},
           {"arch", subject.target.arch != 0 ? Value(cat("sm_", subject.target.arch)) : Value()},
           {"has", describe(verdict.entries)},
           {"sass", architectures(verdict.entries, Kind::cubin)},
           {"ptx", architectures(verdict.entries, Kind::ptx)}},
          cause_of(subject.file, subject.target)};
}

std::string name_in(const Subject& subject) {
  return subject.name.empty() ? std::string(file_name(subject.file)) : subject.name;
}

Target target_in_environment(int arch, std::optional<Version> driver) {
  return {arch,
          driver,
          switch_in_force("CUDA_DISABLE_JIT", "CUDA_DISABLE_PTX_JIT"),
          switch_in_force("CUDA_FORCE_JIT", "CUDA_FORCE_PTX_JIT"),
          false,
          environment("CUDA_CACHE_PATH"),
          is_set("CUDA_CACHE_DISABLE")};
}

Code code_for(Fit fit) {
  if (fit == Fit::ptx_too_new) return "ptx-too-new";
  if (fit == Fit::form_too_new) return "driver-too-old";
  return fit == Fit::jit_disabled ? Code("jit-disabled") : Code("no-kernel-image");
}

std::string cause_of(const std::string& file, const Target& target) { return cat(target.arch, ' ', file); }

Severity severity_of_jit(const LibraryVerdict& verdict) {
  return verdict.ptx_size >= slow_to_compile ? Severity::warning : Severity::note;
}

const Entry* least_demanding(const LibraryVerdict& verdict, const Target& target) {
  const Entry* least = nullptr;
  for (const Entry& entry : verdict.entries) {
    const bool is_of_kind = verdict.fit == Fit::ptx_too_new ? entry.kind == Kind::ptx : !need_of(entry).form.empty();
    if (!is_of_kind || fit(entry, target) == Fit::wrong_arch) continue;
    if (least == nullptr || need_of(entry).cuda < need_of(*least).cuda) least = &entry;
  }
  return least;
}

std::string_view too_new_form(const LibraryVerdict& verdict, const Target& target) {
  if (verdict.fit == Fit::ptx_too_new) return "PTX";
  const Entry* least = least_demanding(verdict, target);
  return least != nullptr ? need_of(*least).form : "code";
}

std::optional<Fit> reason_for_refusal(driver::Result result, const Image& refused, const Target& target) {
  // The driver's code says little: it gives 209, 222 or 200 for a form that it cannot read, by what lies beside it.
  const Fit own = fit(refused, target);
  const auto is_in_new_form = [&](const Entry& entry) {
    const image::DriverNeed need = need_of(entry);
    return !need.form.empty() && target.driver && *target.driver < need.cuda && fit(entry, target) != Fit::wrong_arch;
  };
  if (own == Fit::form_too_new || (own == Fit::unknown && std::ranges::any_of(refused.entries, is_in_new_form))) {
    return Fit::form_too_new;
  }
  switch (result) {
    case driver::no_binary_for_gpu:
      return own == Fit::ptx_too_new || own == Fit::jit_disabled ? own : Fit::wrong_arch;
    case driver::unsupported_ptx_version:
      return Fit::ptx_too_new;
    case driver::loader_too_old:
      return Fit::form_too_new;
    case driver::jit_compiler_not_found:
    case driver::jit_compilation_disabled:
      return Fit::jit_disabled;
    default:  // 218 is also the answer to sound PTX for a newer GPU, and 200 and 300 to a cubin in the linker
      return own == Fit::wrong_arch && (result == driver::invalid_ptx || !refused.entries.empty()) ? std::optional(own)
                                                                                                   : std::nullopt;
  }
}

void name_kernels(Finding& finding, std::span<const std::string> symbols) {
  if (symbols.empty()) return;
  std::vector<std::string> names;
  for (const std::string& symbol : symbols) names.push_back(image::short_kernel_name(symbol));
  finding.details.insert(finding.details.end(), {{"kernel", names[0]}, {"kernel_symbol", symbols[0]}});
  if (names.size() > 1) finding.details.push_back({"kernels", names});
}

}  // namespace gpushim::rules
