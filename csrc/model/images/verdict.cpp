#include "model/images/verdict.h"

#include <algorithm>
#include <array>

namespace gpushim::image {
namespace {

// From here sm_87 and sm_88 exchange cubins with the other 8.x GPUs.
constexpr Version first_with_open_orin = {13, 2};

// CUDA 13 renamed sm_101.
int canonical(int arch) { return arch == 101 ? 110 : arch; }

// Embedded parts exchange cubins with no other GPU.
Fit exchange_fit(int arch, const Target& target) {
  const Architecture* known = architecture_of(arch);
  if (known == nullptr) return Fit::unknown;
  if (!known->is_embedded) return Fit::native;
  if (arch / 10 != 8) return Fit::wrong_arch;
  return !target.driver ? Fit::unknown : *target.driver < first_with_open_orin ? Fit::wrong_arch : Fit::native;
}

// As if the driver could read and compile anything.
Fit arch_fit(const Entry& entry, const Target& target) {
  const int arch = canonical(entry.arch);
  const int gpu = canonical(target.arch);
  if (entry.kind == Kind::lto) return Fit::wrong_arch;
  if (entry.kind == Kind::unknown) return Fit::unknown;
  if (entry.kind == Kind::cubin && arch == gpu) return Fit::native;
  if (architecture_of(gpu) == nullptr) return Fit::unknown;
  if (entry.variant == Variant::specific && arch != gpu) return Fit::wrong_arch;
  const bool is_of_family = arch / 10 == gpu / 10 && arch <= gpu;
  if (entry.kind == Kind::cubin) {
    return is_of_family ? std::min(exchange_fit(arch, target), exchange_fit(gpu, target)) : Fit::wrong_arch;
  }
  if (entry.kind == Kind::tile) {
    // Its compiler took Blackwell in 13.1, 8.x in 13.2 and Hopper in 13.3.
    const Version first = {13, gpu >= 100 ? 1 : gpu < 90 ? 2 : 3};
    if (gpu < 80) return Fit::wrong_arch;
    return arch <= gpu && target.driver.value_or(first) >= first ? Fit::jit : Fit::unknown;
  }
  return entry.arch > gpu || (entry.variant == Variant::family && arch / 10 != gpu / 10) ? Fit::wrong_arch : Fit::jit;
}

// The best that an entry can do with the target's driver.
Fit driver_fit(const Entry& entry, const Target& target) {
  const DriverNeed need = need_of(entry);
  if (!target.driver || *target.driver >= need.cuda) return Fit::native;
  if (target.driver_is_later || *target.driver > newest_known_cuda) return Fit::unknown;
  if (entry.kind == Kind::tile) return *target.driver < first_with_tile_ir ? Fit::form_too_new : Fit::unknown;
  if (need.form.empty()) return Fit::ptx_too_new;
  return entry.is_concatenated && *target.driver > last_without_concatenation ? Fit::unknown : Fit::form_too_new;
}

}  // namespace

Fit fit(const Entry& entry, const Target& target) {
  const Fit by_arch = arch_fit(entry, target);
  if (by_arch == Fit::jit && !target.jit_disabled_by.empty()) {
    // Whether those variables cover Tile IR is not documented.
    return entry.kind == Kind::ptx ? Fit::jit_disabled : std::min(Fit::unknown, driver_fit(entry, target));
  }
  // What is not known to fit is not known to be helped by a newer driver either, unless this one cannot read it at all.
  if (by_arch == Fit::unknown && entry.kind != Kind::tile) return by_arch;
  return std::min(by_arch, driver_fit(entry, target));
}

Fit fit(const Image& image, const Target& target) {
  if (image.error) return Fit::unknown;
  Fit best = Fit::wrong_arch;
  for (const Entry& entry : image.entries) {
    const bool passed_over =
        !target.jit_forced_by.empty() && image.format == Format::fatbin && entry.kind == Kind::cubin;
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

}  // namespace gpushim::image
