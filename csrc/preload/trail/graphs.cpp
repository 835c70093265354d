#include "preload/trail/graphs.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/shared.h"
#include "base/shield.h"
#include "preload/trail/cache.h"
#include "preload/trail/calls.h"
#include "preload/trail/lanes.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

// A capture's streams each have a word in its block. Further streams get no marks.
constexpr size_t block_size = 8;
// A capture that fails never ends here.
constexpr size_t max_open_captures = 64;

struct Branch {
  abi::Stream stream;
  uint32_t operations;
};

struct Capture {
  std::vector<Branch> branches;
  std::vector<Captured> entries;  // each with its branch's index for a `word`
  std::optional<ContextMarks> marks;
  size_t block = 0;  // the index of its first word, once it has marks
  bool is_unreliable = false;
};

struct Graphs {
  std::map<uint64_t, Capture> captures;  // by the driver's id
  std::map<const void*, uint32_t> numbers;
  size_t blocks_given = 0;
};

constinit Shared<Graphs> graphs;
constinit Cache<1 << 12> replayed;

uint64_t key_of_graph(const void* handle) { return mixed(0, address_of(handle)); }

std::optional<uint64_t> capture_on(abi::Stream stream) {
  auto status = abi::CaptureStatus::none;
  uint64_t id = 0;
  calls.capture_info(stream, &status, &id, nullptr, nullptr, nullptr);
  return status == abi::CaptureStatus::active ? std::optional(id) : std::nullopt;
}

bool fill_graph_words(abi::Stream stream, const ContextMarks& marks, size_t first, size_t count, uint32_t value) {
  return calls.fill_words(marks.address + offsetof(Marks, graphs) + first * sizeof value, value, count, stream);
}

// Blocks are reused in turn. Two graphs may share one, unless they run at the same time.
size_t next_block(Graphs& all) { return (1 + all.blocks_given++ % (graph_words / block_size - 1)) * block_size; }

void mark_segment(abi::Stream stream, uint64_t id, size_t branch, uint32_t segment) {
  const auto own = marks_for(stream);
  auto all = graphs.lock();
  Capture& capture = all->captures[id];
  if (capture.block == 0) {
    capture.block = next_block(*all);
    capture.marks = own;
  }
  const auto marks = capture.marks;
  const size_t word = capture.block + branch;
  all.reset();
  if (!marks || !fill_graph_words(stream, *marks, word, 1, segment)) graphs.lock()->captures[id].is_unreliable = true;
}

uint32_t store_capture(const Capture& capture) {
  Trail& trail = *current;
  const uint32_t number = (trail.header.captured_count.fetch_add(capture.entries.size()) + 1) & ~has_other_nodes;
  for (size_t i = 0; i < capture.entries.size(); ++i) {
    Captured entry = capture.entries[i];
    entry.graph = number;
    entry.word = capture.block != 0 && entry.word < block_size ? capture.block + entry.word : 0;
    entry.context = capture.marks ? capture.marks->index : 0;
    trail.captured[(number + i) % max_captured] = entry;
  }
  return number;
}

uint32_t number_of(const void* handle) {
  const auto all = graphs.lock();
  const auto found = all->numbers.find(handle);
  return found != all->numbers.end() ? found->second : 0;
}

void set_number(const void* handle, uint32_t number) {
  const auto all = graphs.lock();
  replayed.forget(key_of_graph(handle));
  all->numbers.erase(handle);
  if (number != 0) all->numbers[handle] = number;
}

// A program may add nodes of its own, and the bodies of child graphs and conditional nodes are captures of their own.
bool holds_only_capture(abi::Graph graph, uint32_t number) {
  size_t count = 0;
  if (!calls.graph_nodes(graph, nullptr, &count)) return false;
  std::vector<abi::GraphNode> nodes(count);
  if (!calls.graph_nodes(graph, nodes.data(), &count)) return false;
  int64_t kernels = 0;
  for (const abi::GraphNode node : nodes) {
    auto type = abi::NodeType::graph;
    calls.node_type(node, &type);
    if (type == abi::NodeType::graph || type == abi::NodeType::conditional) return false;
    kernels += type == abi::NodeType::kernel ? 1 : 0;
  }
  const auto& entries = current.load()->captured;
  for (size_t i = 0; i < max_captured && entries[(number + i) % max_captured].graph == number; ++i)
    kernels -= entries[(number + i) % max_captured].kind == Kind::kernel ? 1 : 0;
  return kernels == 0;
}

}  // namespace

void note_captured(abi::Stream stream, Kind kind, Subject subject, bool is_borrowed_stack) {
  const auto id = capture_on(stream);
  if (!id) return;
  auto all = graphs.lock();
  if (all->captures.size() > max_open_captures) all->captures.erase(all->captures.begin());
  Capture& capture = all->captures[*id];
  const size_t branch = std::ranges::find(capture.branches, stream, &Branch::stream) - capture.branches.begin();
  if (branch == capture.branches.size()) capture.branches.push_back({stream, 0});
  const uint32_t position = capture.branches[branch].operations++;
  const auto segment = static_cast<uint32_t>(branch < block_size ? position / segment_size : 0);
  capture.is_unreliable |= capture.entries.size() == max_captured / 2;
  if (!capture.is_unreliable) {
    capture.entries.push_back({subject, 0, segment, static_cast<uint16_t>(std::min(branch, block_size)), 0, kind,
                               static_cast<uint8_t>(is_borrowed_stack)});
  }
  all.reset();
  if (segment != 0 && position % segment_size == 0) mark_segment(stream, *id, branch, segment);
}

uint32_t finish_capture(abi::Stream stream) {
  const auto id = capture_on(stream);
  const auto found = id ? graphs.lock()->captures.extract(*id) : decltype(Graphs::captures)::node_type();
  if (!found) return 0;
  const Capture& capture = found.mapped();
  // The next replay starts in the first segment, which has no mark of its own.
  const bool is_reset = !capture.marks || fill_graph_words(stream, *capture.marks, capture.block, block_size, 0);
  return is_reset && !capture.is_unreliable ? store_capture(capture) : 0;
}

void note_graph(abi::Graph graph, uint32_t number) { set_number(graph, number); }

void note_executable(abi::GraphExec executable, abi::Graph graph) {
  const uint32_t number = number_of(graph);
  set_number(executable, number == 0 || holds_only_capture(graph, number) ? number : number | has_other_nodes);
}

void forget_graph(const void* graph_or_executable) { set_number(graph_or_executable, 0); }

uint32_t graph_number(abi::GraphExec executable) {
  if (const auto known = replayed.find(key_of_graph(executable))) return *known;
  uint32_t number = 0;
  shielded([&] { replayed.put(key_of_graph(executable), number = number_of(executable)); });
  return number;
}

}  // namespace gpushim::trail
