#include "preload/journal/family.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace gpushim::journal {
namespace {

// It has no lock, since a worker may be killed at any instant. A healthy job never touches it.
struct Family {
  std::array<std::atomic<uint64_t>, 512> claims;
};

constinit std::atomic<Family*> family{nullptr};

}  // namespace

void start_family() {
  void* memory = mmap(nullptr, sizeof(Family), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) family = static_cast<Family*>(memory);
}

bool claim(uint64_t key) {
  if (family == nullptr) return true;
  for (auto& slot : family.load()->claims) {
    uint64_t found = 0;
    if (slot.compare_exchange_strong(found, key) || found == key) return found == 0;
  }
  return true;
}

bool is_claimed(uint64_t key) {
  return family != nullptr && std::ranges::any_of(family.load()->claims, [&](const auto& slot) { return slot == key; });
}

}  // namespace gpushim::journal
