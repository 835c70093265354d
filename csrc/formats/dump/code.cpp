// In a relocated cubin, a function's symbol has its address on the GPU. A device function that was not inlined either
// lies within its kernel, as `$kernel$function`, or has a section and a plain symbol of its own.

#include "formats/dump/code.h"

#include "base/text.h"
#include "formats/elf/file.h"
#include "formats/image/kernel_name.h"

namespace gpushim::dump {
namespace {

constexpr uint8_t kernel_flag = 0x10;  // in st_other
constexpr size_t max_line_table = 128 << 20;

Bytes section_named(const elf::File& cubin, std::string_view name) {
  const auto* section = cubin.find(name);
  return section != nullptr ? cubin.contents(*section).value_or(Bytes()) : Bytes();
}

void note_symbol(CodeAt& code, const Elf64_Sym& symbol, std::string_view name) {
  if ((symbol.st_other & kernel_flag) != 0) {
    code.kernel = {name, symbol.st_value};
  } else if (symbol.st_value >= code.function.address) {
    if (const size_t end = name.find('$', 1); name.starts_with('$') && end != name.npos) name.remove_prefix(end + 1);
    code.function = {name, symbol.st_value};
  }
}

Error look_in_cubin(Tables& tables, const Section& section, RowId device, Addresses& addresses) {
  const elf::File cubin(section.bytes);
  if (cubin.error()) return cubin.error();
  tables.spend(cubin.sections().size() * sizeof(Elf64_Shdr));
  const auto* table = cubin.find(".symtab");
  if (table == nullptr) return {};
  const auto symbols = cubin.contents(*table);
  if (!symbols) return "its symbols lie past its end";
  const Bytes names = cubin.linked(*table);

  std::map<uint64_t, CodeAt*> found;
  for (size_t at = 0; const auto symbol = read_at<Elf64_Sym>(*symbols, at); at += sizeof(Elf64_Sym)) {
    tables.spend(sizeof(Elf64_Sym));
    // A function that was never loaded has no address.
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_value == 0 || symbol->st_name >= names.size())
      continue;
    std::optional<std::string_view> name;
    for (auto entry = addresses.lower_bound({device, symbol->st_value}); entry != addresses.end(); ++entry) {
      auto& [where, code] = *entry;
      if (where.first != device || where.second - symbol->st_value >= symbol->st_size) break;
      if (!name) name = string_at(names.substr(symbol->st_name, 2 * image::max_symbol_size), 0);
      tables.spend(sizeof(Elf64_Sym));
      if (code.cubin != 0 && code.cubin != section.index) continue;
      code.cubin = section.index;
      note_symbol(code, *symbol, *name);
      found[where.second] = &code;
    }
    if (name) tables.spend(name->size());
  }

  const LineSections sections{section_named(cubin, ".debug_line"), section_named(cubin, ".debug_line_str"),
                              section_named(cubin, ".debug_str")};
  if (found.empty() || sections.lines.size() > max_line_table) return {};
  tables.spend(sections.lines.size());
  std::vector<uint64_t> wanted;
  wanted.reserve(found.size());
  for (const auto& [address, code] : found) wanted.push_back(address);
  auto lines = find_lines(sections, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) found[wanted[i]]->lines = std::move(lines[i]);
  return {};
}

}  // namespace

Error look_up(Tables& tables, Addresses& addresses) {
  Error damage;
  tables.for_each_section(Kind::cubin, [&](const Section& cubin) {
    const Error error = look_in_cubin(tables, cubin, tables.above(cubin, Kind::devices).id(), addresses);
    if (error && !damage) damage = cat("damaged: the cubin in section ", cubin.index, ": ", *error);
  });
  return damage;
}

}  // namespace gpushim::dump
