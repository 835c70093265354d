#include "image/advice.h"

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"
#include "image/kernel_name.h"

namespace gpushim::image {
namespace {

// The driver compiles about a megabyte of PTX in a second or two.
constexpr uint64_t slow_to_compile = 10'000'000;
constexpr size_t max_symbol = 1 << 14;

std::string rebuild_advice(const Subject& subject) {
  const int arch = subject.target.arch;
  const std::string name = subject.package ? subject.package->substr(0, subject.package->find(' ')) + ' ' : "";
  return cat("install a ", name, "build for sm_", arch, ", or rebuild it with TORCH_CUDA_ARCH_LIST=\"", arch / 10, '.',
             arch % 10, "\" (nvcc: -arch=sm_", arch, ')');
}

void explain_wrong_arch(const Subject& subject, const Judgement& judgement, Finding& finding) {
  const int arch = subject.target.arch;
  const auto any = [&](auto test) { return std::ranges::any_of(judgement.entries, test); };
  finding.summary = cat(file_name(subject.file), " has no code for ", subject.gpu);
  finding.details.push_back({"needs", cat("sm_", arch, ", or PTX for compute_", arch, " or older")});
  finding.help = rebuild_advice(subject);
  if (subject.target.jit_forced && any([&](const Entry& entry) { return fit(entry, subject.target) == Fit::native; })) {
    finding.details.push_back({"why", "CUDA_FORCE_PTX_JIT makes the driver pass over cubins"});
    finding.help = "unset CUDA_FORCE_PTX_JIT";
  } else if (!judgement.entries.empty() && !any([&](const Entry& entry) { return entry.arch <= arch; })) {
    finding.details.push_back({"why", "the GPU is too old for this build; a newer driver will not help"});
    if (arch < 75) finding.help += cat(" and CUDA ", arch < 50 ? 11 : 12, " or older");
  }
}

void explain_new_ptx(const Subject& subject, const Judgement& judgement, Finding& finding) {
  std::optional<Version> isa;
  for (const Entry& entry : judgement.entries) {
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

Finding about(const Subject& subject, const Judgement& judgement, Code code, Severity severity) {
  return {code,
          severity,
          {},
          {},
          {{"file", subject.file},
           {"package", subject.package},
           {"arch", cat("sm_", subject.target.arch)},
           {"has", describe(judgement.entries)},
           {"sass", architectures(judgement.entries, Kind::cubin)},
           {"ptx", architectures(judgement.entries, Kind::ptx)}},
          cause_of(subject.file, subject.target)};
}

}  // namespace

Code code_for(Fit fit) {
  if (fit == Fit::ptx_too_new) return "ptx-too-new";
  return fit == Fit::jit_disabled ? Code("jit-disabled") : Code("no-kernel-image");
}

std::string cause_of(const std::string& file, const Target& target) { return cat(target.arch, ' ', file); }

Finding explain(const Subject& subject, const Judgement& judgement, Severity severity) {
  Finding finding = about(subject, judgement, code_for(judgement.fit), severity);
  if (judgement.fit == Fit::ptx_too_new) {
    explain_new_ptx(subject, judgement, finding);
  } else if (judgement.fit == Fit::jit_disabled) {
    explain_no_jit(subject, finding);
  } else {
    explain_wrong_arch(subject, judgement, finding);
  }
  if (judgement.verdict == Verdict::partial) finding.summary = "part of " + finding.summary;
  return finding;
}

Finding explain_jit(const Subject& subject, const Judgement& judgement) {
  const bool slow = judgement.ptx_size >= slow_to_compile;
  Finding finding = about(subject, judgement, "jit-only", slow ? Severity::warning : Severity::note);
  finding.summary = cat(file_name(subject.file), " has only PTX for ", subject.gpu, ", which the driver must compile",
                        slow ? cat("; ", judgement.ptx_size / 1'000'000, " MB of it can look like a hang") : "");
  const auto cache = environment("CUDA_CACHE_PATH");
  const bool uncached = is_set("CUDA_CACHE_DISABLE");
  finding.details.push_back({"ptx_bytes", judgement.ptx_size});
  finding.details.push_back(
      {"where", uncached ? "the result is not cached, as CUDA_CACHE_DISABLE is set"
                         : cat("the result is cached in ", cache.empty() ? "~/.nv/ComputeCache" : cache)});
  finding.help = subject.target.jit_forced ? "unset CUDA_FORCE_PTX_JIT"
                 : uncached                ? "unset CUDA_CACHE_DISABLE, or " + rebuild_advice(subject)
                                           : "keep that cache between jobs, or " + rebuild_advice(subject);
  return finding;
}

void name_kernel(Finding& finding, std::string_view symbol) {
  symbol = symbol.substr(0, max_symbol);
  finding.details.insert(finding.details.end(), {{"kernel", short_kernel_name(symbol)}, {"kernel_symbol", symbol}});
}

}  // namespace gpushim::image
