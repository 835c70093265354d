// gpushim._scan: the offline scanner, and the rules for kernel images.

#include <pybind11/pybind11.h>

#include "base/text.h"
#include "convert.h"
#include "image/verdict.h"

namespace py = pybind11;

namespace gpushim::python {
namespace {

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
}

}  // namespace
}  // namespace gpushim::python

PYBIND11_MODULE(_scan, module) { gpushim::python::bind_rules(module); }
