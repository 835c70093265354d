// The part of gpushim._offline that tells of shared libraries.
#pragma once

#include <link.h>

#include <algorithm>

#include "base/text.h"
#include "convert.h"
#include "system/allocators.h"
#include "system/library_file.h"
#include "system/mixed_libraries.h"
#include "system/packages.h"

namespace gpushim::python {

inline std::vector<std::string> paths_in(const pybind11::list& list) {
  std::vector<std::string> paths;
  for (const pybind11::handle path : list) paths.push_back(bytes_of(path));
  return paths;
}

// In the order of loading, without the executable.
inline std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* object, size_t /*size*/, void* list) {
    const std::string_view name = object->dlpi_name;
    if (name.find('/') != std::string_view::npos) static_cast<decltype(paths)*>(list)->emplace_back(name);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

inline void bind_libraries(pybind11::module_& module) {
  using pybind11::list;
  using pybind11::str;
  module.def("loaded_libraries", [] { return to_python(loaded_libraries()); });
  module.def("library_facts", [](const str& path) {
    const sys::LibraryFile file(bytes_of(path));
    const elf::Linkage& linkage = file.linkage();
    return to_python(Fields{{"error", file.error()},
                            {"machine", linkage.file().header().e_machine},
                            {"needed", linkage.needed()},
                            {"run_directories", file.run_directories()},
                            {"versions", linkage.defined_versions()},
                            {"tls_bytes", linkage.tls_bytes()},
                            {"wants_static_tls", linkage.wants_static_tls()}});
  });
  module.def("exports_containing", [](const str& path, const str& fragment) {
    const sys::LibraryFile file(bytes_of(path));
    auto names = file.linkage().exports();
    std::erase_if(names, [part = bytes_of(fragment)](Bytes name) { return name.find(part) == Bytes::npos; });
    return to_python(names);
  });
  module.def("allocator_in", [](const str& path) {
    const sys::LibraryFile file(bytes_of(path));
    const auto names = file.linkage().exports();
    const auto defines = [&](std::string_view name) { return std::ranges::count(names, name) != 0; };
    return to_python(defines("malloc") ? sys::identify_allocator(defines) : "");
  });
  module.def("route_to", [](const str& path, const list& others) {
    const sys::Route route = sys::route_to(bytes_of(path), paths_in(others));
    return to_python(Value::List{route.variable, route.entry, route.text});
  });
  module.def("mixed_libraries", [](const list& files) {
    Value::List records;
    for (const Finding& finding : sys::find_mixed_libraries(paths_in(files))) records.emplace_back(to_record(finding));
    return to_python(records);
  });
  module.def("library_package", [](const str& path) { return to_python(sys::owning_package(bytes_of(path))); });
  module.def("demangle", [](const str& symbol) { return to_python(demangle(bytes_of(symbol))); });
}

}  // namespace gpushim::python
