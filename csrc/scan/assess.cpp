#include "scan/assess.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::scan {
namespace {

using image::Verdict;

Finding cannot_tell(const Contents& contents, const image::Subject& subject, const image::Judgement& judgement) {
  Finding finding = image::explain(subject, judgement, Severity::warning);
  finding.summary = cat("whether ", file_name(subject.file), " runs on ", subject.gpu, " cannot be told");
  const Error& failure = contents.unpacker.failure();
  const bool needs_payload = failure && judgement.fit != image::Fit::unknown;
  std::erase_if(finding.details, [](const Field& detail) { return detail.name == "why"; });
  finding.details.push_back(
      {"why", needs_payload ? *failure : "it is not known whether this GPU takes others' cubins"});
  finding.help = needs_payload && failure->starts_with("lib") ? "install that library" : "try it on that GPU";
  return finding;
}

// LTO-IR counts for nothing in a library, but the driver refuses a fatbin that is loaded with nothing else.
std::optional<image::Judgement> judge_bare_lto(const Contents& contents) {
  const auto entries = contents.library.all_entries();
  const auto lto = std::ranges::count(entries, image::Kind::lto, &image::Entry::kind);
  if (contents.kind != FileKind::image || lto == 0 || lto != std::ssize(entries)) return std::nullopt;
  return image::Judgement{Verdict::unrunnable, image::Fit::wrong_arch, entries};
}

}  // namespace

std::optional<Assessment> assess(const Contents& contents, const image::Subject& subject) {
  auto judgement = judge(contents.library, subject.target);
  if (!judgement) judgement = judge_bare_lto(contents);
  if (!judgement) return std::nullopt;
  const Verdict verdict = judgement->verdict;
  if (verdict == Verdict::native || contents.library.damage()) return {{verdict, std::nullopt}};
  if (verdict == Verdict::unknown) return {{verdict, cannot_tell(contents, subject, *judgement)}};
  if (verdict == Verdict::jit) return {{verdict, image::explain_jit(subject, *judgement)}};

  Finding finding = image::explain(subject, *judgement, Severity::error);
  const auto names = judgement->sample != nullptr ? contents.library.kernels_of(*judgement->sample, 1) : std::nullopt;
  if (names && !names->empty()) image::name_kernel(finding, names->front());
  return {{verdict, std::move(finding)}};
}

}  // namespace gpushim::scan
