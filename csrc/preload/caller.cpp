#include "preload/caller.h"

#include <unwind.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gpushim::guards {
namespace {

// libc is here for the pthread_once beneath the runtime.
bool acts_for_others(const loader::Mapping& file) {
  constexpr auto names =
      std::to_array<std::string_view>({"libcudart", "libc.so", "libpthread.so", "libffi", "libgpushim.so"});
  return std::ranges::any_of(names, [&](std::string_view name) { return file_name(file.name).starts_with(name); });
}

}  // namespace

std::optional<loader::Mapping> responsible_file(uintptr_t caller) {
  auto file = loader::file_at(caller);
  if (!file || !acts_for_others(*file)) return file;
  // It stops at the first frame of anyone else's, so only well-formed frames are unwound.
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* data) {
        const auto here = loader::file_at(_Unwind_GetIP(frame));
        if (here && acts_for_others(*here)) return _URC_NO_REASON;
        if (here) *static_cast<decltype(file)*>(data) = here;
        return _URC_END_OF_STACK;
      },
      &file);
  return file;
}

Frameworks loaded_frameworks() {
  Frameworks frameworks;
  for (const loader::Mapping& file : loader::loaded_files()) frameworks.note(file.name);
  return frameworks;
}

}  // namespace gpushim::guards
