#include "commands/locate/groups.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"

namespace gpushim::commands {
namespace {

constexpr size_t max_shown_members = 8;

std::string with_place(std::string_view what, std::string_view place) {
  if (place.empty()) return std::string(what);
  return cat(what, place.starts_with("after ") ? ", launched " : " from ", place);
}

// A stream that has not started its work waits for one that has, so it is shown only if there is no such stream.
std::string stall_text(const Value& process) {
  std::set<std::string> running, waiting;
  for (const Value& stream : process["streams"].items()) {
    const std::string what = stream[stream["kernel"].is_null() ? "what" : "kernel"].text();
    (stream["has_started"].is_true() ? running : waiting).insert(with_place(what, stream["place"].text()));
  }
  return running.empty() ? "for an event or the host, ahead of " + join(waiting, " and ")
                         : "in " + join(running, " and ");
}

// "0-3,5"
std::string ranges_of(const std::set<int64_t>& numbers) {
  std::vector<std::string> runs;
  for (const int64_t number : numbers) {
    if (number == INT64_MIN || !numbers.contains(number - 1)) {
      runs.push_back(cat(number));
    } else if (number == INT64_MAX || !numbers.contains(number + 1)) {
      runs.back() += cat('-', number);
    }
  }
  if (runs.size() > max_shown_members) {
    runs.resize(max_shown_members);
    runs.emplace_back("…");
  }
  return join(runs, ",");
}

// The callers of what it waits in, or of what it last launched.
std::vector<std::string> path_of(const Value& process) {
  std::vector<std::string> path =
      process["state"].text() == "idle" ? process["last_path"].texts() : std::vector<std::string>();
  for (const Value& stream : process["streams"].items()) {
    if (!stream["has_started"].is_true()) continue;
    for (std::string& place : stream["path"].texts()) path.push_back(std::move(place));
  }
  return path;
}

struct Group {
  std::vector<const Value*> members;
  std::string route;  // a caller that sets it apart from groups that would read the same
};

using Alike = std::map<std::vector<std::string>, std::vector<const Value*>>;  // by path

std::string route_of(const std::vector<std::string>& path, const Alike& alike) {
  for (const std::string& place : path) {
    const auto lacks_it = [&](const auto& other) { return std::ranges::count(other.first, place) == 0; };
    if (std::ranges::any_of(alike, lacks_it)) return ", by way of " + place;
  }
  return "";
}

std::string sentence_about(const Group& group) {
  const auto& [members, route] = group;
  const Value& first = *members[0];
  if (members.size() == 1) {
    const std::string pid = first["pid"].text(), host = first["host"].is_null() ? "" : " on " + first["host"].text();
    return first["rank"].is_null()
               ? cat("process ", pid, host, ' ', activity_text(first), route)
               : cat("rank ", first["rank"].text(), ' ', activity_text(first), route, " (pid ", pid, host, ')');
  }
  std::set<int64_t> ranks, pids;
  for (const Value* member : members) {
    if (!(*member)["rank"].is_null()) ranks.insert((*member)["rank"].number());
    pids.insert((*member)["pid"].number());
  }
  const bool are_ranks = ranks.size() == members.size();
  return cat(members.size(), are_ranks ? " ranks " : " processes ", activity_text(first, true), route,
             are_ranks ? " (ranks " : " (pids ", ranges_of(are_ranks ? ranks : pids), ')');
}

}  // namespace

std::string activity_text(const Value& process, bool is_plural) {
  const std::string state = process["state"].text();
  const std::string stopped = !process["is_stopped"].is_true() ? ""
                              : is_plural                      ? "are stopped and "
                                                               : "is stopped and ";
  if (state == "stalled") return cat(stopped, is_plural ? "wait " : "waits ", stall_text(process));
  if (state == "busy") return cat(stopped, is_plural ? "make" : "makes", " progress");
  if (state != "idle") return "logged no wait, and so had ended or had launched within the last minute";
  const std::string place = process["last_place"].text(), kernel = process["last_kernel"].text();
  return cat(stopped, is_plural ? "have" : "has", " nothing pending",
             !place.empty()    ? ", and last launched from " + place
             : !kernel.empty() ? ", and last launched " + kernel
                               : "");
}

std::vector<std::string> group_processes(const Value::List& processes) {
  std::map<std::string, Alike> by_activity;
  for (const Value& process : processes) by_activity[activity_text(process)][path_of(process)].push_back(&process);
  std::vector<Group> groups;
  for (const auto& [activity, alike] : by_activity) {
    for (const auto& [path, members] : alike) groups.push_back({members, route_of(path, alike)});
  }
  std::ranges::stable_sort(groups, std::greater(), [](const Group& group) {
    return std::pair((*group.members[0])["state"].text() == "stalled", group.members.size());
  });
  std::vector<std::string> sentences;
  sentences.reserve(groups.size());
  for (const Group& group : groups) sentences.push_back(printable(sentence_about(group)));
  return sentences;
}

}  // namespace gpushim::commands
