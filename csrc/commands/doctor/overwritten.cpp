// GPU libraries that two wheels install at one path. That is often harmless, as when a newer NCCL replaces an older, so
// it is a warning only if the file that was lost is the newer one, or the build for GPUs.

#include "explain/libraries/overwritten.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "commands/doctor/installed.h"

namespace gpushim::commands {
namespace {

bool is_pinned(const Installed& installed, const Wheel& wheel) {
  return std::ranges::any_of(installed.wheels, [&](const Wheel& other) {
    const auto* requirement = other.requirement_on(wheel);
    return requirement != nullptr && requirement->is_pinned;
  });
}

std::optional<Finding> judge_overwrite(const Installed& installed, const rules::Overwrite& overwrite) {
  const auto& [path, present, lost] = overwrite;
  // As onnxruntime does to onnxruntime_gpu, and tensorflow_cpu to tensorflow.
  const bool lost_gpu = (is_named_for_gpu(lost.name) && !is_named_for_gpu(present.name)) ||
                        present.normal_name() == lost.normal_name() + "-cpu";
  if (!lost_gpu && !is_named_for_gpu(lost.name)) return std::nullopt;
  Fields details = overwrite.details();
  details.insert(details.begin(), {{"file", path}, {"package", present.label()}});
  const auto finding = [&](Severity severity, std::string_view ending, std::string help) {
    return Finding{"mixed-libraries", severity, cat(overwrite.event(), ending), std::move(help), details};
  };
  if (lost_gpu && lost.normal_name().starts_with(present.normal_name().substr(0, present.normal_name().find('-')))) {
    return finding(installed.has_gpu ? Severity::warning : Severity::note, ", which is the build for GPUs",
                   cat("run `", rules::uninstall_command(present), " && ", rules::reinstall_command(lost), '`'));
  }
  if (rules::is_newer(lost, present) && (!is_pinned(installed, present) || is_pinned(installed, lost))) {
    return finding(Severity::warning, ", which is newer", overwrite.help());
  }
  return finding(Severity::note, "", overwrite.help());
}

}  // namespace

std::vector<Finding> find_overwritten_libraries(const Installed& installed) {
  std::vector<Finding> findings;
  std::set<std::pair<std::string, std::string>> pairs;
  for (const auto& [path, claims] : installed.listed) {
    const auto is_for_gpu = [](const sys::Claim& claim) {
      return is_named_for_gpu(claim.wheel.name) || claim.wheel.normal_name().ends_with("-cpu");
    };
    const auto shared =
        claims.size() > 1 && std::ranges::any_of(claims, is_for_gpu) ? sys::settle_claims(path, claims) : std::nullopt;
    for (const Wheel& lost : shared ? shared->displaced : std::vector<Wheel>()) {
      // An upgrade may leave the old release's RECORD behind.
      if (lost.normal_name() == shared->present.normal_name() || !pairs.emplace(shared->present.info, lost.info).second)
        continue;
      if (auto finding = judge_overwrite(installed, {path, shared->present, lost}))
        findings.push_back(std::move(*finding));
    }
  }
  return findings;
}

}  // namespace gpushim::commands
