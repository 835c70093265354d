#include "commands/scan/fleet.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <set>

#include "base/files.h"
#include "base/pattern.h"
#include "base/usage_error.h"

namespace gpushim::commands {
namespace {

using Fleet = std::vector<rules::NamedGpu>;
using Cells = std::vector<std::string>;

template <class Parse>
bool is_read_by(Parse parse, std::string_view text) {
  try {
    parse(text);
    return true;
  } catch (const UsageError&) {
    return false;
  }
}

// A spreadsheet may have saved the row with tabs or semicolons.
Cells cells_of(std::string_view row) {
  const char separator = contains(row, "\t") ? '\t' : contains(row, ";") ? ';' : ',';
  Cells cells(1);
  bool is_quoted = false;
  for (const char c : row) {
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (c == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  return cells;
}

// The positions of the columns that are read.
struct Header {
  size_t size = 0;
  std::optional<size_t> name, driver, capability;
};

std::optional<Header> header_in(const Cells& cells) {
  Header header{cells.size(), {}, {}, {}};
  for (size_t index = 0; index < cells.size(); ++index) {
    const std::string title = replace_all(lower(cells[index]), " ", "_");
    if (title == "name" || title == "gpu_name") header.name = index;
    if (title == "driver_version") header.driver = index;
    if (title == "compute_cap") header.capability = index;
  }
  return header.name || header.capability ? std::optional(header) : std::nullopt;
}

enum class CellKind : uint8_t {
  own_name,  // with its brand, as the driver prints it
  name,
  number,   // that could be a GPU, as 35 and 4090 could
  driver,   // in full
  reading,  // of another kind that nvidia-smi prints
  other,
  empty
};

CellKind kind_of_cell(const std::string& cell) {
  static const Pattern brand("^(gpu [0-9]+: )?(nvidia|tesla|quadro|geforce|grid) [^@]*$");
  // A power limit without its unit, such as 700.00, is no driver.
  static const Pattern driver("^[3-9][0-9]{2}[.]([0-9]{2,3}[.][0-9]+|[0-9]{3}|[1-9][0-9]|0[1-9])$");
  static const Pattern reading(
      "^([0-9.]+ ?(mib|w|mhz|%)?|[[].*]|n/a|gpu-[0-9a-f-]+|0x[0-9a-f]+|[0-9a-f]+([:.][0-9a-f]+){3,}|[0-9]{4}/.*|"
      "p[0-9]|p1[0-5]|(en|dis)abled|default|exclusive_process|(not )?active)$");
  const std::string text = lower(cell);
  if (text.empty()) return CellKind::empty;
  if (driver.find(text)) return CellKind::driver;
  if (brand.find(text)) return CellKind::own_name;
  const bool is_gpu = is_read_by(rules::parse_fleet, text);
  if (is_gpu && text.find_first_not_of("0123456789.") == text.npos) return CellKind::number;
  // "H100, 550" must not lose its driver.
  if (reading.find(text)) return is_read_by(rules::parse_driver, text) ? CellKind::other : CellKind::reading;
  return is_gpu ? CellKind::name : CellKind::other;
}

class FleetReader {
 public:
  // Reads a text line by line. `file` is where it came from, or empty.
  void read(std::string_view text, const std::string& file) {
    take_prefix(text, "\ufeff");
    for (const std::string_view line : split(text, "\r\n")) {
      if (starts_with_any(line, {"# ", "```", "sep="}) || line.find_first_not_of(",;\t\" ") == line.npos) continue;
      try {
        read_line(line);
      } catch (const UsageError& error) {
        throw file.empty() ? error : UsageError(cat(file, ", at ", in_quotes(line), ": ", error.what()));
      }
    }
  }

  Fleet fleet;

 private:
  void read_line(std::string_view line) {
    static const Pattern prefixed("^([[:alnum:]][[:alnum:]._-]*):[ \t]+(.*)$");
    const auto parts = prefixed.find(line);
    const Cells cells = cells_of(parts ? (*parts)[2] : line);
    if (const auto header = header_in(cells)) {
      header_ = *header;
    } else if (cells.size() == header_.size) {
      add_row(cells, header_);
    } else if (const auto columns = columns_by_value(cells, parts ? (*parts)[1] : "")) {
      add_row(cells, *columns);
    } else {
      add(std::string(line), {});
    }
  }

  // Guesses the columns of a row without a header. Returns nothing for a plain list of GPUs: a line with several names,
  // or without a sign of a table such as a host prefix, a driver version or a reading.
  std::optional<Header> columns_by_value(const Cells& cells, std::string_view prefix) {
    std::map<CellKind, std::vector<size_t>> places;
    for (size_t index = 0; index < cells.size(); ++index) {
      const auto [known, is_new] = kinds_.try_emplace(cells[index]);
      if (is_new) known->second = kind_of_cell(cells[index]);
      places[known->second].push_back(index);
    }
    const auto has = [&](CellKind kind) { return !places[kind].empty(); };
    const bool is_own = has(CellKind::own_name);
    const auto& names = places[is_own ? CellKind::own_name : CellKind::name];
    if (names.size() != 1 || (is_own && has(CellKind::name))) return std::nullopt;
    const auto& drivers = places[CellKind::driver];
    if (is_own) {
      is_table_ = is_table_ || !prefix.empty() || !drivers.empty() || has(CellKind::reading);
      const auto is_whole = [&](size_t index) { return cells[index].size() <= 3 && !contains(cells[index], "."); };
      if (!is_table_ && std::ranges::any_of(places[CellKind::number], is_whole)) throw needs_header(cells);
      if (!is_table_) return std::nullopt;
    } else {
      // "A100: H100" is a list, but "80: H100, 550.54.15" is the row of rank 80.
      const bool has_host =
          !prefix.empty() && (is_table_ || !drivers.empty() || !is_read_by(rules::parse_fleet, prefix));
      const bool has_stray = has(CellKind::number) || has(CellKind::other) || (!prefix.empty() && !has_host);
      if (has_stray || (!has_host && drivers.empty())) return std::nullopt;
      is_table_ = is_table_ || has_host;
    }
    return Header{cells.size(), names[0], driver_among(cells, drivers), {}};
  }

  // A power draw such as 412.33 looks like a short version.
  static std::optional<size_t> driver_among(const Cells& cells, std::vector<size_t> places) {
    if (places.empty()) return std::nullopt;
    if (places.size() > 1)
      std::erase_if(places, [&](size_t index) { return std::ranges::count(cells[index], '.') < 2; });
    if (places.size() != 1) throw needs_header(cells);
    return places[0];
  }

  static UsageError needs_header(const Cells& cells) {
    return UsageError(cat("it is not clear what the numbers in ", in_quotes(join(cells)),
                          " are; keep the header of nvidia-smi's CSV, or write GPUs as sm_90 and drivers as H100@550"));
  }

  void add_row(const Cells& cells, const Header& columns) {
    // nvidia-smi puts what it does not know in brackets, as in [N/A].
    const auto value = [&](std::optional<size_t> index) {
      return index && !cells[*index].starts_with('[') ? cells[*index] : std::string();
    };
    // Prefer the compute capability, which also works for a GPU whose name this release does not know.
    const std::string capability = replace_all(value(columns.capability), ",", ".");
    const std::string driver = value(columns.driver);
    const std::string name = columns.name ? cells[*columns.name] : join(cells);
    add(capability.empty() ? name : capability, driver);
  }

  // A cluster has thousands of rows, and few that differ.
  void add(const std::string& gpus, const std::string& driver) {
    if (!added_.emplace(gpus, driver).second) return;
    for (rules::NamedGpu& gpu : rules::parse_fleet(gpus)) {
      if (!driver.empty()) gpu.driver = rules::parse_driver(driver);
      fleet.push_back(gpu);
    }
  }

  Header header_;
  bool is_table_ = false;  // an earlier row had a sign of a table without a header
  std::map<std::string, CellKind> kinds_;
  std::set<std::pair<std::string, std::string>> added_;
};

// It may be a pipe.
std::string text_of_file(const std::string& path) {
  const auto close_file = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close_file)> file(std::fopen(path.c_str(), "re"));
  std::string text;
  for (int c = 0; file && (c = std::getc(file.get())) != EOF; text += static_cast<char>(c)) {
    if (c == '\0') throw UsageError(path + " is not a list of GPUs in UTF-8 text");
  }
  if (!file || std::ferror(file.get()) != 0) throw UsageError(cat(path, ": ", sys::error_text(errno)));
  return text;
}

}  // namespace

Fleet read_fleet(std::string_view text) {
  FleetReader reader;
  for (const std::string_view line : split(text, "\n")) {
    const std::string path = line == "-" ? "/dev/stdin" : std::string(line.substr(line.starts_with('@') ? 1 : 0));
    // A file that happens to be called H100 must not change what that means.
    if (!sys::exists(path) || is_read_by(rules::parse_fleet, line)) {
      reader.read(line, {});
      continue;
    }
    FleetReader of_file;
    of_file.read(text_of_file(path), path);
    if (of_file.fleet.empty()) throw UsageError(path + " names no GPU");
    reader.fleet.insert(reader.fleet.end(), of_file.fleet.begin(), of_file.fleet.end());
  }
  // With no GPU named, parse_fleet() throws the message that says what is accepted.
  return reader.fleet.empty() ? rules::parse_fleet(text) : reader.fleet;
}

}  // namespace gpushim::commands
