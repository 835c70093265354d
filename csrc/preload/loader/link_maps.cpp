#include "preload/loader/link_maps.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/bytes.h"
#include "base/shield.h"

namespace gpushim::loader {

// glibc's dl_find_object, with room to spare.
struct FoundObject {
  std::array<uint64_t, 3> flags_and_range;
  const link_map* map;
  std::array<uint64_t, 12> rest;
};
// Null before glibc 2.35.
[[gnu::weak, gnu::visibility("default")]] int find_object(uintptr_t address, FoundObject* found) asm("_dl_find_object");

namespace {

// A child that is forked during dl_iterate_phdr inherits the loader's list locked, and hangs in its next dlopen. So a
// fork and a walk each wait for the other to end, but not for ever: a walk may allocate, and the allocator's own fork
// handler may have run already.
constinit std::atomic<int> walks{0};
constinit std::atomic<int> forks{0};

void wait_until_none(const std::atomic<int>& others) {
  constexpr int most_milliseconds = 1000;
  for (int waited = 0; others != 0 && waited < most_milliseconds; ++waited) usleep(1000);
}

void before_fork() {
  ++forks;
  if (walks != 0) shielded([] { wait_until_none(walks); });
}

void begin_walk() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    pthread_atfork(
        before_fork, [] { --forks; }, [] { forks = walks = 0; });
  });
  for (++walks; forks != 0; ++walks) {
    --walks;
    wait_until_none(forks);
  }
}

}  // namespace

const link_map* map_at(uintptr_t address) {
  // dladdr is only the fallback, since it searches every object, and then every symbol of the one that it finds.
  if (FoundObject found{}; find_object != nullptr && find_object(address, &found) == 0) return found.map;
  Dl_info info{};
  void* map = nullptr;
  const bool found = dladdr1(pointer_to<void>(address), &info, &map, RTLD_DL_LINKMAP) != 0;
  return found ? static_cast<const link_map*>(map) : nullptr;
}

const link_map* first_map(const link_map* any) {
  while (any->l_prev != nullptr) any = any->l_prev;
  return any;
}

const link_map* last_map(const link_map* any) {
  while (any->l_next != nullptr) any = any->l_next;
  return any;
}

LoadCounts count_loads() {
  LoadCounts counts;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        *static_cast<LoadCounts*>(data) = {info->dlpi_adds, info->dlpi_adds - info->dlpi_subs};
        return 1;
      },
      &counts);
  return counts;
}

bool any_loaded(const std::function<bool(uintptr_t, Segments)>& visit) {
  return any_loaded_by_name(
      [&](uintptr_t base, Segments segments, const char* /*name*/) { return visit(base, segments); });
}

bool any_loaded_by_name(const std::function<bool(uintptr_t, Segments, const char*)>& visit) {
  constexpr int go_on = 0, found = 1, failed = 2;
  begin_walk();
  const int outcome = dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        const auto& function = *static_cast<const std::function<bool(uintptr_t, Segments, const char*)>*>(data);
        int answer = failed;
        // An exception that passed through dl_iterate_phdr would leave its lock held.
        contained([&] {
          answer = function(info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}, info->dlpi_name) ? found : go_on;
        });
        return answer;
      },
      const_cast<void*>(static_cast<const void*>(&visit)));
  --walks;
  return outcome == found;
}

}  // namespace gpushim::loader
