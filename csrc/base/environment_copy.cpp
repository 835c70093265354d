// setenv frees the old list of entries before it publishes the new one, so any pointer here may be rubbish. Each page
// is proved readable before it is read, and a list that changed meanwhile is read again.

#include "base/environment_copy.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/environment.h"
#include "base/memory.h"

namespace gpushim::sys {
namespace {

class PageReader {
 public:
  // From `address` to the end of its page. Empty when that cannot be read.
  Bytes rest_of_page(uintptr_t address) {
    const uintptr_t end = (address | (getpagesize() - 1)) + 1;
    if (std::ranges::count(proved_, end) == 0) {
      if (readable(pointer_to<void>(address), 1).empty()) return {};
      proved_[next_++ % proved_.size()] = end;
    }
    return {pointer_to<const char>(address), end - address};
  }

 private:
  std::array<uintptr_t, 4> proved_ = {1, 1, 1, 1};
  size_t next_ = 0;
};

bool append_entry(PageReader& pages, uintptr_t address, std::string& entries) {
  while (true) {
    const Bytes page = pages.rest_of_page(address);
    if (page.empty()) return false;
    const size_t size = strnlen(page.data(), page.size());
    entries += page.substr(0, size + 1);
    if (size < page.size()) return true;
    address += size;
  }
}

std::optional<std::string> copy_list(char** list) {
  PageReader pages;
  std::string entries;
  for (; list != nullptr; ++list) {
    const auto entry = read_at<uintptr_t>(pages.rest_of_page(address_of(list)), 0);
    if (entry == 0) break;
    if (!entry || !append_entry(pages, *entry, entries)) return std::nullopt;
  }
  return entries;
}

}  // namespace

std::optional<std::string> copy_environment() {
  constexpr int attempts = 100;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    char** const list = std::atomic_ref(environ).load();
    auto entries = copy_list(list);
    if (entries && std::atomic_ref(environ).load() == list) return entries;
    usleep(10);
  }
  return std::nullopt;
}

char** find_entry(std::string_view name_and_equals) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(name_and_equals)) return entry;
  }
  return nullptr;
}

void refresh_environment() {
  if (auto entries = copy_environment()) keep_environment(std::move(*entries));
}

}  // namespace gpushim::sys
