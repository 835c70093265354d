// Reads a trail while its process and its GPUs go on writing it. Any content is safe to read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "formats/trail/layout.h"

namespace gpushim::trail {

struct Frame {
  std::string file, function;
  int line = 0;
};

// A launch, a copy or a replay.
struct Work {
  Kind kind = Kind::kernel;
  std::string kernel;  // its symbol; empty if it is not known
  std::string file;
  bool is_passed_by_file = false;  // the kernel was in memory, and `file` only gave it to the driver
  std::vector<Frame> frames;       // innermost first
  bool is_borrowed_stack = false;  // as in Progress, as is the next
  bool is_wait = false;
  std::optional<uint32_t> calling_thread;  // its thread_tag(), while the driver's call has not returned
  // Of a graph: the captured operations that may be running, and whether it may be running something else.
  std::vector<Work> captured;
  bool has_other_nodes = false;
};

struct PendingStream {
  size_t lane = 0;
  uint64_t number = 0;  // of its first unfinished operation, which tells whether it makes progress
  uint64_t latest = 0;  // the number of its last one
  uint64_t stream = 0;
  int device = 0;
  std::string gpu_name;
  int64_t unfinished = 0;
  // What it may be running. Several if threads queued them at once; none if the ring has overflowed.
  std::vector<Work> heads;
};

struct Snapshot {
  int pid = 0;
  std::optional<int> rank;
  std::string job, directory;
  int64_t started = 0;
  bool has_python = false;
  bool is_incomplete = false;
  bool has_edited_graphs = false;
  uint64_t operations = 0;  // so far
  std::vector<PendingStream> streams;
  Work last;  // the last kernel, and the last Python frames, which may be those of another operation
};

// Null unless `bytes` are a trail of this release. They must start on a page, as a mapping does.
const Trail* trail_in(Bytes bytes);

Snapshot read(const Trail& trail);
Work read_work(const Trail& trail, Kind kind, Subject subject, bool is_borrowed_stack);
bool is_idle(const Trail& trail, size_t lane);

}  // namespace gpushim::trail
