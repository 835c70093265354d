#include "formats/trail/reader.h"

#include <algorithm>
#include <bitset>

namespace gpushim::trail {
namespace {

// These bound the work on a damaged trail. The writer's texts are shorter.
constexpr size_t max_text_size = 1 << 15;
constexpr size_t max_name_size = 1 << 12;
constexpr size_t max_listed_of_graph = 128;

struct Unfinished {
  uint64_t number;
  Subject subject;
  Progress progress;
  uint32_t thread;
};

Bytes text_of(const Trail& trail, TextId id, size_t limit = max_name_size) {
  const Bytes texts(trail.texts.data(), trail.texts.size());
  const size_t size = id != 0 ? read_at<uint32_t>(texts, id).value_or(0) : 0;
  return slice(texts, id + sizeof(uint32_t), std::min(size, limit)).value_or(Bytes());
}

std::vector<Frame> frames_of(const Trail& trail, StackId stack) {
  std::vector<Frame> frames;
  for (StackId limit = max_frames; stack != 0 && stack < limit && frames.size() < max_depth;) {
    const StoredFrame stored = trail.frames[stack];
    Frame& frame = frames.emplace_back();
    frame.file = text_of(trail, stored.file);
    frame.function = text_of(trail, stored.function);
    frame.line = stored.line;
    limit = stack;
    stack = stored.caller;
  }
  return frames;
}

// Nothing if the operation is being written, or a later one has taken its place.
std::optional<Unfinished> copy_of(const Lane& lane, uint64_t number) {
  const Operation& operation = lane.ring[number % ring_size];
  if (operation.number != number) return std::nullopt;
  const Unfinished copy{number, operation.subject, operation.progress, operation.thread};
  return operation.number == number ? std::optional(copy) : std::nullopt;
}

// Oldest first. `has_overflowed` says that older ones may be unfinished too.
std::vector<Unfinished> unfinished_in(const Trail& trail, size_t index, uint64_t latest, bool& has_overflowed) {
  const Lane& lane = trail.lanes[index];
  const uint64_t retired = lane.retired;
  const auto& marks = trail.marks[lane.context % max_contexts].lanes[index];
  const uint64_t count = latest > retired ? std::min<uint64_t>(latest - retired, ring_size) : 0;
  std::vector<Unfinished> found;
  for (uint64_t age = count; age-- > 0;) {
    const auto operation = copy_of(lane, latest - age);
    if (!operation || operation->progress.state == CallState::refused) continue;
    // A mark has 32 bits, which wrap round within hours. One that is far ahead is an old one, of a seat seldom used.
    const uint32_t lead = marks[operation->progress.seat % max_seats] - static_cast<uint32_t>(operation->number);
    if (lead >= 1U << 20) found.push_back(*operation);
  }
  has_overflowed = !found.empty() && latest - retired > ring_size && latest - found[0].number >= ring_size - max_seats;
  return found;
}

void add_captured(const Trail& trail, uint32_t what, Work& replay) {
  const uint32_t graph = what & ~has_other_nodes;
  replay.has_other_nodes = (what & has_other_nodes) != 0;
  for (size_t i = 0; graph != 0 && i < max_captured; ++i) {
    const Captured entry = trail.captured[(graph + i) % max_captured];
    if (entry.graph != graph) break;
    if (trail.marks[entry.context % max_contexts].graphs[entry.word % graph_words] != entry.segment) continue;
    if (replay.captured.size() == max_listed_of_graph) {
      replay.has_other_nodes = true;
      break;
    }
    replay.captured.push_back(read_work(trail, entry.kind, entry.subject, entry.is_borrowed_stack != 0));
  }
  const bool is_overwritten = ((trail.header.captured_count + 1 - graph) & ~has_other_nodes) > max_captured;
  if (is_overwritten) replay.captured.clear();
  replay.has_other_nodes |= replay.captured.empty();
}

// Only the first of each seat can be running, and only if it can be ahead of the oldest one's mark.
std::vector<Work> heads_of(const Trail& trail, const std::vector<Unfinished>& unfinished) {
  std::vector<Work> heads;
  std::bitset<max_seats> seats;
  for (const auto& [number, subject, progress, thread] : unfinished) {
    if (number - unfinished[0].number > unfinished[0].progress.overlaps) break;
    if (seats[progress.seat % max_seats]) continue;
    seats.set(progress.seat % max_seats);
    Work& work = heads.emplace_back(read_work(trail, progress.kind, subject, progress.is_borrowed_stack));
    work.is_wait = progress.is_wait;
    if (progress.state == CallState::in_call) work.calling_thread = thread;
    if (work.kind == Kind::graph && !work.is_wait) add_captured(trail, subject.what, work);
  }
  return heads;
}

}  // namespace

const Trail* trail_in(Bytes bytes) {
  const auto* trail = reinterpret_cast<const Trail*>(bytes.data());
  return bytes.size() == sizeof(Trail) && trail->header.magic == layout_magic ? trail : nullptr;
}

Work read_work(const Trail& trail, Kind kind, Subject subject, bool is_borrowed_stack) {
  Work work;
  work.kind = std::min(kind, Kind::fill);
  work.frames = frames_of(trail, subject.stack);
  work.is_borrowed_stack = is_borrowed_stack;
  const std::string text(kind == Kind::kernel ? text_of(trail, subject.what, max_text_size) : Bytes());
  work.kernel = string_at(text, 0);
  work.is_passed_by_file = read_at<char>(text, work.kernel.size() + 1) == passed_by_file;
  work.file = string_at(text, work.kernel.size() + 2);
  return work;
}

bool is_idle(const Trail& trail, size_t lane) {
  bool has_overflowed = false;
  return unfinished_in(trail, lane, trail.lanes[lane].latest, has_overflowed).empty();
}

Snapshot read(const Trail& trail) {
  const Header& header = trail.header;
  Snapshot snapshot;
  snapshot.pid = header.pid;
  if (header.rank >= 0) snapshot.rank = header.rank;
  snapshot.job = text_of(trail, header.job);
  snapshot.directory = text_of(trail, header.directory);
  snapshot.started = header.started;
  snapshot.has_python = header.has_python != 0;
  snapshot.is_incomplete = header.is_incomplete != 0;
  snapshot.has_edited_graphs = header.has_edited_graphs != 0;
  snapshot.last = read_work(trail, Kind::kernel, {header.last_kernel, header.last_stack}, false);
  for (size_t index = 0; index < std::min<size_t>(header.lanes_used, max_lanes); ++index) {
    const Lane& lane = trail.lanes[index];
    const uint64_t latest = lane.latest;
    snapshot.operations += latest;
    bool has_overflowed = false;
    const std::vector<Unfinished> unfinished = unfinished_in(trail, index, latest, has_overflowed);
    if (unfinished.empty()) continue;
    const ContextLabel& context = header.contexts[lane.context % max_contexts];
    PendingStream& stream = snapshot.streams.emplace_back();
    stream.lane = index;
    stream.number = unfinished[0].number;
    stream.latest = latest;
    stream.stream = lane.stream;
    stream.device = context.device;
    stream.gpu_name = text_of(trail, context.gpu_name);
    stream.unfinished = std::ranges::count(unfinished, false, [](const auto& each) { return each.progress.is_wait; });
    if (!has_overflowed) stream.heads = heads_of(trail, unfinished);
  }
  return snapshot;
}

}  // namespace gpushim::trail
