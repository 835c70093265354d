#include "model/options/current.h"

#include <atomic>
#include <memory>

namespace gpushim {
namespace {

struct Version : Options {
  const Version* previous = nullptr;  // kept reachable for leak checkers; a reader may still hold it
};

// Never destroyed, as hooks run after the core's destructors.
union Lasting {
  constexpr explicit Lasting(bool enabled) : version() { version.enabled = enabled; }
  ~Lasting() {}  // NOLINT(modernize-use-equals-default)
  Version version;
};

constinit const Lasting defaults(true);
constinit const Lasting switched_off(false);
constinit std::atomic<const Version*> newest{&defaults.version};

}  // namespace

const Options& options() { return *newest.load(); }

void switch_off() { newest = &switched_off.version; }

bool replace_options(const Options& expected, Options next) {
  const auto* current = static_cast<const Version*>(&expected);
  auto version = std::make_unique<Version>(Version{std::move(next), current});
  return newest.compare_exchange_strong(current, version.get()) && version.release() != nullptr;
}

}  // namespace gpushim
