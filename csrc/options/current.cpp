#include "options/current.h"

#include <atomic>
#include <memory>

namespace gpushim {
namespace {

struct Version : Options {
  const Version* previous;  // kept reachable for leak checkers; a reader may still hold it
};

constinit std::atomic<const Version*> newest{nullptr};

bool publish(const Version* expected, Options next) {
  auto version = std::make_unique<Version>(Version{std::move(next), expected});
  return newest.compare_exchange_strong(expected, version.get()) && version.release() != nullptr;
}

}  // namespace

const Options& options() {
  if (newest.load() == nullptr) publish(nullptr, {});
  return *newest.load();
}

bool replace_options(const Options& expected, Options next) {
  return publish(static_cast<const Version*>(&expected), std::move(next));
}

}  // namespace gpushim
