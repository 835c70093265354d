// The trail: a process's record of the work that it has queued on its GPUs, in shared memory. Start reading here.
//
// Each launch or copy is an Operation, kept in the ring of its stream's Lane. Behind it, the process queues a "mark":
// the GPU writes the operation's number into this memory when it gets that far. A fault or a hang stops the stream, so
// the first operation whose mark is missing is the one. The memory outlasts a dead context, and another process can
// read it while this one is stuck.
//
//   preload/trail   writes it, with no lock on the path of a launch
//   reader.h        says what is pending, from the job or from `gpushim locate`
//
// Threads that share a stream can queue their marks in another order than their numbers. So a call takes one of the
// lane's "seats" while it lasts, and each seat has a word of its own for marks, in which the numbers only rise.
//
// A CUDA graph's replay is one operation. Inside the graph a mark after each launch would cost too much, so there is
// one after every `segment_size` launches of each captured stream, and it gives the number of the segment that starts.
//
// The memory is sparse: only the pages that are used take any room. Zero always means "none".
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace gpushim::trail {

inline constexpr const char* file_label = "gpushim-trail";
inline constexpr uint64_t layout_magic = 0x3130'6c69'6172'7467;  // "gtrail01"; change it with any struct below

inline constexpr size_t max_contexts = 64;
inline constexpr size_t max_lanes = 256;
inline constexpr size_t max_seats = 64;
inline constexpr size_t ring_size = 4096;  // the driver blocks a thread that has queued about a thousand launches
inline constexpr size_t max_frames = 1 << 18;
inline constexpr size_t text_bytes = 16 << 20;
inline constexpr size_t max_depth = 256;
inline constexpr size_t max_captured = 1 << 18;
inline constexpr size_t graph_words = 1 << 14;
inline constexpr size_t segment_size = 16;

// An offset into Trail::texts, at which there is a uint32_t size and then the bytes.
using TextId = uint32_t;
// An index into Trail::frames, of the innermost frame.
using StackId = uint32_t;

struct StoredFrame {
  StackId caller;  // always lower than this frame's own index
  TextId file;
  TextId function;
  int32_t line;
};

enum class Kind : uint8_t { kernel, graph, copy, fill };

// A kernel's text is its symbol, a NUL, one of these, and the path of its file, which may be empty.
inline constexpr char held_by_file = 'f', passed_by_file = 'p';

// A graph is known by the number of its first Captured entry. This bit is set if it has nodes that no entry describes.
inline constexpr uint32_t has_other_nodes = 1U << 31;

struct alignas(8) Subject {
  uint32_t what;  // a kernel's TextId, or a graph's number
  StackId stack;
};

enum class CallState : uint8_t { in_call, queued, refused };

struct alignas(8) Progress {
  Kind kind;
  CallState state;
  uint8_t seat;
  bool is_borrowed_stack : 1;  // the thread had no Python frames, so the stack is that of the last launch with some
  // It stands for the wait ahead of the next operation, for an event, say. The subject is that operation's.
  bool is_wait : 1;
  uint32_t overlaps;  // how many later operations began before this one's mark was queued, and so may be ahead of it
};

struct Operation {
  std::atomic<uint64_t> number;  // 0 while the rest is being written
  std::atomic<Subject> subject;
  std::atomic<Progress> progress;
  std::atomic<uint32_t> thread;  // enough of its address to tell it from the others
};

struct Lane {
  // Operations above `retired`, up to `latest`, belong to this stream. The numbers go on when another takes the lane.
  std::atomic<uint64_t> retired, latest;
  std::atomic<uint64_t> stream;
  std::atomic<uint32_t> context;
  std::array<Operation, ring_size> ring;
};

// An operation that was captured into a graph. One graph's entries are consecutive.
struct Captured {
  Subject subject;
  uint32_t graph;
  uint32_t segment;
  uint16_t word;  // its stream's index into Marks::graphs; 0, which is never written, if that has no marks
  uint8_t context;
  Kind kind;
  uint8_t is_borrowed_stack;
};

// What one context's GPU writes. It is registered with the driver, so it has whole pages, of up to 64 KB, to itself.
struct Marks {
  std::array<std::array<std::atomic<uint32_t>, max_seats>, max_lanes> lanes;
  std::array<std::atomic<uint32_t>, graph_words> graphs;
};
static_assert(sizeof(Marks) % (64 << 10) == 0);

struct ContextLabel {
  std::atomic<int32_t> device;
  std::atomic<TextId> gpu_name;
};

struct Header {
  std::atomic<uint64_t> magic;  // written last
  int32_t pid;                  // in its own namespace. A forked child has the file too
  int32_t rank;                 // -1 if it has none
  TextId job, directory;
  int64_t started;                         // in seconds since 1970
  std::atomic<uint8_t> has_python;         // whose frames can be read
  std::atomic<uint8_t> is_incomplete;      // some operation could not be recorded
  std::atomic<uint8_t> has_edited_graphs;  // so a node may no longer be the kernel that was captured
  std::atomic<uint32_t> lanes_used;
  std::atomic<uint32_t> captured_count;  // raised before the entries are written
  std::atomic<TextId> last_kernel;
  std::atomic<StackId> last_stack;
  std::array<ContextLabel, max_contexts> contexts;
};

struct Trail {
  std::array<Marks, max_contexts> marks;
  Header header;
  std::array<Lane, max_lanes> lanes;
  std::array<Captured, max_captured> captured;  // a ring
  std::array<StoredFrame, max_frames> frames;   // these two are only appended to
  std::array<char, text_bytes> texts;
};

}  // namespace gpushim::trail
