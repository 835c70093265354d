// Whether a given split caused a crash.
//
// After a warning, any crash in one of the two allocators counts. A split that is only suspected may not exist, so the
// crash must be what such a split causes: an allocator failing on a block that it was handed by the code in question.
//
// A crash elsewhere in the library or in libc is never blamed on the split, even if a corrupted heap led to it. In a
// stripped library a hidden allocator has no symbols, so the crash itself must show that it was given a foreign block.
#pragma once

#include "preload/allocator/call_stack.h"
#include "preload/allocator/code_ranges.h"
#include "preload/allocator/crash_handlers.h"
#include "preload/allocator/splits.h"

namespace gpushim::guards {

// It is all prepared beforehand, since the heap is not to be trusted at the crash.
class CrashEvidence {
 public:
  CrashEvidence(const Split& split, const loader::Objects& process);

  // A first test that needs no call stack.
  [[nodiscard]] bool may_explain(const Crash& crash) const;
  [[nodiscard]] bool explains(const Crash& crash, const CallStack& stack) const;

 private:
  using Frames = std::span<const CallStack::Frame>;

  void add_heap(const loader::Object& heap);
  [[nodiscard]] Frames at_first_signal(Frames frames) const;
  [[nodiscard]] std::string_view glibc_message() const;
  [[nodiscard]] bool failed_in_glibc(const Crash& crash, Frames frames) const;
  [[nodiscard]] bool failed_in_linked_allocator(const Crash& crash, Frames frames) const;
  [[nodiscard]] bool was_called_by_user(Frames frames) const;

  bool certain_;
  CodeRanges libc_;
  CodeRanges abort_;
  CodeRanges glibc_allocator_;
  const char* const* abort_message_ = nullptr;  // glibc's __abort_msg: a 4-byte size, then text
  CodeRanges cxx_runtime_;
  CodeRanges allocator_libraries_;  // libjemalloc and its like
  CodeRanges linkers_;              // libraries with an allocator linked in
  CodeRanges linked_allocators_;    // the freeing functions in those
  CodeRanges users_;                // the split's library, and those that it is linked with
};

}  // namespace gpushim::guards
