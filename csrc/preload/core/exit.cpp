// The core's last steps, when the program exits by itself.

#include <cstdlib>

#include "base/shield.h"
#include "model/options/current.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"

namespace gpushim::core {
namespace {

void take_last_steps(int status, void* /*unused*/) {
  shielded([&] {
    contained([&] { journal::begin_exit(status != 0); });
    for (const auto guard : guards::all) contained([&] { guard().exiting(status != 0); });
    journal::finish(status);
  });
}

// A handler that is added now runs after every library's destructors, so a strict exit from it cuts none of them short.
[[gnu::destructor]] void destruct() {
  if (journal::is_unfinished() || (options().enabled && !options().strict_codes.empty()))
    on_exit(take_last_steps, nullptr);
}

}  // namespace
}  // namespace gpushim::core
