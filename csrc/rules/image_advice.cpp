#include "rules/image_advice.h"

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"
#include "image/kernel_name.h"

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
constexpr size_t max_symbol = 1 << 14;

// One of the driver's switches, such as CUDA_CACHE_DISABLE.
bool is_set(const char* variable) {
  auto value = trim(environment(variable));
  return take_number(value).value_or(0) != 0;
}

std::string rebuild_advice(const Subject& subject) {
  const int arch = subject.target.arch;
  const std::string name = subject.package ? subject.package->substr(0, subject.package->find(' ')) + ' ' : "";
  return cat("install a ", name, "build for sm_", arch, ", or rebuild it with TORCH_CUDA_ARCH_LIST=\"", arch / 10, '.',
             arch % 10, "\" (nvcc: -arch=sm_", arch, ')');
}

void explain_wrong_arch(const Subject& subject, const LibraryVerdict& verdict, Finding& finding) {
  const int arch = subject.target.arch;
  const auto any = [&](auto test) { return std::ranges::any_of(verdict.entries, test); };
  finding.summary = cat(file_name(subject.file), " has no code for ", subject.gpu);
  finding.details.push_back({"needs", cat("sm_", arch, ", or PTX for compute_", arch, " or older")});
  finding.help = rebuild_advice(subject);
  if (subject.target.jit_forced && any([&](const Entry& entry) { return fit(entry, subject.target) == Fit::native; })) {
    finding.details.push_back({"why", "CUDA_FORCE_PTX_JIT makes the driver pass over cubins"});
    finding.help = "unset CUDA_FORCE_PTX_JIT";
  } else if (!verdict.entries.empty() && !any([&](const Entry& entry) { return entry.arch <= arch; })) {
    finding.details.push_back({"why", "the GPU is too old for this build; a newer driver will not help"});
    if (arch < 75) finding.help += cat(" and CUDA ", arch < 50 ? 11 : 12, " or older");
  }
}

void explain_new_ptx(const Subject& subject, const LibraryVerdict& verdict, Finding& finding) {
  std::optional<Version> isa;
  for (const Entry& entry : verdict.entries) {
    const bool for_this_gpu = entry.kind == Kind::ptx && fit(entry, subject.target) != Fit::wrong_arch;
    if (for_this_gpu && (!isa || entry.isa < *isa)) isa = entry.isa;
  }
  std::string needs = "a newer driver";
  if (isa) {
    const Version cuda = first_cuda_for(*isa);
    const auto branch = first_driver_for(cuda);
    needs = cat("a driver for CUDA ", cuda.text(), branch ? cat(" (", *branch, " or later)") : "", ", to compile PTX ",
                isa->text());
  }
  if (subject.target.driver) needs += cat("; this one supports CUDA ", subject.target.driver->text());
  finding.summary =
      cat(file_name(subject.file), " has kernels for ", subject.gpu, " only as PTX too new for the driver");
  finding.details.push_back({"needs", needs});
  finding.help = "update the driver, or " + rebuild_advice(subject);
}

void explain_no_jit(const Subject& subject, Finding& finding) {
  const bool forbidden = subject.target.jit_disabled;
  finding.summary = cat(file_name(subject.file), " has only PTX for ", subject.gpu, ", and the driver ",
                        forbidden ? "may not compile it" : "cannot find its compiler");
  finding.details.push_back({"needs", cat("sm_", subject.target.arch, ", or the PTX compiler")});
  finding.help = forbidden ? "unset CUDA_DISABLE_PTX_JIT" : "install the driver's libnvidia-ptxjitcompiler.so.1";
}

Finding about(const Subject& subject, const LibraryVerdict& verdict, Code code, Severity severity) {
  return {code,
          severity,
          {},
          {},
          {{"file", subject.file},
           {"package", subject.package},
           {"arch", cat("sm_", subject.target.arch)},
           {"has", describe(verdict.entries)},
           {"sass", architectures(verdict.entries, Kind::cubin)},
           {"ptx", architectures(verdict.entries, Kind::ptx)}},
          cause_of(subject.file, subject.target)};
}

}  // namespace

Target target_in_environment(int arch, std::optional<Version> driver) {
  return {arch, driver, is_set("CUDA_DISABLE_PTX_JIT"), is_set("CUDA_FORCE_PTX_JIT")};
}

Code code_for(Fit fit) {
  if (fit == Fit::ptx_too_new) return "ptx-too-new";
  return fit == Fit::jit_disabled ? Code("jit-disabled") : Code("no-kernel-image");
}

std::string cause_of(const std::string& file, const Target& target) { return cat(target.arch, ' ', file); }

Finding explain(const Subject& subject, const LibraryVerdict& verdict, Severity severity) {
  Finding finding = about(subject, verdict, code_for(verdict.fit), severity);
  if (verdict.fit == Fit::ptx_too_new) {
    explain_new_ptx(subject, verdict, finding);
  } else if (verdict.fit == Fit::jit_disabled) {
    explain_no_jit(subject, finding);
  } else {
    explain_wrong_arch(subject, verdict, finding);
  }
  if (verdict.overall == Verdict::partial) finding.summary = "part of " + finding.summary;
  return finding;
}

Finding explain_jit(const Subject& subject, const LibraryVerdict& verdict) {
  const bool slow = verdict.ptx_size >= slow_to_compile;
  Finding finding = about(subject, verdict, "jit-only", slow ? Severity::warning : Severity::note);
  finding.summary = cat(file_name(subject.file), " has only PTX for ", subject.gpu, ", which the driver must compile",
                        slow ? cat("; ", verdict.ptx_size / 1'000'000, " MB of it can look like a hang") : "");
  const auto cache = environment("CUDA_CACHE_PATH");
  const bool uncached = is_set("CUDA_CACHE_DISABLE");
  finding.details.push_back({"ptx_bytes", verdict.ptx_size});
  finding.details.push_back(
      {"where", uncached ? "the result is not cached, as CUDA_CACHE_DISABLE is set"
                         : cat("the result is cached in ", cache.empty() ? "~/.nv/ComputeCache" : cache)});
  finding.help = subject.target.jit_forced ? "unset CUDA_FORCE_PTX_JIT"
                 : uncached                ? "unset CUDA_CACHE_DISABLE, or " + rebuild_advice(subject)
                                           : "keep that cache between jobs, or " + rebuild_advice(subject);
  return finding;
}

Finding explain_unknown(const Subject& subject, const LibraryVerdict& verdict, const Error& unpack_failure) {
  Finding finding = explain(subject, verdict, Severity::warning);
  finding.summary = cat("whether ", file_name(subject.file), " runs on ", subject.gpu, " cannot be told");
  const bool needs_payload = unpack_failure && verdict.fit != Fit::unknown;
  std::erase_if(finding.details, [](const Field& detail) { return detail.name == "why"; });
  finding.details.push_back(
      {"why", needs_payload ? *unpack_failure : "it is not known whether this GPU takes others' cubins"});
  finding.help = needs_payload && unpack_failure->starts_with("lib") ? "install that library" : "try it on that GPU";
  return finding;
}

// The driver's word stands even where gpushim could not read the image, or learn which GPU it is.
Finding explain_refusal(const Subject& subject, const Image& refused, Fit reason) {
  Finding finding = explain(subject, {Verdict::unrunnable, reason, refused.entries}, Severity::error);
  for (Field& detail : finding.details) {
    const bool unknown_gpu = subject.target.arch == 0 && (detail.name == "arch" || detail.name == "needs");
    if (unknown_gpu || (detail.name == "why" && (refused.error || subject.target.arch == 0))) detail.value = {};
    if (detail.name == "has" && refused.error) detail.value = "not known: " + *refused.error;
  }
  if (subject.target.arch == 0) finding.help = "`gpushim scan` on the file says what this GPU needs";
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
  switch (result) {
    case driver::no_binary_for_gpu:
      return Fit::wrong_arch;
    case driver::unsupported_ptx_version:
      return Fit::ptx_too_new;
    case driver::jit_compiler_not_found:
    case driver::jit_compilation_disabled:
      return Fit::jit_disabled;
    case driver::invalid_ptx:  // also the answer to sound PTX for a newer GPU
      return fit(refused, target) == Fit::wrong_arch ? std::optional(Fit::wrong_arch) : std::nullopt;
    default:
      return std::nullopt;
  }
}

void name_kernel(Finding& finding, std::string_view symbol) {
  symbol = symbol.substr(0, max_symbol);
  finding.details.insert(finding.details.end(),
                         {{"kernel", image::short_kernel_name(symbol)}, {"kernel_symbol", symbol}});
}

}  // namespace gpushim::rules
