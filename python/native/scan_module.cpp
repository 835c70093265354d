// gpushim._scan: the offline scanner, and the rules for kernel images.

#include <fcntl.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "convert.h"
#include "scan/assess.h"
#include "system/driver_install.h"
#include "system/files.h"
#include "system/packages.h"

namespace py = pybind11;

namespace gpushim::python {
namespace {

std::optional<std::string> optional_text(const py::object& text) {
  return text.is_none() ? std::nullopt : std::optional(bytes_of(text));
}

// From "12.4".
std::optional<image::Version> driver_from(const py::object& text) {
  const std::string version = optional_text(text).value_or("");
  auto parts = split(version, ".");
  if (parts.size() != 2) return std::nullopt;
  return image::Version{take_number(parts[0]).value_or(0), take_number(parts[1]).value_or(0)};
}

Value record_of(const std::optional<Finding>& finding) { return finding ? Value(to_record(*finding)) : Value(); }

class File {
 public:
  File(const py::str& path, bool may_be_ptx)
      : mapped_(bytes_of(path)),
        file_(mapped_.bytes().empty() ? -1 : open(bytes_of(path).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
        contents_(mapped_.bytes(), may_be_ptx, [this](Bytes wanted, void* out) {
          return pread(file_.get(), out, wanted.size(), wanted.data() - mapped_.bytes().data()) == std::ssize(wanted);
        }) {}

  [[nodiscard]] py::object summary() const {
    constexpr std::array kinds = {"foreign", "harmless", "binary", "archive", "image"};
    if (mapped_.error()) return to_python(Fields{{"kind", "unreadable"}, {"cause", mapped_.error()}});
    const char* kind = kinds[static_cast<size_t>(contents_.kind)];
    if (!contents_.what_else.empty()) return to_python(Fields{{"kind", kind}, {"cause", contents_.what_else}});
    const auto entries = contents_.library.all_entries();
    std::vector<image::Entry> kernels;
    for (const image::Group* group : contents_.library.groups()) {
      if (group->has_kernels()) kernels.insert(kernels.end(), group->image.entries.begin(), group->image.entries.end());
    }
    return to_python(Fields{{"kind", kind},
                            {"cause", contents_.library.damage()},
                            {"has_images", !entries.empty()},
                            {"sass", architectures(entries, image::Kind::cubin)},
                            {"ptx", architectures(entries, image::Kind::ptx)},
                            {"specialised", is_specialised(kernels)},
                            {"run_path", contents_.run_path}});
  }

  [[nodiscard]] py::object cuda_needed() const { return to_python(Value(contents_.cuda_needed())); }

  [[nodiscard]] py::object assess(const py::str& shown, const py::object& package, const py::str& gpu, int arch,
                                  const py::object& driver) const {
    const auto result = scan::assess(contents_, {bytes_of(shown), optional_text(package), bytes_of(gpu),
                                                 image::target_in_environment(arch, driver_from(driver))});
    if (!result) return py::none();
    return py::make_tuple(to_python(name_of(result->verdict)), to_python(record_of(result->finding)));
  }

 private:
  sys::MappedFile mapped_;
  sys::Descriptor file_;
  scan::Contents contents_;
};

void bind_rules(py::module_& module) {
  module.def("cuda_of_driver", [](int branch) {
    const auto cuda = image::cuda_of_driver(branch);
    return to_python(cuda ? Value(cuda->text()) : Value());
  });
  module.def("runs_on", [](const std::string& name, int gpu) {
    const auto entry = image::entry_named(name);
    if (!entry) throw py::value_error(cat(printable(name), " is not a name such as sm_90a or compute_80"));
    return is_usable(fit(*entry, {gpu, std::nullopt}));
  });
  module.def("check_driver_age", [](const py::str& driver, int runtime, const py::str& file) {
    return to_python(record_of(sys::check_driver_age(driver_from(driver).value(), runtime, bytes_of(file))));
  });
}

void bind_files(py::module_& module) {
  py::class_<File>(module, "File")
      .def(py::init<const py::str&, bool>())
      .def("summary", &File::summary)
      .def("cuda_needed", &File::cuda_needed)
      .def("assess", &File::assess);
  py::class_<sys::Owners>(module, "Owners").def(py::init()).def("of", [](sys::Owners& owners, const py::str& path) {
    return to_python(owners.of(bytes_of(path)));
  });
}

}  // namespace
}  // namespace gpushim::python

PYBIND11_MODULE(_scan, module) {
  gpushim::python::bind_rules(module);
  gpushim::python::bind_files(module);
}
