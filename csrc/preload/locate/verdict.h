#pragma once

#include <map>
#include <string>

namespace gpushim::guards {

// Records why the driver aborts, by its dump, which may be empty. `buses` has the PCI bus of each GPU in use, by its
// index. Returns whether GPUSHIM_STRICT calls for an exit.
bool record_dump(int dump, const std::map<int, int>& buses);

}  // namespace gpushim::guards
