#pragma once

#include "base/bytes.h"

namespace gpushim::sys {

// How a user other than this one or root could have chosen what is at the absolute `path`: by writing the file, or
// any directory on the way to it, links included. Empty if none could.
Error other_writer_of(const std::string& path);

}  // namespace gpushim::sys
