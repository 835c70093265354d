#include "preload/trail/store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <unordered_map>

#include "base/files.h"
#include "base/processes.h"
#include "base/shared.h"
#include "model/findings/identity.h"

namespace gpushim::trail {
namespace {

// The keys point into the trail.
struct Tables {
  Trail* trail = nullptr;
  std::unordered_map<Bytes, TextId> texts;
  std::unordered_map<Bytes, StackId> frames;
  size_t text_used = sizeof(uint32_t);
};

constinit Shared<Tables> tables;

TextId add_text(Tables& known, Bytes text) {
  if (const auto found = known.texts.find(text); found != known.texts.end()) return found->second;
  const auto size = static_cast<uint32_t>(text.size());
  if (text.empty() || known.text_used + sizeof size + size > text_bytes) return 0;
  char* place = known.trail->texts.data() + known.text_used;
  std::memcpy(place, &size, sizeof size);
  text.copy(place + sizeof size, size);
  const TextId id = known.texts[{place + sizeof size, size}] = known.text_used;
  known.text_used += sizeof size + size;
  return id;
}

Bytes bytes_of(const StoredFrame& frame) { return {reinterpret_cast<const char*>(&frame), sizeof frame}; }

StackId add_frame(Tables& known, const StoredFrame& frame) {
  if (const auto found = known.frames.find(bytes_of(frame)); found != known.frames.end()) return found->second;
  const StackId id = known.frames.size() + 1;
  if (id == max_frames || frame.file == 0) return 0;
  return known.frames[bytes_of(known.trail->frames[id] = frame)] = id;
}

// The descriptor stays open, since /proc/PID/fd is how `gpushim locate` finds the trail, and only this user may look
// there. Nothing is ever written through it, so the program may close it.
Trail* map_new_file() {
  // Going past this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(Trail)) {
    errno = EFBIG;
    return nullptr;
  }
  const sys::Descriptor file(memfd_create(file_label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), sizeof(Trail)) != 0) return nullptr;
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
  fchmod(file.get(), S_IRUSR);
  void* memory = mmap(nullptr, sizeof(Trail), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, sizeof(Trail), MADV_DONTDUMP);
  fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  return static_cast<Trail*>(memory);
}

}  // namespace

int create() {
  const auto known = tables.lock();
  if (current != nullptr) return 0;
  known->trail = map_new_file();
  if (known->trail == nullptr) return errno;
  Header& header = known->trail->header;
  header.pid = getpid();
  header.rank = job_rank().value_or(-1);
  header.job = add_text(*known, job_id().value_or(""));
  header.directory = add_text(*known, sys::real_path("."));
  if (const auto self = sys::process_status(getpid()))
    header.started = std::time(nullptr) - (sys::ticks_since_boot() - self->started) / sys::ticks_per_second;
  header.magic = layout_magic;
  current = known->trail;
  return 0;
}

std::optional<Snapshot> own_snapshot() {
  const Trail* trail = current;
  return trail != nullptr && trail->header.pid == getpid() ? std::optional(read(*trail)) : std::nullopt;
}

TextId store_text(Bytes text) {
  const auto known = tables.lock();
  return known->trail != nullptr ? add_text(*known, text) : 0;
}

StackId store_frames(std::span<const Frame> innermost_first) {
  const auto known = tables.lock();
  StackId stack = 0;
  for (auto frame = innermost_first.rbegin(); known->trail != nullptr && frame != innermost_first.rend(); ++frame) {
    stack = add_frame(*known, {stack, add_text(*known, frame->file), add_text(*known, frame->function), frame->line});
    if (stack == 0) break;
  }
  return stack;
}

}  // namespace gpushim::trail
