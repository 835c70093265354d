#pragma once

#include <string>

namespace gpushim {

// The setting through which the dynamic loader found a library.
struct Route {
  std::string variable;  // LD_PRELOAD or LD_LIBRARY_PATH; empty for any other way
  std::string entry;     // of the variable, as the user wrote it
  std::string text;      // such as "LD_LIBRARY_PATH entry /opt/lib"
};

}  // namespace gpushim
