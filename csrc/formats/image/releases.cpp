#include "formats/image/releases.h"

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
    {{13, 3}, 610}, {{13, 4}, 615}, {{13, 5}, 620},
});
static_assert(releases.back().cuda == newest_known_cuda);
// Branches are five apart. The numbers between are Windows builds of the same release, which WSL shows.
constexpr int branch_step = 5;

constexpr Version r470 = {11, 4}, r580 = {13, 0};

// From NVIDIA's "CUDA Toolkit, Driver, and Architecture Matrix", and the PTX manual's release history for the rest.
constexpr auto architecture_table = std::to_array<Architecture>({
    {30, {6, 0}, 10, r470},
    {32, {6, 0}, 10, {}, true},
    {35, {6, 0}, 11, r470},
    {37, {6, 0}, 11, r470},
    {50, {6, 0}, 12, r580},
    {52, {6, 5}, 12, r580},
    {53, {6, 5}, 12, {}, true},
    {60, {8, 0}, 12, r580},
    {61, {8, 0}, 12, r580},
    {62, {8, 0}, 12, {}, true},
    {70, {9, 0}, 12, r580},
    {72, {9, 1}, 12, {}, true},
    {75, {10, 0}},
    {80, {11, 0}},
    {86, {11, 1}},
    {87, {11, 4}, {}, {}, true},
    {88, {13, 0}, {}, {}, true},
    {89, {11, 8}},
    {90, {11, 8}},
    {100, {12, 8}},
    {101, {12, 8}, {}, {}, true},
    {103, {12, 9}, {}, {}, false, r580},  // CUDA 12.9 builds for B300 and GB10, but its driver lists neither
    {107, {13, 4}},
    {110, {12, 8}, {}, {}, true},  // as sm_101, until CUDA 13 renamed it
    {120, {12, 8}},
    {121, {12, 9}, {}, {}, false, r580},
});

}  // namespace

Version first_cuda_for(Version isa) {
  constexpr int far_off = 1 << 20;  // keeps the sums from overflowing
  const auto [major, minor] = Version{std::min(isa.major, far_off), std::min(isa.minor, far_off)};
  if (major < 6) return {};
  if (major == 6) return minor < 3 ? Version{9, minor} : Version{10, minor - 3};
  // CUDA 12.6 brought no new ISA.
  return {major + 4, major == 8 && minor >= 6 ? minor + 1 : minor};
}

Version newest_isa_of(Version cuda) {
  const Version isa = {cuda.major - 4, cuda.minor};
  return first_cuda_for(isa) <= cuda ? isa : Version{isa.major, isa.minor - 1};
}

std::optional<int> first_driver_for(Version cuda) {
  const auto* found = std::ranges::find(releases, cuda, &Release::cuda);
  return found == releases.end() ? std::nullopt : std::optional(found->driver);
}

std::optional<Version> cuda_of_driver(int branch) {
  if (branch < releases.front().driver || branch >= releases.back().driver + branch_step) return std::nullopt;
  return std::prev(std::ranges::upper_bound(releases, branch, {}, &Release::driver))->cuda;
}

std::string driver_named(Version cuda) {
  const auto branch = first_driver_for(cuda);
  return branch ? cat("driver ", *branch) : "a driver for CUDA " + cuda.text();
}

std::span<const Architecture> known_architectures() { return architecture_table; }

const Architecture* architecture_of(int arch) {
  const auto* found = std::ranges::find(architecture_table, arch, &Architecture::arch);
  return found == architecture_table.end() ? nullptr : found;
}

DriverNeed need_of(const Entry& entry) {
  if (entry.kind == Kind::tile) return {std::max(entry.isa, first_with_tile_ir), "Tile IR"};
  const DriverNeed of_ptx{entry.kind == Kind::ptx ? first_cuda_for(entry.isa) : Version(), {}};
  const DriverNeed of_form = entry.is_concatenated ? DriverNeed{first_with_concatenation, "a concatenated fatbin"}
                             : entry.packing == Packing::zstd ? DriverNeed{first_with_zstd, "zstd-compressed code"}
                                                              : DriverNeed();
  return of_form.cuda > of_ptx.cuda ? of_form : of_ptx;
}

}  // namespace gpushim::image
