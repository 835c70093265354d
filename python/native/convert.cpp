#include "convert.h"

namespace py = pybind11;

namespace gpushim::python {
namespace {

py::object owned(PyObject* object) {
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

}  // namespace

std::string bytes_of(py::handle text) {
  return owned(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")).cast<std::string>();
}

py::object to_python(const Value& value) {
  if (const auto* flag = value.as<bool>()) return py::bool_(*flag);
  if (const auto* number = value.as<int64_t>()) return py::int_(*number);
  if (const auto* text = value.as<std::string>()) {
    return owned(PyUnicode_DecodeUTF8(text->data(), std::ssize(*text), "surrogateescape"));
  }
  if (const auto* items = value.as<Value::List>()) {
    py::list list;
    for (const Value& item : *items) list.append(to_python(item));
    return list;
  }
  if (const auto* fields = value.as<Fields>()) {
    py::dict record;
    for (const auto& [name, item] : *fields) record[to_python(name)] = to_python(item);
    return record;
  }
  return py::none();
}

Value from_python(py::handle object) {
  if (object.is_none()) return {};
  if (py::isinstance<py::bool_>(object)) return object.cast<bool>();
  if (py::isinstance<py::int_>(object)) return object.cast<int64_t>();
  if (py::isinstance<py::list>(object) || py::isinstance<py::tuple>(object)) {
    Value::List list;
    for (const py::handle item : object) list.push_back(from_python(item));
    return list;
  }
  if (py::isinstance<py::dict>(object)) {
    Fields fields;
    for (const auto [name, item] : object.cast<py::dict>()) fields.push_back({bytes_of(name), from_python(item)});
    return fields;
  }
  return bytes_of(py::str(object));
}

}  // namespace gpushim::python
