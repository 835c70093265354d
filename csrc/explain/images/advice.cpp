#include "explain/images/advice.h"

#include <algorithm>

#include "base/text.h"
#include "explain/images/remedies.h"
#include "model/images/ptx_repair.h"

namespace gpushim::rules {
namespace {

using image::Entry;
using image::Fit;
using image::Kind;
using image::Target;
using image::Verdict;
using image::Version;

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

void advise_on_wrong_arch(const UnfitCode& code, Finding& finding) {
  const Subject& subject = code.subject;
  const LibraryVerdict& verdict = code.verdict;
  const std::vector<int> archs = archs_in(subject);
  const auto any = [&](auto test) { return std::ranges::any_of(verdict.entries, test); };
  finding.details.push_back(
      {"needs", cat("sm_", join(archs, ", sm_"), ", or PTX for compute_", std::ranges::min(archs), " or older")});
  finding.help = code_advice(subject);
  const std::string_view forcer = subject.target.jit_forced_by;
  if (!forcer.empty() && any([&](const Entry& entry) { return fit(entry, subject.target) == Fit::native; })) {
    finding.details.push_back({"why", cat(forcer, " makes the driver pass over cubins")});
    finding.help = cat("unset ", forcer);
  } else if (!code.damage && is_too_old_for(verdict, std::ranges::max(archs))) {
    finding.details.push_back({"why", "the GPU is too old for this build; a newer driver will not help"});
  }
}

// For code that a newer driver would take.
void advise_on_old_driver(const Subject& subject, const LibraryVerdict& verdict, Finding& finding) {
  const Entry* least = least_demanding(verdict, subject.target);
  const bool is_ptx = verdict.fit == Fit::ptx_too_new;
  std::string needs = "a newer driver";
  // The driver's refusal may contradict the headers.
  if (least != nullptr && need_of(*least).cuda > subject.target.driver.value_or(Version())) {
    const Version cuda = need_of(*least).cuda;
    const auto branch = first_driver_for(cuda);
    needs = cat("a driver for CUDA ", cuda.text(), branch ? cat(" (", *branch, " or later)") : "",
                is_ptx ? ", to compile PTX " + least->isa.text() : "");
  }
  if (subject.target.driver) needs += cat("; this one supports CUDA ", subject.target.driver->text());
  finding.details.push_back({"needs", needs});
  const bool can_be_rebuilt =
      subject.target.arch != 0 && (subject.builder == Builder::other || subject.builder == Builder::pytorch_extension);
  finding.help =
      "update the driver, or " + (can_be_rebuilt && is_ptx ? code_advice(subject) : older_build_advice(subject));
  if (subject.not_healed) {
    finding.details.push_back({"healing", "no, since " + *subject.not_healed});
  } else if (is_ptx && would_heal(verdict, subject.target)) {
    finding.help = "run the job with gpushim and GPUSHIM_HEAL=ptx; or " + finding.help;
  }
}

void advise_on_no_jit(const Subject& subject, Finding& finding) {
  const std::string_view forbidder = subject.target.jit_disabled_by;
  finding.details.push_back({"needs", cat("sm_", join(archs_in(subject), ", sm_"), ", or the PTX compiler")});
  finding.help = forbidder.empty() ? "install the driver's libnvidia-ptxjitcompiler.so.1" : cat("unset ", forbidder);
}

void advise_on_jit(const Subject& subject, Finding& finding) {
  const Target& target = subject.target;
  const std::string_view cache = target.cache_path.empty() ? "~/.nv/ComputeCache" : target.cache_path;
  finding.details.push_back({"where", target.cache_is_disabled
                                          ? "the result is not cached, as CUDA_CACHE_DISABLE is set"
                                          : cat("the result is cached in ", cache)});
  finding.help = !target.jit_forced_by.empty() ? cat("unset ", target.jit_forced_by)
                 : target.cache_is_disabled    ? "unset CUDA_CACHE_DISABLE, or " + code_advice(subject)
                                               : "keep that cache between jobs, or " + code_advice(subject);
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

}  // namespace

bool is_too_old_for(const LibraryVerdict& verdict, int arch) {
  return !verdict.entries.empty() && std::ranges::min(verdict.entries, {}, &Entry::arch).arch > arch;
}

Finding with_advice(Finding plain, const UnfitCode& code) {
  const Subject& subject = code.subject;
  const Fit reason = code.verdict.fit;
  const bool is_too_new = reason == Fit::ptx_too_new || reason == Fit::form_too_new;
  set_field(plain.details, {"package", subject.package});
  if (code.built_for) {
    plain.help = how_to_get_older_major(subject.builder, subject.package, subject.file, subject.target.driver->major) +
                 ", or update the driver";
  } else if (code.verdict.overall == Verdict::jit) {
    advise_on_jit(subject, plain);
  } else if (subject.target.arch == 0 && !(is_too_new && subject.target.driver)) {
    // The job could not learn which GPU refused the image. Only advice on an old driver can do without that.
    plain.help = "`gpushim scan` on the file says what this GPU needs";
  } else if (is_too_new) {
    advise_on_old_driver(subject, code.verdict, plain);
  } else {
    reason == Fit::jit_disabled ? advise_on_no_jit(subject, plain) : advise_on_wrong_arch(code, plain);
  }
  return plain;
}

Finding explain_unknown(const Subject& subject, const LibraryVerdict& verdict,
                        const std::optional<image::UnpackFailure>& unpack_failure, Severity severity) {
  Finding finding = about_file(subject, verdict, code_for(verdict.fit), severity);
  finding.summary = cat("whether ", name_in(subject), " runs on ", subject.gpu, " cannot be told");
  const auto is_in_doubt = [&](const Entry& entry) { return fit(entry, subject.target) == Fit::unknown; };
  const bool needs_payload = unpack_failure && std::ranges::none_of(verdict.entries, is_in_doubt);
  finding.details.push_back({"why", needs_payload ? unpack_failure->why : doubt_about(subject, verdict)});
  finding.help = needs_payload && unpack_failure->lacks_library ? "install that library" : "try it on that GPU";
  return finding;
}

}  // namespace gpushim::rules
