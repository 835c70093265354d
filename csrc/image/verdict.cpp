#include "image/verdict.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gpushim::image {
namespace {

struct Release {
  Version cuda;
  int driver;
};

constexpr auto releases = std::to_array<Release>({
    {{9, 0}, 384},  {{9, 1}, 390},  {{9, 2}, 396},  {{10, 0}, 410}, {{10, 1}, 418}, {{10, 2}, 440}, {{11, 0}, 450},
    {{11, 1}, 455}, {{11, 2}, 460}, {{11, 3}, 465}, {{11, 4}, 470}, {{11, 5}, 495}, {{11, 6}, 510}, {{11, 7}, 515},
    {{11, 8}, 520}, {{12, 0}, 525}, {{12, 1}, 530}, {{12, 2}, 535}, {{12, 3}, 545}, {{12, 4}, 550}, {{12, 5}, 555},
    {{12, 6}, 560}, {{12, 7}, 565}, {{12, 8}, 570}, {{12, 9}, 575}, {{13, 0}, 580}, {{13, 1}, 590}, {{13, 2}, 595},
});

// CUDA 13 renamed sm_101.
int canonical(int arch) { return arch == 101 ? 110 : arch; }

// Embedded parts exchange cubins with no other GPU.
bool is_embedded(int arch) { return arch == 53 || arch == 62 || arch == 72 || arch == 87 || arch == 88 || arch == 110; }

Fit cubin_fit(int arch, const Target& target) {
  const int gpu = canonical(target.arch);
  if (arch == gpu) return Fit::native;
  if (arch / 10 != gpu / 10 || arch > gpu || is_embedded(arch)) return Fit::wrong_arch;
  // Reports differ on whether Orin takes desktop cubins under CUDA 13.
  if (gpu == 87 && (!target.driver || target.driver->major >= 13)) return Fit::unknown;
  return is_embedded(gpu) ? Fit::wrong_arch : Fit::native;
}

}  // namespace

Fit fit(const Entry& entry, const Target& target) {
  const int arch = canonical(entry.arch);
  const int gpu = canonical(target.arch);
  if (entry.kind == Kind::lto || (entry.variant == Variant::specific && arch != gpu)) return Fit::wrong_arch;
  if (entry.kind == Kind::cubin) return cubin_fit(arch, target);
  if (entry.arch > gpu || (entry.variant == Variant::family && arch / 10 != gpu / 10)) return Fit::wrong_arch;
  if (target.jit_disabled) return Fit::jit_disabled;
  return target.driver && *target.driver < first_cuda_for(entry.isa) ? Fit::ptx_too_new : Fit::jit;
}

Fit fit(const Image& image, const Target& target) {
  if (image.error) return Fit::unknown;
  Fit best = Fit::wrong_arch;
  for (const Entry& entry : image.entries) {
    const bool passed_over = target.jit_forced && image.format == Format::fatbin && entry.kind == Kind::cubin;
    if (!passed_over) best = std::max(best, fit(entry, target));
  }
  return best;
}

Verdict verdict_of(Fit fit) {
  if (fit == Fit::unknown) return Verdict::unknown;
  return fit == Fit::native ? Verdict::native : fit == Fit::jit ? Verdict::jit : Verdict::unrunnable;
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array names = {"native", "jit", "partial", "unrunnable", "unknown"};
  return names[static_cast<size_t>(verdict)];
}

bool is_specialised(const std::vector<Entry>& entries) {
  return !entries.empty() && std::ranges::count(entries, Variant::plain, &Entry::variant) == 0;
}

Version first_cuda_for(Version isa) {
  if (isa.major < 6) return {};
  if (isa.major == 6) return isa.minor < 3 ? Version{9, isa.minor} : Version{10, isa.minor - 3};
  // CUDA 12.6 brought no new ISA.
  return {std::min(isa.major, 1000) + 4, isa.major == 8 && isa.minor >= 6 ? std::min(isa.minor, 1000) + 1 : isa.minor};
}

std::optional<int> first_driver_for(Version cuda) {
  const auto* found = std::ranges::find(releases, cuda, &Release::cuda);
  return found == releases.end() ? std::nullopt : std::optional(found->driver);
}

std::optional<Version> cuda_of_driver(int branch) {
  const auto* next = std::ranges::upper_bound(releases, branch, {}, &Release::driver);
  return next == releases.begin() ? std::nullopt : std::optional(std::prev(next)->cuda);
}

}  // namespace gpushim::image
