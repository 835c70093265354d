#include "preload/allocator/crash_evidence.h"

#include <unistd.h>

#include <algorithm>

#include "base/memory.h"
#include "base/text.h"

namespace gpushim::guards {
namespace {

using loader::Object;

struct Registers {
  uintptr_t counter;
  uintptr_t stack;
  Bytes general;
};

Registers registers_of(const ucontext_t& context) {
  const auto& saved = context.uc_mcontext;
#if defined(__x86_64__)
  // The stack pointer follows the fifteen general registers.
  const Bytes general(reinterpret_cast<const char*>(saved.gregs), REG_RSP * sizeof(greg_t));
  return {static_cast<uintptr_t>(saved.gregs[REG_RIP]), static_cast<uintptr_t>(saved.gregs[REG_RSP]), general};
#else
  return {saved.pc, saved.sp, {reinterpret_cast<const char*>(saved.regs), sizeof saved.regs}};
#endif
}

bool mentions_any(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view phrase) { return text.find(phrase) != Bytes::npos; });
}

// An allocator without block headers finds its records from the block's address, and for a foreign block they are not
// there. Returns whether `fault` is where such a search for `block` would lead.
bool is_failed_lookup(uintptr_t block, uintptr_t fault) {
  constexpr uintptr_t page = 4096;
  // At the start of the aligned region of 4 to 32 MB that holds the block, as in mimalloc.
  for (int bits = 22; bits <= 25; ++bits) {
    const uintptr_t region = block >> bits << bits;
    if (region == 0) break;  // a null pointer leads there too
    if (fault - region < page / 8 && block - region >= page) return true;
  }
  // In a table with a word for each page of a gigabyte, as in jemalloc. The table's own address is null.
  return fault >= page && fault == block % (1 << 30) / page * sizeof(uintptr_t);
}

bool faulted_on_foreign_block(const Crash& crash) {
  const Bytes general = registers_of(crash.context).general;
  for (size_t at = 0; const auto block = read_at<uintptr_t>(general, at); at += sizeof(uintptr_t)) {
    const bool is_block =
        *block % alignof(std::max_align_t) == 0 && !sys::readable(pointer_to<void>(*block), 1).empty();
    if (is_block && is_failed_lookup(*block, address_of(crash.info.si_addr))) return true;
  }
  return false;
}

// tcmalloc checks each block, and aborts with its error message still on the stack.
bool refused_foreign_block(const Crash& crash) {
  constexpr size_t bytes_searched = 2048;
  const Bytes top = sys::readable(pointer_to<void>(registers_of(crash.context).stack), bytes_searched);
  return mentions_any(top, {"free invalid pointer"});
}

bool depends_on(const Object& object, const Object& other) {
  return std::ranges::any_of(object.elf.needed(), [&](std::string_view name) {
    return name == other.elf.soname() || file_name(name) == file_name(other.name);
  });
}

}  // namespace

CrashEvidence::CrashEvidence(const Split& split, const loader::Objects& process) : certain_(split.certain) {
  add_heap(*split.foreign);
  add_heap(*split.usual);
  const Object& library = *split.library;
  users_.add_all_of(library);
  for (const Object& object : process.all()) {
    if (allocator_name(object) == "glibc") {
      libc_.add_all_of(object);
      abort_.add_exported(object, {"abort"});
      const Elf64_Sym* message = object.elf.definition("__abort_msg");
      if (message != nullptr) abort_message_ = pointer_to<const char* const>(object.elf.address(*message));
    } else if (is_cxx_runtime(object) && &object != &library) {
      cxx_runtime_.add_all_of(object);
    } else if (!is_allocator_library(object) && (depends_on(object, library) || depends_on(library, object))) {
      users_.add_all_of(object);
    }
  }
}

void CrashEvidence::add_heap(const Object& heap) {
  if (allocator_name(heap) == "glibc") {
    glibc_allocator_.add_exported(heap, {"free", "realloc"});
    if (certain_) glibc_allocator_.add_exported(heap, {"malloc", "calloc", "memalign", "malloc_usable_size"});
  } else if (is_allocator_library(heap)) {
    allocator_libraries_.add_all_of(heap);
  } else {
    linkers_.add_all_of(heap);
    linked_allocators_.add_freeing_functions(heap);
  }
}

bool CrashEvidence::may_explain(const Crash& crash) const {
  if (crash.info.si_code <= 0) return crash.info.si_pid == getpid();
  const uintptr_t counter = registers_of(crash.context).counter;
  return libc_.contains(counter) || allocator_libraries_.contains(counter) || linkers_.contains(counter);
}

// A handler that was installed after ours, such as Python's faulthandler, passes a signal on by raising it again.
CrashEvidence::Frames CrashEvidence::at_first_signal(Frames frames) const {
  for (size_t i = 1; i < frames.size() && !abort_.contains(frames[i].address); ++i) {
    if (frames[i].was_interrupted) return frames.subspan(i);
  }
  return frames;
}

std::string_view CrashEvidence::glibc_message() const {
  if (abort_message_ == nullptr || *abort_message_ == nullptr) return {};
  const std::string_view text = *abort_message_ + sizeof(unsigned);
  // A failed assert() is kept there too, and its text could be anything.
  return mentions_any(text, {"Assertion `"}) ? "" : text;
}

bool CrashEvidence::failed_in_glibc(const Crash& crash, Frames frames) const {
  if (glibc_allocator_.empty()) return false;
  if (crash.signal == SIGABRT) {
    // glibc has other messages for a block that is freed twice, and for most overruns.
    if (!certain_)
      return mentions_any(glibc_message(), {"(): invalid pointer", "(): invalid size", "old size", "(out)"});
    return mentions_any(glibc_message(), {"free", "alloc", "corrupt", "chunk"});
  }
  for (const CallStack::Frame& frame : frames) {
    if (!libc_.contains(frame.address)) break;
    if (glibc_allocator_.contains(frame.address)) return true;
  }
  return false;
}

// `frames` starts in a library that has an allocator linked in.
bool CrashEvidence::failed_in_linked_allocator(const Crash& crash, Frames frames) const {
  for (const CallStack::Frame& frame : frames) {
    if (!linkers_.contains(frame.address)) break;
    if (linked_allocators_.contains(frame.address)) return true;
  }
  // In a stripped library the functions have no names, but the manner of the crash can still tell.
  if (crash.signal == SIGABRT || crash.signal == SIGILL) return refused_foreign_block(crash);
  return crash.info.si_code > 0 && faulted_on_foreign_block(crash);
}

bool CrashEvidence::was_called_by_user(Frames frames) const {
  const auto caller = std::ranges::find_if(frames, [&](const CallStack::Frame& frame) {
    return !libc_.contains(frame.address) && !cxx_runtime_.contains(frame.address) &&
           !allocator_libraries_.contains(frame.address);
  });
  return caller != frames.end() && users_.contains(caller->address);
}

bool CrashEvidence::explains(const Crash& crash, const CallStack& stack) const {
  const Frames frames = crash.info.si_code > 0 ? stack.frames() : at_first_signal(stack.frames());
  // abort() and memcpy() are in libc whoever calls them.
  const Frames outside(
      std::ranges::find_if(frames, [&](const CallStack::Frame& frame) { return !libc_.contains(frame.address); }),
      frames.end());
  const uintptr_t site = outside.empty() ? 0 : outside[0].address;
  if (failed_in_glibc(crash, frames) || allocator_libraries_.contains(site)) {
    return certain_ || was_called_by_user(frames);
  }
  return linkers_.contains(site) && failed_in_linked_allocator(crash, outside);
}

}  // namespace gpushim::guards
