// Between Python's objects and the tree that findings are made of.
#pragma once

#include <pybind11/pybind11.h>

#include "base/value.h"

namespace gpushim::python {

// Strings cross as file names do, so that any bytes survive.
pybind11::object to_python(const Value& value);
Value from_python(pybind11::handle object);
std::string bytes_of(pybind11::handle text);

}  // namespace gpushim::python
