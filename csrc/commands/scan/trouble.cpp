#include "commands/scan/trouble.h"

#include <algorithm>
#include <map>

#include "explain/images/advice.h"

namespace gpushim::scan {
namespace {

using image::Verdict;

// A list of supported GPUs has no findings about the others. It needs one only if the verdict is unknown on every GPU.
bool is_first_of_all_doubts(const Trouble& trouble) {
  const auto is_unknown = [](const Outcome& outcome) { return outcome.verdict->overall == Verdict::unknown; };
  return trouble.column == 0 && is_doubt(trouble) && std::ranges::all_of(trouble.part->outcomes, is_unknown);
}

}  // namespace

Code code_of(const Trouble& trouble) {
  if (trouble.kind == Trouble::code) {
    const rules::LibraryVerdict& verdict = verdict_of(trouble);
    return verdict.overall == Verdict::jit ? Code("jit-only") : rules::code_for(verdict.fit);
  }
  if (trouble.kind == Trouble::later_cuda) return "driver-too-old";
  if (trouble.kind == Trouble::nvrtc_ptx) return "ptx-too-new";
  return trouble.kind == Trouble::compiler ? Code("bundled-compiler") : Code("compiled-at-run-time");
}

bool is_doubt(const Trouble& trouble) {
  return trouble.kind == Trouble::code && verdict_of(trouble).overall == Verdict::unknown;
}

image::Version driver_for_ptx_of(const Part& nvrtc) {
  const image::Version release = nvrtc.built_with.value();
  // CUDA 12.6 writes the PTX of 12.5.
  return release.major < 11 ? release : image::first_cuda_for(image::newest_isa_of(release));
}

void merge_later_cuda(std::vector<Trouble>& troubles, const commands::ScanRequest& request) {
  std::map<std::pair<const Part*, std::optional<image::Version>>, Trouble> kept;
  const auto weight = [&](const Trouble& trouble) {
    const bool matters =
        !request.lists_support && (trouble.part->outcomes.empty() || verdict_of(trouble).fit != image::Fit::wrong_arch);
    return matters ? static_cast<int>(trouble.severity) + 1 : -static_cast<int>(trouble.severity);
  };
  std::erase_if(troubles, [&](const Trouble& trouble) {
    if (trouble.kind != Trouble::later_cuda) return request.lists_support && !is_first_of_all_doubts(trouble);
    Trouble& best =
        kept.try_emplace({trouble.part, request.columns[trouble.column].target.driver}, trouble).first->second;
    if (weight(trouble) > weight(best)) best = trouble;
    return true;
  });
  std::vector<Trouble> first;
  first.reserve(kept.size());
  for (const auto& [key, trouble] : kept) first.push_back(trouble);
  troubles.insert(troubles.begin(), first.begin(), first.end());
}

}  // namespace gpushim::scan
