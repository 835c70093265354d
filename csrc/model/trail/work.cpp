#include "model/trail/work.h"

#include "base/text.h"
#include "formats/image/kernel_name.h"
#include "model/trail/frames.h"

namespace gpushim::trail {
namespace {

constexpr size_t max_shown_callers = 2;
// A line of the log has a limit, and each stream has its frames.
constexpr size_t max_listed_streams = 16;

std::string with_own_frame(const Work& work, const Snapshot& process,
                           std::string (*write)(const Frame&, const Snapshot&)) {
  const ChosenFrames chosen = choose_frames(work.frames);
  return chosen.own.empty() ? "" : cat(work.is_borrowed_stack ? "after " : "", write(*chosen.own[0], process));
}

// The place, and the line in a package too: every collective of a job may come from the user's one call to fit().
std::string full_place_of(const Work& work, const Snapshot& process) {
  const Frame* within = choose_frames(work.frames).within;
  return cat(place_of(work, process), within != nullptr ? ", within " + place_of(*within, process) : "");
}

std::vector<std::string> path_of(const Work& work, const Snapshot& process) {
  std::vector<std::string> places;
  for (const Frame* frame : choose_frames(work.frames).telling) places.push_back(place_of(*frame, process));
  return places;
}

Fields stream_fields(const PendingStream& stream, const Work& head, const Snapshot& process) {
  Fields fields = work_details(head, process);
  std::vector<std::string> inside;
  for (const Work& captured : head.captured) inside.push_back(name_of(captured));
  fields.insert(fields.end(), {{"what", name_of(head)},
                               {"place", unless_empty(full_place_of(head, process))},
                               {"path", path_of(head, process)},
                               {"has_started", !head.is_wait},
                               {"in_graph", inside.empty() ? Value() : Value(inside)},
                               {"device", stream.device},
                               {"stream", stream.stream},
                               {"pending", stream.unfinished}});
  std::erase_if(fields, [](const Field& each) { return each.value.is_null(); });
  return fields;
}

}  // namespace

std::string name_of(const Work& work) {
  if (!work.kernel.empty()) return "kernel " + image::short_kernel_name(work.kernel);
  return work.kind == Kind::kernel  ? "a kernel"
         : work.kind == Kind::graph ? "a CUDA graph"
         : work.kind == Kind::copy  ? "a copy"
                                    : "a memset";
}

std::string place_of(const Work& work, const Snapshot& process) { return with_own_frame(work, process, place_of); }

std::string line_of(const Work& work, const Snapshot& process) {
  return with_own_frame(work, process, frame_with_source);
}

Fields work_fields(const Work& work) {
  return {{"kind", work.kind == Kind::kernel  ? "kernel"
                   : work.kind == Kind::graph ? "graph"
                   : work.kind == Kind::copy  ? "copy"
                                              : "memset"},
          {"kernel", unless_empty(image::short_kernel_name(work.kernel))},
          {"kernel_symbol", unless_empty(work.kernel)},
          {work.is_passed_by_file ? "passed_by" : "file", unless_empty(work.file)},
          {work.is_borrowed_stack ? "launched_after" : "launched_at", frame_records(work.frames)}};
}

Fields work_details(const Work& work, const Snapshot& process) {
  Fields details = work_fields(work);
  const ChosenFrames chosen = choose_frames(work.frames);
  std::string launched = line_of(work, process);
  if (work.is_borrowed_stack && process.has_python) {
    launched = launched.empty() ? "by a thread with no Python frames"
                                : "by a thread with no Python frames, as in a backward pass, " + launched;
  }
  if (launched.empty() && process.has_python && !work.kernel.empty())
    launched = "not recorded, as the process has launched from more places than the trail holds";
  std::vector<std::string> callers;
  for (size_t i = 1; i < chosen.own.size() && i <= max_shown_callers; ++i)
    callers.push_back(frame_text(*chosen.own[i], process));
  const bool shows_within = chosen.within != nullptr && !work.is_borrowed_stack;
  details.push_back({"launched", unless_empty(launched)});
  details.push_back({"from", unless_empty(join(callers, ", from "))});
  details.push_back({"within", unless_empty(shows_within ? frame_with_source(*chosen.within, process) : "")});
  if (work.is_passed_by_file)
    details.push_back({"where", cat("in memory, from where ", file_name(work.file), " gave it to the driver")});
  return details;
}

Fields activity_fields(const Snapshot& process, const std::vector<const PendingStream*>& streams) {
  Value::List running, waiting;
  for (const PendingStream* stream : streams) {
    for (const Work& head : stream->heads.empty() ? std::vector<Work>(1) : stream->heads)
      (head.is_wait ? waiting : running).emplace_back(stream_fields(*stream, head, process));
  }
  running.insert(running.end(), waiting.begin(), waiting.end());
  running.resize(std::min(running.size(), max_listed_streams));
  return {{"streams", std::move(running)},
          {"last_kernel", unless_empty(image::short_kernel_name(process.last.kernel))},
          {"last_place", unless_empty(full_place_of(process.last, process))},
          {"last_path", path_of(process.last, process)},
          {"last_launched_at", frame_records(process.last.frames)}};
}

}  // namespace gpushim::trail
