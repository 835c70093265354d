#include "image/advice.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::image {
namespace {

std::string rebuild_advice(const Misfit& misfit) {
  const int arch = misfit.target.arch;
  const std::string name = misfit.package ? misfit.package->substr(0, misfit.package->find(' ')) + ' ' : "";
  return cat("install a ", name, "build for sm_", arch, ", or rebuild it with TORCH_CUDA_ARCH_LIST=\"", arch / 10, '.',
             arch % 10, "\" (nvcc: -arch=sm_", arch, ')');
}

void explain_wrong_arch(const Misfit& misfit, Finding& finding) {
  const int arch = misfit.target.arch;
  const auto any = [&](auto test) { return std::ranges::any_of(misfit.entries, test); };
  finding.summary = cat(file_name(misfit.file), " has no code for ", misfit.gpu);
  finding.details.push_back({"needs", cat("sm_", arch, ", or PTX for compute_", arch, " or older")});
  finding.help = rebuild_advice(misfit);
  if (misfit.target.jit_forced && any([&](const Entry& entry) { return fit(entry, misfit.target) == Fit::native; })) {
    finding.details.push_back({"why", "CUDA_FORCE_PTX_JIT makes the driver pass over cubins"});
    finding.help = "unset CUDA_FORCE_PTX_JIT";
  } else if (!misfit.entries.empty() && !any([&](const Entry& entry) { return entry.arch <= arch; })) {
    finding.details.push_back({"why", "the GPU is too old for this build; a newer driver will not help"});
    if (arch < 75) finding.help += cat(" and CUDA ", arch < 50 ? 11 : 12, " or older");
  }
}

void explain_new_ptx(const Misfit& misfit, Finding& finding) {
  std::optional<Version> isa;
  for (const Entry& entry : misfit.entries) {
    const bool for_this_gpu = entry.kind == Kind::ptx && fit(entry, misfit.target) != Fit::wrong_arch;
    if (for_this_gpu && (!isa || entry.isa < *isa)) isa = entry.isa;
  }
  std::string needs = "a newer driver";
  if (isa) {
    const Version cuda = first_cuda_for(*isa);
    const auto branch = first_driver_for(cuda);
    needs = cat("a driver for CUDA ", cuda.text(), branch ? cat(" (", *branch, " or later)") : "", ", to compile PTX ",
                isa->text());
  }
  if (misfit.target.driver) needs += cat("; this one supports CUDA ", misfit.target.driver->text());
  finding.summary = cat(file_name(misfit.file), " has kernels for ", misfit.gpu, " only as PTX too new for the driver");
  finding.details.push_back({"needs", needs});
  finding.help = "update the driver, or " + rebuild_advice(misfit);
}

void explain_no_jit(const Misfit& misfit, Finding& finding) {
  const bool forbidden = misfit.target.jit_disabled;
  finding.summary = cat(file_name(misfit.file), " has only PTX for ", misfit.gpu, ", and the driver ",
                        forbidden ? "may not compile it" : "cannot find its compiler");
  finding.details.push_back({"needs", cat("sm_", misfit.target.arch, ", or the PTX compiler")});
  finding.help = forbidden ? "unset CUDA_DISABLE_PTX_JIT" : "install the driver's libnvidia-ptxjitcompiler.so.1";
}

}  // namespace

Code code_for(Fit fit) {
  if (fit == Fit::ptx_too_new) return "ptx-too-new";
  return fit == Fit::jit_disabled ? Code("jit-disabled") : Code("no-kernel-image");
}

std::string cause_of(const std::string& file, const Target& target) { return cat(target.arch, ' ', file); }

Finding explain(const Misfit& misfit, Severity severity) {
  Finding finding{code_for(misfit.fit),
                  severity,
                  {},
                  {},
                  {{"file", misfit.file},
                   {"package", misfit.package},
                   {"arch", cat("sm_", misfit.target.arch)},
                   {"has", describe(misfit.entries)},
                   {"sass", architectures(misfit.entries, Kind::cubin)},
                   {"ptx", architectures(misfit.entries, Kind::ptx)}},
                  cause_of(misfit.file, misfit.target)};
  if (misfit.fit == Fit::ptx_too_new) {
    explain_new_ptx(misfit, finding);
  } else if (misfit.fit == Fit::jit_disabled) {
    explain_no_jit(misfit, finding);
  } else {
    explain_wrong_arch(misfit, finding);
  }
  return finding;
}

}  // namespace gpushim::image
