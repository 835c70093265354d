// gpushim._tools: the code of csrc/commands, for Python. It neither links nor loads the core.

#include <pybind11/pybind11.h>

#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/children/probe.h"
#include "commands/ignore.h"
#include "commands/load/libraries.h"
#include "commands/load/load.h"
#include "commands/locate/groups.h"
#include "commands/scan/fleet.h"
#include "commands/scan/scan.h"
#include "convert.h"
#include "model/driver_errors.h"
#include "model/findings/status.h"
#include "model/nvidia_libraries.h"
#include "packages/library_file.h"

namespace py = pybind11;

namespace gpushim::python {
namespace {

using Given = Value::List;

std::optional<std::string> text_if_given(const Value& value) {
  return value.is_null() ? std::nullopt : std::optional(value.text());
}

// `python` is from _inside.describe(). Ctrl-C ends the work.
commands::Context context_for(const Value& python) {
  commands::Context context(python["package"].text(), python);
  context.heartbeat = [] {
    const py::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
  return context;
}

Options with_option(const std::string& flag, const std::string& value) {
  Options options;
  if (const Error error = set_option(options, *option_flagged(flag), value)) throw UsageError(*error);
  return options;
}

Value scan(const Given& given) {
  commands::Context context = context_for(given.at(0));
  const auto request = commands::make_scan_request(context, given.at(1).texts(), text_if_given(given.at(2)),
                                                   text_if_given(given.at(3)), text_if_given(given.at(4)));
  const commands::ScanResult result = scan_files(context, request);
  Value::List files;
  for (const commands::ScannedFile& file : result.files) files.emplace_back(file.record(request));
  Fields answer = describe_scan(request, result);
  answer.push_back({"findings", to_records(result.findings)});
  answer.push_back({"files", std::move(files)});
  return answer;
}

Value load(const Given& given) {
  commands::Context context = context_for(given.at(0));
  const commands::LoadRequest request{given.at(1).texts(), given.at(2).is_true(),
                                      std::strtod(given.at(3).text().c_str(), nullptr)};
  return to_records(commands::apply_ignore(commands::load(context, request).findings));
}

Value explain_load_error(const Given& given) {
  commands::Context context = context_for(given.at(0));
  const commands::Host host{context.python()->executable, true, sys::loaded_libraries()};
  const auto cause = commands::explain_load_error(context, host, given.at(1).text(), given.at(2).text());
  return cause ? Value(to_record(*cause)) : Value();
}

Value probe(const Given& given) {
  commands::Context context = context_for(given.at(0));
  const commands::Probe machine = probe_machine(context, static_cast<double>(given.at(1).number()));
  std::vector<int> archs;
  for (const driver::Device& device : machine.devices) archs.push_back(device.arch);
  return Value::List{archs, machine.cuda ? Value(machine.cuda->text()) : Value(), may_hide_gpus(machine)};
}

std::string package_directory() {
  const py::gil_scoped_acquire acquired;
  return from_python(py::module_::import("gpushim").attr("_PACKAGE")).text();
}

Value ask_program(const Given& given) {
  commands::Context context = context_for(Fields{{"package", package_directory()}});
  const commands::Outcome child =
      run_child(context, given.at(0).texts(), {static_cast<double>(given.at(1).number()), false, {{"LC_ALL", "C"}}});
  return Value::List{child.status, child.out + child.err};
}

Value parse_gpus(const Given& given) {
  std::vector<int> archs;
  for (const rules::NamedGpu& gpu : commands::read_fleet(given.at(0).text())) {
    if (std::ranges::count(archs, gpu.arch) == 0) archs.push_back(gpu.arch);
  }
  return archs;
}

Value runs_on(const Given& given) {
  const auto entry = image::entry_named(given.at(0).text());
  if (!entry) throw UsageError(given[0].text() + " is not a name such as sm_90a or compute_80");
  const int gpu = static_cast<int>(given.at(1).number());
  const image::Fit own = fit(*entry, {gpu, std::nullopt});
  // Plain PTX also runs on GPUs that are newer than gpushim's table.
  const bool is_forward =
      entry->kind == image::Kind::ptx && entry->variant == image::Variant::plain && entry->arch <= gpu;
  return is_usable(own) || (own == image::Fit::unknown && is_forward);
}

Value stamp(const Given& given) { return to_record(from_record(given.at(0)).value()); }

Value ignores(const Given& given) {
  const auto code = Code::find(given.at(1).text());  // a log may hold codes of a later release
  return code && with_option("ignore", given[0].text()).ignores(*code, given.at(2).text());
}

Value normalise_option(const Given& given) {
  return option_flagged(given.at(0).text())->show(with_option(given[0].text(), given.at(1).text()));
}

// _tools.pyi has their arguments.
constexpr auto functions = std::to_array<std::pair<const char*, Value (*)(const Given&)>>({
    {"scan", scan},
    {"load", load},
    {"explain_load_error", explain_load_error},
    {"probe", probe},
    {"ask_program", ask_program},
    {"parse_gpus", parse_gpus},
    {"runs_on", runs_on},
    {"stamp", stamp},
    {"ignores", ignores},
    {"driver_error_name",
     [](const Given& given) -> Value { return driver::error_name(static_cast<int>(given.at(0).number())); }},
    {"libraries_named_in_errors",
     [](const Given& /*given*/) -> Value { return nvidia_stems_with(NvidiaLibrary::named_in_errors); }},
    {"exit_status",
     [](const Given& given) -> Value { return exit_status(given.at(0).is_true(), given.at(1).is_true()); }},
    {"normalise_option", normalise_option},
    {"render", [](const Given& given) -> Value { return render(given.at(0), given.at(1).is_true()); }},
    {"group_processes", [](const Given& given) -> Value { return commands::group_processes(given.at(0).items()); }},
    {"to_json", [](const Given& given) -> Value { return given.at(0).json(); }},
    {"printable", [](const Given& given) -> Value { return printable(given.at(0).text()); }},
});

py::object call(Value (*function)(const Given&), const py::args& arguments) {
  const Given given = from_python(arguments).items();
  Value answer;
  try {
    const py::gil_scoped_release released;
    answer = function(given);
  } catch (const UsageError& error) {
    throw py::value_error(printable(error.what()));
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), error.code().message()).ptr());
    throw py::error_already_set();
  }
  return to_python(answer);
}

}  // namespace
}  // namespace gpushim::python

PYBIND11_MODULE(_tools, module, py::mod_gil_not_used()) {
  module.attr("SCHEMA") = gpushim::schema;
  for (const auto& [name, function] : gpushim::python::functions) {
    module.def(name, [run = function](const py::args& arguments) { return gpushim::python::call(run, arguments); });
  }
}
