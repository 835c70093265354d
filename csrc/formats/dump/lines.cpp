// .debug_line is a run of units. Each has a header that lists files, and a program whose output is rows of address,
// file and line, in sequences of ascending addresses. A row holds from its address up to the next row's. See
// section 6.2 of the DWARF standard.
//
// NVIDIA adds one extended opcode for inlining. Its first operand is the number, from 1 within the sequence, of the row
// that has the call; 0 is for code that is not inlined. It holds for the rows that follow.

#include "formats/dump/lines.h"

#include <algorithm>
#include <climits>
#include <map>

#include "base/text.h"

namespace gpushim::dump {
namespace {

constexpr size_t max_listed_files = 1 << 16;
constexpr size_t max_sequence_rows = 1 << 20;
constexpr size_t max_inlining = 16;

enum Opcode : uint8_t {
  extended = 0,
  copy_row = 1,
  advance_pc = 2,
  advance_line = 3,
  set_file = 4,
  const_add_pc = 8,
  fixed_advance_pc = 9,
};
enum ExtendedOpcode : uint8_t { end_sequence = 1, set_address = 2, nvidia_inlined_call = 0x90 };

// Once a read has failed, it is at its end, and every read gives 0 or nothing.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : rest_(bytes) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] Bytes rest() const { return rest_; }
  void fail() {
    failed_ = true;
    rest_ = {};
  }

  Bytes take(uint64_t size) {
    if (size > rest_.size()) fail();
    const Bytes taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  uint64_t number(size_t size) {
    uint64_t value = 0;
    const Bytes bytes = take(size);
    for (size_t i = 0; i < std::min<size_t>(bytes.size(), 8); ++i) value |= uint64_t{uint8_t(bytes[i])} << 8 * i;
    return value;
  }
  uint8_t byte() { return static_cast<uint8_t>(number(1)); }
  uint64_t leb128(bool is_signed = false) {
    uint64_t value = 0;
    for (int shift = 0; shift < 70; shift += 7) {
      const uint8_t part = byte();
      value |= uint64_t{part & 0x7fU} << shift;
      if ((part & 0x80) != 0) continue;
      return is_signed && (part & 0x40) != 0 && shift < 57 ? value | ~uint64_t{0} << (shift + 7) : value;
    }
    fail();
    return 0;
  }
  std::string_view text() {
    const std::string_view found = take(rest_.find('\0'));
    take(1);
    return found;
  }

 private:
  Bytes rest_;
  bool failed_ = false;
};

struct ListedFile {
  std::string_view name;
  uint64_t directory = 0;
};

struct Unit {
  size_t offset_size = 4;
  uint8_t instruction_size = 1;
  int8_t line_base = 0;
  uint8_t line_range = 0;
  uint8_t opcode_base = 0;
  Bytes operand_counts;
  std::vector<ListedFile> directories, files;
  Bytes program;
};

std::string_view path_at(Bytes strings, uint64_t offset) {
  return offset < strings.size() ? string_at(strings.substr(offset, PATH_MAX), 0) : Bytes();
}

// Before version 5, both lists count from 1.
std::vector<ListedFile> read_old_list(Cursor& header, bool of_files) {
  std::vector<ListedFile> list(1);
  for (std::string_view name; !(name = header.text()).empty();) {
    if (list.size() == max_listed_files) header.fail();
    list.push_back({name.substr(0, PATH_MAX), of_files ? header.leb128() : 0});
    for (int unused = 0; of_files && unused < 2; ++unused) header.leb128();  // the time and the size
  }
  return list;
}

// The name if `form` is of a string, and else the number, in a ListedFile's two fields.
ListedFile read_form(Cursor& header, uint64_t form, size_t offset_size, const LineSections& sections) {
  switch (form) {
    case 0x08:  // DW_FORM_string
      return {header.text().substr(0, PATH_MAX)};
    case 0x0e:  // strp
      return {path_at(sections.strings, header.number(offset_size))};
    case 0x1f:  // line_strp
      return {path_at(sections.line_strings, header.number(offset_size))};
    case 0x0f:  // udata
      return {{}, header.leb128()};
    case 0x0b:  // data1
      return {{}, header.number(1)};
    case 0x05:  // data2
      return {{}, header.number(2)};
    case 0x06:  // data4
      return {{}, header.number(4)};
    case 0x07:  // data8
      return {{}, header.number(8)};
    case 0x1e:  // data16
      return {{}, header.number(16)};
    case 0x09:  // block
      header.take(header.leb128());
      return {};
    default:
      header.fail();
      return {};
  }
}

std::vector<ListedFile> read_described_list(Cursor& header, size_t offset_size, const LineSections& sections) {
  constexpr uint64_t path_column = 1;
  constexpr uint64_t directory_column = 2;
  std::vector<std::pair<uint64_t, uint64_t>> columns(header.byte());
  for (auto& [content, form] : columns) {
    content = header.leb128();
    form = header.leb128();
  }
  const uint64_t count = header.leb128();
  if (count > max_listed_files || count > header.rest().size() || (count != 0 && columns.empty())) header.fail();
  std::vector<ListedFile> list;
  while (list.size() < count && !header.failed()) {
    ListedFile& file = list.emplace_back();
    for (const auto& [content, form] : columns) {
      const ListedFile value = read_form(header, form, offset_size, sections);
      if (content == path_column) file.name = value.name;
      if (content == directory_column) file.directory = value.directory;
    }
  }
  return list;
}

// Takes the next unit from `table`, even if it cannot be understood.
std::optional<Unit> read_unit(Cursor& table, const LineSections& sections) {
  Unit unit;
  uint64_t length = table.number(4);
  if (length == UINT32_MAX) length = table.number(unit.offset_size = 8);
  Cursor body(table.take(length));
  const uint64_t version = body.number(2);
  if (version < 2 || version > 5) return std::nullopt;
  if (version == 5) body.take(2);  // the sizes of an address and of a segment
  Cursor header(body.take(body.number(unit.offset_size)));
  unit.program = body.rest();
  unit.instruction_size = header.byte();
  header.take(version >= 4 ? 2 : 1);  // operations in an instruction, and default_is_stmt
  unit.line_base = static_cast<int8_t>(header.byte());
  unit.line_range = header.byte();
  unit.opcode_base = header.byte();
  if (unit.line_range == 0 || unit.opcode_base == 0) return std::nullopt;
  unit.operand_counts = header.take(unit.opcode_base - 1);
  unit.directories =
      version == 5 ? read_described_list(header, unit.offset_size, sections) : read_old_list(header, false);
  unit.files = version == 5 ? read_described_list(header, unit.offset_size, sections) : read_old_list(header, true);
  return header.failed() ? std::nullopt : std::optional(std::move(unit));
}

class LineFinder {
 public:
  explicit LineFinder(std::span<const uint64_t> addresses) : found_(addresses.size()) {
    for (size_t i = 0; i < addresses.size(); ++i) wanted_.emplace_hint(wanted_.end(), addresses[i], i);
  }

  [[nodiscard]] bool is_done() const { return wanted_.empty(); }
  std::vector<std::vector<SourceLine>> result() && { return std::move(found_); }

  void run(const Unit& unit) {
    start_sequence();
    for (Cursor program(unit.program); !program.at_end() && !is_done() && rows_.size() < max_sequence_rows;) {
      step(unit, program);
    }
  }

 private:
  struct LineRow {
    uint64_t address = 0;
    uint32_t file = 1;
    uint32_t line = 1;
    uint64_t call_row = 0;
  };

  void start_sequence() {
    rows_.clear();
    next_ = {};
  }

  void step(const Unit& unit, Cursor& program) {
    const uint8_t opcode = program.byte();
    const auto advance = [&](uint64_t instructions) { next_.address += instructions * unit.instruction_size; };
    if (opcode >= unit.opcode_base) {
      advance((opcode - unit.opcode_base) / unit.line_range);
      next_.line += unit.line_base + (opcode - unit.opcode_base) % unit.line_range;
      return add_row(unit);
    }
    switch (opcode) {
      case extended:
        return step_extended(unit, Cursor(program.take(program.leb128())));
      case copy_row:
        return add_row(unit);
      case advance_pc:
        return advance(program.leb128());
      case const_add_pc:
        return advance((255 - unit.opcode_base) / unit.line_range);
      case fixed_advance_pc:
        next_.address += program.number(2);
        return;
      case advance_line:
        next_.line += static_cast<uint32_t>(program.leb128(true));
        return;
      case set_file:
        next_.file = static_cast<uint32_t>(program.leb128());
        return;
      default:
        for (uint8_t left = unit.operand_counts[opcode - 1]; left > 0 && !program.at_end(); --left) program.leb128();
    }
  }

  void step_extended(const Unit& unit, Cursor operation) {
    const uint8_t opcode = operation.byte();
    if (opcode == set_address) next_.address = operation.number(operation.rest().size());
    if (opcode == nvidia_inlined_call) next_.call_row = operation.leb128();
    if (opcode == end_sequence) {
      add_row(unit);
      start_sequence();
    }
  }

  // A new row ends the range of the one before it.
  void add_row(const Unit& unit) {
    if (!rows_.empty()) {
      auto address = wanted_.lower_bound(rows_.back().address);
      for (; address != wanted_.end() && address->first < next_.address; address = wanted_.erase(address)) {
        found_[address->second] = lines_of_last_row(unit);
      }
    }
    rows_.push_back(next_);
  }

  [[nodiscard]] std::vector<SourceLine> lines_of_last_row(const Unit& unit) const {
    std::vector<SourceLine> lines;
    // A call's row comes before the code that was inlined there, so the walk ends.
    for (uint64_t number = rows_.size(), steps = 0; number != 0 && steps < max_inlining * max_inlining; ++steps) {
      const LineRow& row = rows_[number - 1];
      number = row.call_row < number ? row.call_row : 0;
      // Line 0 is for code that the compiler made up.
      if (row.file >= unit.files.size() || row.line == 0 || row.line > INT_MAX) continue;
      const auto& [name, directory] = unit.files[row.file];
      if (name.empty()) continue;
      // The outermost call, which is in the kernel, is worth more than one in the middle.
      if (lines.size() == max_inlining) lines.pop_back();
      lines.push_back({directory < unit.directories.size() ? unit.directories[directory].name : "", name,
                       static_cast<int>(row.line)});
    }
    return lines;
  }

  std::map<uint64_t, size_t> wanted_;  // the addresses not yet found, and their places in found_
  std::vector<std::vector<SourceLine>> found_;
  std::vector<LineRow> rows_;
  LineRow next_;
};

}  // namespace

std::string SourceLine::path() const {
  if (directory.empty() || file.starts_with('/')) return std::string(file);
  return cat(directory, directory.ends_with('/') ? "" : "/", file);
}

std::vector<std::vector<SourceLine>> find_lines(const LineSections& sections, std::span<const uint64_t> addresses) {
  LineFinder finder(addresses);
  for (Cursor table(sections.lines); !table.at_end() && !finder.is_done();) {
    if (const auto unit = read_unit(table, sections)) finder.run(*unit);
  }
  return std::move(finder).result();
}

}  // namespace gpushim::dump
