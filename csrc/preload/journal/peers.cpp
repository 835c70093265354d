// A claim is a lock on a range of /dev/zero, which every process can open and no program has a reason to lock. The high
// bits of the range's offset are the key, and the low bits are the minute that starts now, in the kernel's clock ticks.
// Two claims within a minute overlap, so one call both tests and takes a claim.

#include "preload/journal/peers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/processes.h"

namespace gpushim::journal {

bool claim_among_peers(uint64_t key) {
  constexpr int tick_bits = 34;  // five years
  constexpr uint64_t largest_prime_of_28_bits = 268'435'399;
  const auto keys_offset = static_cast<off_t>(key % largest_prime_of_28_bits << tick_bits);
  const sys::Descriptor file(open("/dev/zero", O_RDWR | O_CLOEXEC));
  struct flock range {};
  range.l_type = F_WRLCK;
  range.l_start = keys_offset + sys::ticks_since_boot();
  range.l_len = 60 * sys::ticks_per_second;
  if (fcntl(file.get(), F_OFD_SETLK, &range) == 0) {
    // A mapping keeps the file open, and with it the lock, without costing the program a descriptor.
    static_cast<void>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.get(), 0));
    return true;
  }
  if (fcntl(file.get(), F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK) return true;
  const auto self = sys::process_status(getpid());
  return !self || range.l_start - keys_offset < self->started;
}

}  // namespace gpushim::journal
