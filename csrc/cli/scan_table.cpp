#include "cli/scan_table.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "cli/output.h"

namespace gpushim::cli {
namespace {

using tools::ScannedFile;
using Rows = std::vector<Words>;

constexpr auto worst_first =
    std::to_array<std::string_view>({"unrunnable", "partial", "unknown", "jit", "native", "optional", "-"});
constexpr size_t max_also = 5;

std::string counted(size_t number, std::string_view noun) {
  return cat(number == 0 ? "no" : cat(number), ' ', noun, number == 1 ? "" : "s");
}

// Errors that stop a file whatever its verdict.
bool blocks_file(const Finding& finding) {
  const bool is_blocking =
      finding.code == "driver-too-old" || finding.code == "stale-rpath" || finding.code == "invalid-image";
  return is_blocking && finding.severity == Severity::error && !finding.detail("file").empty();
}

Rows verdict_rows(const tools::ScanRequest& request, const tools::ScanResult& result) {
  struct Package {
    std::vector<const ScannedFile*> files;
    std::set<std::string_view> blocked_by;
  };
  std::map<std::string, Package> packages;
  std::set<std::string> optional;  // each a file and an architecture
  for (const ScannedFile& file : result.files) packages[file.package.value_or(file.path)].files.push_back(&file);
  for (const Finding& finding : result.findings) {
    if (finding.detail("optional") == "true") optional.insert(finding.detail("file") + finding.detail("arch"));
    const std::string owner = finding.detail(finding.detail("package").empty() ? "file" : "package");
    if (blocks_file(finding)) packages[owner].blocked_by.insert(finding.code.name());
  }

  std::multimap<std::pair<bool, size_t>, Words> problems_first;
  for (const auto& [name, package] : packages) {
    Words row = {name, cat(package.files.size())};
    size_t worst_of_row = worst_first.size();
    for (size_t column = 0; column < request.gpus.size(); ++column) {
      std::map<size_t, size_t> by_rank = {{worst_first.size() - 1, 0}};
      for (const ScannedFile* file : package.files) {
        const auto [arch, verdict] = file->verdicts[column];
        const auto word = optional.contains(cat(file->path, "sm_", arch)) ? "optional" : name_of(verdict);
        ++by_rank[std::ranges::find(worst_first, word) - worst_first.begin()];
      }
      const auto [rank, count] = *by_rank.begin();
      const bool is_share = worst_first[rank] != "native" && count < package.files.size();
      row.push_back(cat(worst_first[rank], is_share ? cat(" (", count, " of ", package.files.size(), ')') : ""));
      worst_of_row = std::min(worst_of_row, rank);
    }
    row.push_back(join(package.blocked_by));
    problems_first.emplace(std::pair(package.blocked_by.empty(), worst_of_row), std::move(row));
  }
  Rows rows = {{"package", "files"}};
  for (const auto& [arch, label] : request.gpus) rows[0].push_back(cat("sm_", arch));
  rows[0].emplace_back(problems_first.begin()->first.first ? "" : "blocked by");
  for (auto& [rank, row] : problems_first) rows.push_back(std::move(row));
  return rows;
}

Rows support_rows(const std::vector<ScannedFile>& files) {
  Rows rows = {{"file", "native", "jit"}};
  for (const ScannedFile& file : files) {
    Words& row = rows.emplace_back(1, file.package ? cat(*file.package, ": ", file_name(file.path)) : file.path);
    for (const image::Verdict wanted : {image::Verdict::native, image::Verdict::jit}) {
      std::vector<int> archs;
      for (const auto& [arch, verdict] : file.verdicts) {
        if (verdict == wanted) archs.push_back(arch);
      }
      row.push_back(archs.empty() ? "-" : "sm_" + join(archs, ","));
    }
  }
  std::sort(rows.begin() + 1, rows.end());
  return rows;
}

void show_table(Rows rows) {
  std::vector<size_t> widths(rows[0].size());
  for (Words& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters_in(row[i] = printable(row[i])));
  }
  for (const Words& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += padded(row[i], widths[i] + 2);
    say(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

// The files of a package mostly share a fault and its fix, so one speaks for the others.
void show_findings(const std::vector<Finding>& findings) {
  std::vector<std::pair<const Finding*, Words>> groups;
  std::map<Words, size_t> places;
  for (const Finding& finding : findings) {
    // Damage has a cause for each file.
    const bool is_shared =
        !finding.detail("package").empty() && (finding.code != "invalid-image" || finding.severity == Severity::note);
    const Words likeness = {finding.detail("package"), std::string(finding.code.name()),
                            std::string(name_of(finding.severity)), finding.help, finding.detail("arch")};
    const size_t place = is_shared ? places.emplace(likeness, groups.size()).first->second : groups.size();
    if (place == groups.size()) {
      groups.emplace_back(&finding, Words());
    } else {
      groups[place].second.push_back(printable(file_name(finding.detail("file"))));
    }
  }
  std::stable_partition(groups.begin(), groups.end(),
                        [](const auto& group) { return group.first->severity != Severity::note; });
  for (const auto& [first, others] : groups) {
    say('\n' + shown(*first));
    if (others.empty()) continue;
    say(cat("  also:    ", join(std::span(others).first(std::min(others.size(), max_also))),
            others.size() > max_also ? cat(" and ", others.size() - max_also, " more") : ""));
  }
}

}  // namespace

void show_scan(const tools::ScanRequest& request, const tools::ScanResult& result) {
  if (result.files.empty()) {
    say("No device code was found.");
  } else if (request.gpus.empty()) {
    say("There is no GPU here, so these are the GPUs that each file supports. Name yours with --gpu.\n");
    show_table(support_rows(result.files));
  } else {
    show_table(verdict_rows(request, result));
  }
  show_findings(result.findings);
  if (result.files.empty() || request.gpus.empty()) return;
  say(cat('\n', counted(result.files.size(), "file"), " with device code, judged for ",
          request.driver ? "a driver for CUDA " + request.driver->text() : "any driver", ": ",
          counted(std::ranges::count(result.findings, Severity::error, &Finding::severity), "error"), '.'));
}

}  // namespace gpushim::cli
