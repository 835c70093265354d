// A scan's result as people read it.

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "commands/cli/output.h"
#include "commands/scan/scan.h"

namespace gpushim::commands {
namespace {

using scan::Standing;
using Rows = std::vector<Words>;

std::string counted(size_t number, std::string_view noun) {
  return cat(number == 0 ? "no" : cat(number), ' ', noun, number == 1 ? "" : "s");
}

// Errors that stop a file whatever its verdict.
bool blocks_file(const Finding& finding) {
  const bool is_blocking =
      finding.code == "driver-too-old" || finding.code == "stale-rpath" || finding.code == "invalid-image";
  return is_blocking && finding.severity == Severity::error && !finding.detail("file").empty();
}

std::string text_of(const scan::Cell& cell, size_t files) {
  const bool is_share = cell.standing < Standing::native && cell.files != 0 && cell.files < files;
  return cat(name_of(cell.standing), is_share ? cat(" (", cell.files, " of ", files, ')') : "");
}

Rows verdict_rows(const ScanRequest& request, const ScanResult& result) {
  struct Package {
    const scan::Row* row = nullptr;
    std::set<std::string_view> blocked_by;
  };
  std::map<std::string, Package> packages;
  for (const scan::Row& row : result.rows) packages[row.name].row = &row;
  for (const Finding& finding : result.findings) {
    const std::string owner = finding.detail(finding.detail("package").empty() ? "file" : "package");
    if (blocks_file(finding)) packages[owner].blocked_by.insert(finding.code.name());
  }

  const scan::Row without_code{.cells = std::vector<scan::Cell>(request.columns.size())};
  std::multimap<std::pair<bool, Standing>, Words> problems_first;
  for (const auto& [name, package] : packages) {
    const scan::Row& row = package.row != nullptr ? *package.row : without_code;
    Words words = {name, cat(row.files)};
    for (const scan::Cell& cell : row.cells) words.push_back(text_of(cell, row.files));
    if (request.is_fleet) words.push_back(oldest_branch(row) ? cat(*oldest_branch(row)) : "-");
    words.push_back(join(package.blocked_by));
    const Standing worst = std::ranges::min(row.cells, {}, &scan::Cell::standing).standing;
    problems_first.emplace(std::pair(package.blocked_by.empty(), worst), std::move(words));
  }
  Rows rows = {{"package", "files"}};
  for (const Column& column : request.columns) rows[0].push_back(column.heading);
  if (request.is_fleet) rows[0].emplace_back("oldest driver");
  rows[0].emplace_back(problems_first.begin()->first.first ? "" : "blocked by");
  for (auto& [rank, row] : problems_first) rows.push_back(std::move(row));
  return rows;
}

Rows support_rows(const ScanRequest& request, const std::vector<ScannedFile>& files) {
  Rows rows = {{"file", "native", "jit"}};
  for (const ScannedFile& file : files) {
    Words& row = rows.emplace_back(1, file.package ? cat(*file.package, ": ", file_name(file.path)) : file.path);
    for (const image::Verdict wanted : {image::Verdict::native, image::Verdict::jit}) {
      std::vector<int> archs;
      for (size_t column = 0; column < file.verdicts.size(); ++column) {
        if (file.verdicts[column] == wanted) archs.push_back(request.columns[column].target.arch);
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

// These notes call for no action, so each gets only one line.
bool is_aside(const Finding& finding) {
  return finding.severity == Severity::note && (field(finding.details, "optional").is_true() ||
                                                finding.code == "jit-only" || finding.code == "compiled-at-run-time");
}

void show_findings(const std::vector<Finding>& digest) {
  Words asides;
  for (const Finding& finding : digest) {
    const std::string files = finding.detail("also");
    const std::string packages = finding.detail("likewise");
    const std::string also =
        printable(packages.empty() ? files : cat(files, files.empty() ? "" : "; ", "likewise ", packages));
    if (is_aside(finding)) {
      const Finding headline{finding.code, finding.severity, finding.summary, {}};
      asides.push_back(cat(shown(headline), also.empty() ? "" : "; also ", also));
    } else {
      say(cat('\n', shown(finding), also.empty() ? "" : "\n  also:    ", also));
    }
  }
  if (!asides.empty()) say('\n' + join(asides, "\n"));
}

std::string drivers_of(const ScanRequest& request) {
  if (request.is_fleet) return "each GPU's driver";
  if (!request.driver) return "a driver that is new enough";
  return request.driver->cuda ? "a driver for CUDA " + request.driver->cuda->text() : request.driver->name();
}

std::string tally_of(const ScanRequest& request, const ScanResult& result) {
  const size_t warnings = std::ranges::count(result.digest, Severity::warning, &Finding::severity);
  return cat(counted(result.files.size(), "file"), " with device code, judged for ", drivers_of(request), ": ",
             counted(std::ranges::count(result.digest, Severity::error, &Finding::severity), "error"),
             warnings == 0 ? "" : " and " + counted(warnings, "warning"), '.');
}

}  // namespace

void show_scan(const ScanRequest& request, const ScanResult& result) {
  const bool has_table = !result.files.empty() || (!request.lists_support && !result.rows.empty());
  if (!has_table) {
    say(result.judged_all ? "No device code was found." : "No device code was found in what could be read.");
  } else if (request.lists_support) {
    say(cat(request.misses_own_gpus ? "CUDA did not start" : "There is no GPU here",
            ", so these are the GPUs that each file supports. Name yours with --gpu.\n"));
    show_table(support_rows(request, result.files));
  } else {
    show_table(verdict_rows(request, result));
  }
  show_findings(result.digest);
  if (!has_table) return;
  say();
  if (!request.lists_support) say(tally_of(request, result));
  if (!result.judged_all) say("Not everything could be judged, for the reasons above.");
  if (const auto& needed = result.needed_driver) {
    say(cat("This code needs ", image::driver_named(needed->cuda), " or later, because of ",
            printable(file_name(needed->file)), ". Give --driver to judge it for yours."));
  }
}

}  // namespace gpushim::commands
