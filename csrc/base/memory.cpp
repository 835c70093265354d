#include "base/memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

uintptr_t page_of(uintptr_t address) { return address & -static_cast<uintptr_t>(getpagesize()); }

bool can_read(uintptr_t address) {
  const uintptr_t word = address & -sizeof(uint32_t);
  return word != 0 && (holds_word(word, 0) || errno == EAGAIN);
}

}  // namespace

// The kernel reads the word to compare it, and fails with EAGAIN if it differs. No waiter is woken or moved, so
// nothing changes. Unlike process_vm_readv, no sandbox forbids this call; unlike mincore, it notices a guard page.
bool holds_word(uintptr_t address, uint32_t word) {
  return syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, address, word) >= 0;
}

Bytes readable(const void* start, size_t wanted) {
  const uintptr_t first = address_of(start);
  uintptr_t end = first;
  while (end - first < wanted && can_read(end)) end = page_of(end) + getpagesize();
  return {static_cast<const char*>(start), std::min<size_t>(wanted, end - first)};
}

void prefer_huge_pages(Bytes bytes) {
  madvise(pointer_to<void>(page_of(address_of(bytes.data()))), bytes.size(), MADV_HUGEPAGE);
}

std::string file_mapped_at(uintptr_t address) {
  const std::string maps = read_file("/proc/self/maps");
  for (const std::string_view line : split(maps, "\n")) {
    uintptr_t start = 0;
    std::from_chars(line.data(), line.data() + line.size(), start, 16);
    if (start == page_of(address)) return std::string(line.substr(std::min(line.find('/'), line.size())));
  }
  return {};
}

bool overwrite(uintptr_t address, uintptr_t value, int protection) {
  void* page = pointer_to<void>(page_of(address));
  const bool locked = (protection & PROT_WRITE) == 0;
  // Write is added to the flags: on aarch64 a symbol table shares its page with code that other threads are running.
  if (locked && mprotect(page, getpagesize(), protection | PROT_WRITE) != 0) {
    // A W^X policy refuses that mprotect, but allows a write through /proc.
    const Descriptor memory(open("/proc/self/mem", O_WRONLY | O_CLOEXEC));
    return memory && pwrite(memory.get(), &value, sizeof value, static_cast<off_t>(address)) == sizeof value;
  }
  std::atomic_ref(*pointer_to<uintptr_t>(address)).store(value);
  if (locked) mprotect(page, getpagesize(), protection);
  return true;
}

}  // namespace gpushim::sys
