// What is at an address, by the symbols and line tables of a dump's cubins.
#pragma once

#include <map>
#include <vector>

#include "formats/dump/lines.h"
#include "formats/dump/tables.h"

namespace gpushim::dump {

struct Symbol {
  std::string_view name;  // empty for none
  uint64_t address = 0;
};

struct CodeAt {
  uint32_t cubin = 0;  // its section; 0 when no cubin has the address
  Symbol kernel;       // none for a device function that was compiled apart from its callers
  Symbol function;
  std::vector<SourceLine> lines;
};

using Addresses = std::map<std::pair<RowId, uint64_t>, CodeAt>;  // by device and address

// Fills in each entry. A cubin that is damaged is passed over, and the first such damage is returned.
Error look_up(Tables& tables, Addresses& addresses);

}  // namespace gpushim::dump
