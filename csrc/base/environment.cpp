#include "base/environment.h"

#include <atomic>
#include <cstdlib>
#include <set>

#include "base/bytes.h"
#include "base/shared.h"

namespace gpushim {
namespace {

struct Copy {
  std::string entries;
  std::set<std::string, std::less<>> values_read;
};

constinit Shared<Copy, AfterFork::keep> copy;
constinit std::atomic<bool> has_copy{false};

}  // namespace

std::optional<std::string_view> variable(const char* name) {
  if (!has_copy) {
    const char* value = std::getenv(name);
    return value != nullptr ? std::optional<std::string_view>(value) : std::nullopt;
  }
  const std::string prefix = std::string(name) + '=';
  const auto kept = copy.lock();
  for (size_t at = 0; at < kept->entries.size();) {
    const std::string_view entry = string_at(kept->entries, at);
    if (entry.starts_with(prefix)) return *kept->values_read.emplace(entry.substr(prefix.size())).first;
    at += entry.size() + 1;
  }
  return std::nullopt;
}

void keep_environment(std::string entries) {
  copy.lock()->entries = std::move(entries);
  has_copy = true;
}

}  // namespace gpushim
