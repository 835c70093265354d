// gpushim._offline: the rules that commands share with the core, and the work that has no place in a preloaded library.

#include <pybind11/pybind11.h>
#include <unistd.h>

#include "base/text.h"
#include "convert.h"
#include "library_bindings.h"
#include "options/options.h"
#include "system/driver_install.h"
#include "system/environment.h"
#include "system/gpus.h"
#include "system/preload.h"

namespace py = pybind11;

namespace gpushim::python {
namespace {

Code code_named(const std::string& name) {
  const auto code = Code::find(name);
  if (!code) throw py::key_error(name);
  return *code;
}

void raise_if(const Error& error) {
  if (error) throw py::value_error(printable(*error));
}

Options with_option(const std::string& flag, const py::str& value) {
  const OptionSpec* spec = option_flagged(flag);
  if (spec == nullptr) throw py::key_error(flag);
  Options options;
  raise_if(set_option(options, *spec, bytes_of(value)));
  return options;
}

void bind_findings(py::module_& module) {
  module.attr("SCHEMA") = schema;
  module.def("catalogue", [] {
    Fields rows;
    for (const auto& row : catalogue) rows.push_back({std::string(row.code), Value::List{row.title, row.explanation}});
    return to_python(rows);
  });
  module.def("make_finding", [](const std::string& code, const std::string& severity, const py::str& summary,
                                const py::str& help, const py::dict& details) {
    return to_python(to_record({code_named(code), severity_named(severity).value(), bytes_of(summary), bytes_of(help),
                                *from_python(details).as<Fields>()}));
  });
  module.def("render", [](const py::dict& record, bool colour) { return render(from_python(record), colour); });
  module.def("to_json", [](const py::object& value) { return from_python(value).json(); });
  module.def("printable", [](const py::str& text) { return printable(bytes_of(text)); });
}

void bind_options(py::module_& module) {
  module.def("option_table", [] {
    Value::List rows;
    for (const OptionSpec& spec : option_table()) {
      if (!spec.flag.empty()) rows.emplace_back(Value::List{spec.flag, spec.variable, spec.help});
    }
    return to_python(rows);
  });
  module.def("is_enabled", [] {
    std::vector<Finding> problems;
    return read_options(sys::copy_environment().value_or(""), problems).enabled;
  });
  module.def("normalise_option", [](const std::string& flag, const py::str& value) {
    const Options options = with_option(flag, value);
    return to_python(option_flagged(flag)->show(options));
  });
  module.def("ignores", [](const py::str& rules, const std::string& name, const py::str& file) {
    const auto code = Code::find(name);  // a log may hold codes of a later release
    return code && with_option("ignore", rules).ignores(*code, bytes_of(file));
  });
}

void bind_driver(py::module_& module) {
  const auto record_of = [](const std::optional<Finding>& finding) {
    return to_python(finding ? Value(to_record(*finding)) : Value());
  };
  module.def("check_driver_present", [=] { return record_of(sys::check_driver_present()); });
  module.def("check_driver_age", [=](int major, int minor, int runtime_major) {
    return record_of(sys::check_driver_age({major, minor}, runtime_major, ""));
  });
  module.def("module_version", [] { return to_python(sys::read_machine().module_version); });
}

void bind_preload(py::module_& module) {
  module.def("preloadable", [](const py::str& path) {
    std::string bytes = bytes_of(path);
    raise_if(sys::make_preloadable(bytes));
    return to_python(bytes);
  });
  module.def("with_core", [](const py::str& preloads, const py::str& core) {
    return to_python(sys::with_core(bytes_of(preloads), bytes_of(core)));
  });
  module.def("without_core", [](const py::str& preloads, const py::str& core) {
    return to_python(sys::without_core(bytes_of(preloads), bytes_of(core)));
  });
}

}  // namespace
}  // namespace gpushim::python

PYBIND11_MODULE(_offline, module) {
  gpushim::python::bind_findings(module);
  gpushim::python::bind_options(module);
  gpushim::python::bind_driver(module);
  gpushim::python::bind_preload(module);
  gpushim::python::bind_libraries(module);
}
