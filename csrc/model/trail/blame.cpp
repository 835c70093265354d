#include "model/trail/blame.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "model/fault_kinds.h"
#include "model/trail/frames.h"
#include "model/trail/work.h"

namespace gpushim::trail {
namespace {

constexpr size_t max_shown_lines = 4;
constexpr size_t max_names_in_line = 3;
constexpr size_t max_listed_candidates = 48;

struct Candidate {
  const PendingStream* stream;
  const Work* work;
  const Work* replay;  // if it was captured into a graph
};

struct Suspects {
  std::vector<Candidate> candidates;
  std::vector<const Work*> heads;  // those in the streams: each is a candidate, or the replay of some
  bool has_gap = false;            // in the streams, so that it may be none of the heads
  std::string doubt;               // why it may be none of them
};

Suspects find_suspects(const Snapshot& process, bool may_be_copy, std::optional<uint32_t> messenger) {
  const auto can_fault = [&](const Work& work) { return may_be_copy || work.kind <= Kind::graph; };
  Suspects suspects;
  suspects.has_gap = process.is_incomplete ||
                     std::ranges::any_of(process.streams, [](const auto& stream) { return stream.heads.empty(); });
  if (process.is_incomplete) suspects.doubt = "some launches could not be recorded";
  for (const PendingStream& stream : process.streams) {
    if (stream.heads.empty()) suspects.doubt = "one stream had more launches pending than the trail holds";
    for (const Work& head : stream.heads) {
      const bool is_messengers_launch = messenger && head.calling_thread == messenger && head.kind <= Kind::graph;
      if (head.is_wait || is_messengers_launch || !can_fault(head)) continue;
      suspects.heads.push_back(&head);
      const size_t before = suspects.candidates.size();
      for (const Work& captured : head.captured) {
        if (can_fault(captured)) suspects.candidates.push_back({&stream, &captured, &head});
      }
      if (suspects.candidates.size() == before) {
        suspects.candidates.push_back({&stream, &head, nullptr});
      } else if (head.has_other_nodes) {
        suspects.doubt = "the graph has other nodes too, such as child graphs or conditional nodes";
      } else if (process.has_edited_graphs) {
        suspects.doubt = "the program has changed nodes of its graphs since it captured them";
      }
    }
  }
  return suspects;
}

std::string gpu_label(const std::set<int>& devices, const std::string& name) {
  if (devices.size() > 1) return "one of GPUs " + join(devices);
  return cat("GPU ", *devices.begin(), name.empty() ? "" : cat(" (", name, ')'));
}

std::string culprit_of(const Suspects& suspects) {
  const Candidate& first = suspects.candidates[0];
  const bool is_in_graph = suspects.heads.size() == 1 && suspects.heads[0]->kind == Kind::graph;
  if (suspects.candidates.size() == 1 && suspects.doubt.empty() && first.work->kind != Kind::graph)
    return name_of(*first.work) + (is_in_graph ? " in a CUDA graph" : "");
  if (is_in_graph && !suspects.has_gap) return "a kernel in a CUDA graph";
  return suspects.doubt.empty() ? cat("one of ", suspects.candidates.size(), " launches") : "a kernel";
}

// The candidates of one line of Python.
struct Line {
  const Candidate* first;
  std::string place;
  std::vector<std::string> names;
};

std::vector<Line> by_line(const std::vector<Candidate>& candidates, const Snapshot& process) {
  std::vector<Line> lines;
  for (const Candidate& candidate : candidates) {
    const std::string place = place_of(*candidate.work, process), name = name_of(*candidate.work);
    auto line = std::ranges::find_if(
        lines, [&](const Line& each) { return each.place == place && each.first->replay == candidate.replay; });
    if (line == lines.end()) {
      line = lines.emplace(line);
      line->first = &candidate;
      line->place = place;
    }
    if (std::ranges::count(line->names, name) == 0) line->names.push_back(name);
  }
  return lines;
}

std::string line_text(Line line, const Snapshot& process, bool names_replay) {
  // Without a line of Python, the names are all that there is to go by.
  if (const size_t count = line.names.size(); count > max_names_in_line && !line.place.empty()) {
    line.names.resize(max_names_in_line);
    line.names.back() = cat(count - max_names_in_line + 1, " more");
  }
  std::string text = join(line.names, " or ");
  const Work& work = *line.first->work;
  const Work* replay = line.first->replay;
  if (replay != nullptr && names_replay) {
    text += ", in a graph";
    if (!replay->frames.empty())
      text += cat(" replayed ", replay->is_borrowed_stack ? "" : "at ", place_of(*replay, process));
  }
  if (work.frames.empty()) return text;
  return cat(text, replay != nullptr ? ", captured " : ", launched ", work.is_borrowed_stack ? "" : "at ",
             line_of(work, process));
}

std::vector<std::string> maybe_lines(const Suspects& suspects, const Snapshot& process) {
  const std::vector<Line> lines = by_line(suspects.candidates, process);
  const size_t shown = lines.size() > max_shown_lines ? max_shown_lines - 1 : lines.size();
  std::vector<std::string> texts, others;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i < shown) texts.push_back(line_text(lines[i], process, suspects.heads.size() > 1));
    if (i >= shown) others.push_back(lines[i].place.empty() ? join(lines[i].names) : lines[i].place);
  }
  if (!others.empty()) texts.push_back("others: " + join(others));
  return texts;
}

Value::List candidate_records(const std::vector<Candidate>& candidates) {
  Value::List records;
  for (const auto& [stream, work, replay] : candidates) {
    if (records.size() == max_listed_candidates) break;
    Fields record = work_fields(*work);
    record.insert(record.end(), {{"device", stream->device},
                                 {"stream", stream->stream},
                                 {"replayed_at", replay != nullptr ? frame_records(replay->frames) : Value()}});
    std::erase_if(record, [](const Field& each) { return each.value.is_null(); });
    records.emplace_back(std::move(record));
  }
  return records;
}

}  // namespace

std::optional<Finding> blame(const Snapshot& process, driver::Result error, std::optional<uint32_t> messenger) {
  const FaultKind* kind = fault_kind_of_error(error);
  if (kind == nullptr) return std::nullopt;
  const Suspects suspects = find_suspects(process, kind->may_be_copy, messenger);
  if (suspects.candidates.empty()) return std::nullopt;
  const Candidate& first = suspects.candidates[0];
  const bool is_one_head = suspects.heads.size() == 1 && !suspects.has_gap;
  const bool is_known = suspects.candidates.size() == 1 && suspects.doubt.empty();

  Fields details;
  if (is_one_head) {
    Work named = *suspects.heads[0];
    if (is_known) {
      named.kernel = first.work->kernel;
      named.file = first.work->file;
      named.is_passed_by_file = first.work->is_passed_by_file;
    }
    details = work_details(named, process);
  }
  if (is_known && first.replay != nullptr) {
    details.push_back({"captured", unless_empty(line_of(*first.work, process))});
  } else if (!is_known) {
    details.push_back({"maybe", maybe_lines(suspects, process)});
  }
  if (!is_known || first.replay != nullptr) details.push_back({"candidates", candidate_records(suspects.candidates)});
  if (!suspects.doubt.empty()) details.push_back({"evidence", "it may be none of these: " + suspects.doubt});

  std::set<int> devices;
  for (const Candidate& candidate : suspects.candidates) devices.insert(candidate.stream->device);
  details.push_back({"fault", kind->name});
  details.push_back({"device", devices.size() == 1 ? Value(*devices.begin()) : Value()});
  std::string help = kind->advice;
  if (suspects.heads.size() > 1) {
    help = "these were all running. To learn which it is, run again with CUDA_LAUNCH_BLOCKING=1 as well";
  } else if (suspects.heads[0]->kind == Kind::graph && field(details, "kernel").is_null()) {
    help = "to learn which kernel it is, run again without CUDA graphs";
  }
  return Finding{"kernel-fault", Severity::error,
                 cat(culprit_of(suspects), ' ', kind->deed, " on ", gpu_label(devices, first.stream->gpu_name)),
                 std::move(help), std::move(details)};
}

}  // namespace gpushim::trail
