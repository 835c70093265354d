// gpushim._core: a client of the C API. It does not link the core, so that a preloaded one can serve it.

#include <dlfcn.h>
#include <pybind11/pybind11.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpushim.h"

namespace py = pybind11;

namespace {

void* core = nullptr;

#define CORE(function) reinterpret_cast<decltype(&(function))>(dlsym(core, #function))

py::object convert(const gpushim_value& value) {
  const std::span items(value.items, value.count);
  switch (value.type) {
    case GPUSHIM_BOOLEAN:
      return py::bool_(value.integer != 0);
    case GPUSHIM_INTEGER:
      return py::int_(value.integer);
    case GPUSHIM_STRING:
      return py::str(value.string);
    case GPUSHIM_LIST: {
      py::list list;
      for (const gpushim_value& item : items) list.append(convert(item));
      return list;
    }
    case GPUSHIM_RECORD: {
      py::dict record;
      for (const gpushim_value& item : items) record[item.name] = convert(item);
      return record;
    }
    default:
      return py::none();
  }
}

py::object take(const gpushim_value* root) {
  if (root == nullptr) throw std::bad_alloc();
  const std::unique_ptr<const gpushim_value, decltype(&gpushim_free)> owner(root, CORE(gpushim_free));
  return convert(*root);
}

// Loads the core, and returns the answer of gpushim_configure.
py::object attach(const std::string& bundled_core) {
  // dlopen finds a core that is already loaded by its soname, whatever its path or release.
  core = dlopen("libgpushim.so", RTLD_LAZY | RTLD_NOLOAD);
  if (core == nullptr) core = dlopen(bundled_core.c_str(), RTLD_NOW);
  if (core == nullptr) throw py::import_error(dlerror());
  CORE(gpushim_api_version)();
  return take(CORE(gpushim_configure)(nullptr));
}

// Its checks read files and ask NVML, which other threads need not wait for.
py::object report() {
  const gpushim_value* root = nullptr;
  {
    const py::gil_scoped_release released;
    root = CORE(gpushim_report)();
  }
  return take(root);
}

py::object configure(const py::list& names_and_values) {
  std::vector<const char*> settings;
  for (const py::handle item : names_and_values) {
    char* text = nullptr;
    if (PyBytes_AsStringAndSize(item.ptr(), &text, nullptr) != 0) throw py::error_already_set();
    settings.push_back(text);
  }
  settings.push_back(nullptr);
  return take(CORE(gpushim_configure)(settings.data()));
}

}  // namespace

// Without the tag, the import would turn a free-threaded Python's GIL back on.
PYBIND11_MODULE(_core, module, py::mod_gil_not_used()) {
  module.def("attach", attach);
  module.def("findings", [] { return take(CORE(gpushim_findings)()); });
  module.def("report", report);
  module.def("check", [] { return take(CORE(gpushim_check)()); });
  module.def("configure", configure);
}
