#include "explain/images/advice.h"

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"
#include "explain/images/remedies.h"
#include "explain/start/driver_install.h"
#include "formats/image/kernel_name.h"
#include "machine/compile_cache.h"
#include "model/images/ptx_repair.h"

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

std::string name_in(const Subject& subject) {
  return subject.name.empty() ? std::string(file_name(subject.file)) : subject.name;
}

std::vector<int> archs_in(const Subject& subject) {
  return subject.archs.empty() ? std::vector{subject.target.arch} : subject.archs;
}

std::string code_advice(const Subject& subject) {
  return how_to_get_code(subject.builder, subject.package, subject.file, archs_in(subject));
}

std::string older_build_advice(const Subject& subject) {
  if (!subject.target.driver) return code_advice(subject);
  return how_to_get_older_build(subject.builder, subject.package, subject.file, *subject.target.driver);
}

void explain_wrong_arch(const Subject& subject, const LibraryVerdict& verdict, Finding& finding) {
  const std::vector<int> archs = archs_in(subject);
  const auto any = [&](auto test) { return std::ranges::any_of(verdict.entries, test); };
  finding.summary = cat(name_in(subject), " has no code for ", subject.gpu);
  finding.details.push_back(
      {"needs", cat("sm_", join(archs, ", sm_"), ", or PTX for compute_", std::ranges::min(archs), " or older")});
  finding.help = code_advice(subject);
  const std::string_view forcer = subject.target.jit_forced_by;
  if (!forcer.empty() && any([&](const Entry& entry) { return fit(entry, subject.target) == Fit::native; })) {
    finding.details.push_back({"why", cat(forcer, " makes the driver pass over cubins")});
    finding.help = cat("unset ", forcer);
  } else if (is_too_old_for(verdict, std::ranges::max(archs))) {
    finding.details.push_back({"why", "the GPU is too old for this build; a newer driver will not help"});
  }
}

// For code that a newer driver would take.
void explain_old_driver(const Subject& subject, const LibraryVerdict& verdict, Finding& finding) {
  std::optional<image::DriverNeed> least;
  Version isa;
  for (const Entry& entry : verdict.entries) {
    const image::DriverNeed need = need_of(entry);
    const bool is_of_kind = verdict.fit == Fit::ptx_too_new ? entry.kind == Kind::ptx : !need.form.empty();
    if (!is_of_kind || fit(entry, subject.target) == Fit::wrong_arch || (least && least->cuda <= need.cuda)) continue;
    least = need;
    isa = entry.isa;
  }
  const std::string_view form = verdict.fit == Fit::ptx_too_new ? "PTX" : least ? least->form : "code";
  std::string needs = "a newer driver";
  // The driver's refusal may contradict the headers.
  if (least && least->cuda > subject.target.driver.value_or(Version())) {
    const auto branch = first_driver_for(least->cuda);
    needs = cat("a driver for CUDA ", least->cuda.text(), branch ? cat(" (", *branch, " or later)") : "",
                verdict.fit == Fit::ptx_too_new ? ", to compile PTX " + isa.text() : "");
  }
  if (subject.target.driver) needs += cat("; this one supports CUDA ", subject.target.driver->text());
  finding.summary = cat(name_in(subject), " has kernels for ", subject.gpu, " only as ", form,
                        form == "PTX" ? "" : ", which is", " too new for the driver");
  finding.details.push_back({"needs", needs});
  const bool can_be_rebuilt =
      subject.target.arch != 0 && (subject.builder == Builder::other || subject.builder == Builder::pytorch_extension);
  finding.help =
      "update the driver, or " + (can_be_rebuilt && form == "PTX" ? code_advice(subject) : older_build_advice(subject));
  if (subject.not_healed) {
    finding.details.push_back({"healing", "no, since " + *subject.not_healed});
  } else if (verdict.fit == Fit::ptx_too_new && would_heal(verdict, subject.target)) {
    finding.help = "run the job with gpushim and GPUSHIM_HEAL=ptx; or " + finding.help;
  }
}

void explain_no_jit(const Subject& subject, Finding& finding) {
  const std::string_view forbidder = subject.target.jit_disabled_by;
  finding.summary = cat(name_in(subject), " has only PTX for ", subject.gpu, ", and the driver ",
                        forbidder.empty() ? "cannot find its compiler" : "may not compile it");
  finding.details.push_back({"needs", cat("sm_", join(archs_in(subject), ", sm_"), ", or the PTX compiler")});
  finding.help = forbidder.empty() ? "install the driver's libnvidia-ptxjitcompiler.so.1" : cat("unset ", forbidder);
}

// Why the headers give no answer.
std::string doubt_about(const Subject& subject, const LibraryVerdict& verdict) {
  const Target& target = subject.target;
  if (image::architecture_of(target.arch) == nullptr) return "that GPU is newer than this release of gpushim";
  for (const Entry& entry : verdict.entries) {
    if (fit(entry, target) != Fit::unknown) continue;
    if (entry.kind == Kind::unknown) return "it has a kind of code that is newer than this release of gpushim";
    if (target.driver && *target.driver < need_of(entry).cuda &&
        (target.driver_is_later || *target.driver > image::newest_known_cuda)) {
      return "both its code and the driver are newer than this release of gpushim";
    }
    if (entry.kind == Kind::tile || (entry.is_concatenated && target.driver)) {
      return cat("it is not known whether this driver takes ", need_of(entry).form, " for this GPU");
    }
  }
  return "it is not known whether this GPU takes others' cubins";
}

Finding about(const Subject& subject, const LibraryVerdict& verdict, Code code, Severity severity) {
  return {code,
          severity,
          {},
          {},
          {{"file", subject.file},
           {"package", subject.package},
           {"builder", unless_empty(std::string(name_of(subject.builder)))},
           {"arch", cat("sm_", subject.target.arch)},
           {"has", describe(verdict.entries)},
           {"sass", architectures(verdict.entries, Kind::cubin)},
           {"ptx", architectures(verdict.entries, Kind::ptx)}},
          cause_of(subject.file, subject.target)};
}

}  // namespace

Target target_in_environment(int arch, std::optional<Version> driver) {
  return {arch, driver, switch_in_force("CUDA_DISABLE_JIT", "CUDA_DISABLE_PTX_JIT"),
          switch_in_force("CUDA_FORCE_JIT", "CUDA_FORCE_PTX_JIT")};
}

Code code_for(Fit fit) {
  if (fit == Fit::ptx_too_new) return "ptx-too-new";
  if (fit == Fit::form_too_new) return "driver-too-old";
  return fit == Fit::jit_disabled ? Code("jit-disabled") : Code("no-kernel-image");
}

std::string cause_of(const std::string& file, const Target& target) { return cat(target.arch, ' ', file); }

bool is_too_old_for(const LibraryVerdict& verdict, int arch) {
  return !verdict.entries.empty() && std::ranges::min(verdict.entries, {}, &Entry::arch).arch > arch;
}

Finding explain(const Subject& subject, const LibraryVerdict& verdict, Severity severity) {
  Finding finding = about(subject, verdict, code_for(verdict.fit), severity);
  if (verdict.fit == Fit::ptx_too_new || verdict.fit == Fit::form_too_new) {
    explain_old_driver(subject, verdict, finding);
  } else if (verdict.fit == Fit::jit_disabled) {
    explain_no_jit(subject, finding);
  } else {
    explain_wrong_arch(subject, verdict, finding);
  }
  if (verdict.overall == Verdict::partial) finding.summary = "part of " + finding.summary;
  name_kernels(finding, verdict.kernels);
  return finding;
}

Severity severity_of_jit(const LibraryVerdict& verdict) {
  return verdict.ptx_size >= slow_to_compile ? Severity::warning : Severity::note;
}

Finding explain_jit(const Subject& subject, const LibraryVerdict& verdict, Severity severity) {
  Finding finding = about(subject, verdict, "jit-only", severity);
  const bool slow = severity_of_jit(verdict) != Severity::note;
  finding.summary =
      cat(verdict.fit == Fit::native ? "most of " : "", name_in(subject), " has only ",
          verdict.ptx_size == 0 ? "Tile IR" : "PTX", " for ", subject.gpu, ", which the driver must compile",
          slow ? cat("; ", verdict.ptx_size / 1'000'000, " MB of it can look like a hang") : "");
  const auto cache = environment("CUDA_CACHE_PATH");
  const bool uncached = sys::read_compile_cache().is_disabled;
  finding.details.push_back({"ptx_bytes", verdict.ptx_size});
  finding.details.push_back(
      {"where", uncached ? "the result is not cached, as CUDA_CACHE_DISABLE is set"
                         : cat("the result is cached in ", cache.empty() ? "~/.nv/ComputeCache" : cache)});
  finding.help = !subject.target.jit_forced_by.empty() ? cat("unset ", subject.target.jit_forced_by)
                 : uncached                            ? "unset CUDA_CACHE_DISABLE, or " + code_advice(subject)
                                                       : "keep that cache between jobs, or " + code_advice(subject);
  return finding;
}

Finding explain_unknown(const Subject& subject, const LibraryVerdict& verdict, const Error& unpack_failure,
                        Severity severity) {
  Finding finding = about(subject, verdict, code_for(verdict.fit), severity);
  finding.summary = cat("whether ", name_in(subject), " runs on ", subject.gpu, " cannot be told");
  const auto is_in_doubt = [&](const Entry& entry) { return fit(entry, subject.target) == Fit::unknown; };
  const bool needs_payload = unpack_failure && std::ranges::none_of(verdict.entries, is_in_doubt);
  finding.details.push_back({"why", needs_payload ? *unpack_failure : doubt_about(subject, verdict)});
  finding.help = needs_payload && unpack_failure->starts_with("lib") ? "install that library" : "try it on that GPU";
  return finding;
}

Finding explain_later_cuda(const Subject& subject, int built_for, Severity severity) {
  const Version driver = subject.target.driver.value();
  Finding finding = check_file_age(driver, built_for, subject.file, severity).value();
  finding.summary.replace(0, file_name(subject.file).size(), name_in(subject));
  finding.help =
      how_to_get_older_major(subject.builder, subject.package, subject.file, driver.major) + ", or update the driver";
  finding.details.push_back({"package", subject.package});
  return finding;
}

// The driver's word stands even where gpushim could not read the image, or learn which GPU it is.
Finding explain_refusal(const Subject& subject, const Image& refused, Fit reason) {
  const LibraryVerdict verdict{Verdict::unrunnable, reason, refused.entries};
  Finding finding = explain(subject, verdict, Severity::error);
  // What an old driver calls for does not depend on the GPU.
  const bool blames_driver = (reason == Fit::ptx_too_new || reason == Fit::form_too_new) && subject.target.driver;
  for (Field& detail : finding.details) {
    const bool unknown_gpu =
        subject.target.arch == 0 && (detail.name == "arch" || (detail.name == "needs" && !blames_driver));
    if (unknown_gpu || (detail.name == "why" && (refused.error || subject.target.arch == 0))) detail.value = {};
    if (detail.name == "has" && refused.error) detail.value = "not known: " + *refused.error;
  }
  if (subject.target.arch == 0 && !blames_driver) finding.help = "`gpushim scan` on the file says what this GPU needs";
  return finding;
}

Finding explain_invalid(const Subject& subject, const Image& refused, driver::Result result, bool made_in_memory) {
  return {"invalid-image",
          Severity::error,
          cat("the driver refused a kernel image from ", file_name(subject.file), " with ", driver::describe(result)),
          made_in_memory ? "clear the program's kernel cache, or correct the code that generates the image"
                         : "reinstall or rebuild the file",
          {{"file", subject.file},
           {"package", subject.package},
           {"has", refused.error.value_or(describe(refused.entries))},
           {"needs", result == driver::invalid_ptx ? "PTX that compiles" : "an intact fatbin, cubin or PTX"}}};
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
