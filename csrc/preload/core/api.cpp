#include <cstring>
#include <list>
#include <memory>

#include "base/shield.h"
#include "base/text.h"
#include "preload/core/configure.h"
#include "preload/core/report.h"
#include "preload/core/start.h"
#include "preload/driver/attach.h"
#include "preload/journal/journal.h"

#pragma GCC visibility push(default)
#include "gpushim.h"
#include "model/options/current.h"
#pragma GCC visibility pop

namespace gpushim::core {
namespace {

// A root node, and all the memory below it.
class Tree : public gpushim_value {
 public:
  explicit Tree(const Value& value) : gpushim_value{} { fill(*this, value); }

 private:
  const char* keep(std::string_view text) { return strings_.emplace_back(valid_utf8(text)).c_str(); }

  gpushim_value* add_items(gpushim_value& node, gpushim_type kind, size_t size) {
    gpushim_value* array = arrays_.emplace_back(size).data();
    node.type = kind;
    node.count = size;
    node.items = array;
    return array;
  }

  void fill(gpushim_value& node, const Value& value) {
    if (const auto* flag = value.as<bool>()) {
      node.type = GPUSHIM_BOOLEAN;
      node.integer = *flag ? 1 : 0;
    } else if (const auto* number = value.as<int64_t>()) {
      node.type = GPUSHIM_INTEGER;
      node.integer = *number;
    } else if (const auto* text = value.as<std::string>()) {
      node.type = GPUSHIM_STRING;
      node.string = keep(*text);
    } else if (const auto* list = value.as<Value::List>()) {
      gpushim_value* next = add_items(node, GPUSHIM_LIST, list->size());
      for (const Value& item : *list) fill(*next++, item);
    } else if (const auto* fields = value.as<Fields>()) {
      gpushim_value* next = add_items(node, GPUSHIM_RECORD, fields->size());
      for (const Field& item : *fields) {
        next->name = keep(item.name);
        fill(*next++, item.value);
      }
    }
  }

  std::list<std::string> strings_;
  std::list<std::vector<gpushim_value>> arrays_;
};

void enter() {
  start_if_waiting();
  if (!options().enabled) return;
  contained([] { journal::deliver_held(); });
  contained([] { driver::check_late_attach(); });
}

template <class Make>
const gpushim_value* answer(Make make) {
  const gpushim_value* root = nullptr;
  shielded([&] {
    enter();
    root = new Tree(make());
  });
  return root;
}

}  // namespace
}  // namespace gpushim::core

using namespace gpushim;
using namespace gpushim::core;

#define GPUSHIM_FORWARD(function, ...) \
  if (const uintptr_t first = serving_function(#function)) return pointer_to<decltype(function)>(first)(__VA_ARGS__)

int gpushim_api_version() {
  GPUSHIM_FORWARD(gpushim_api_version);
  shielded([] { enter(); });
  return GPUSHIM_API_VERSION;
}

const gpushim_value* gpushim_findings() {
  GPUSHIM_FORWARD(gpushim_findings);
  return answer([] { return all_with_text(journal::findings()); });
}

const gpushim_value* gpushim_report() {
  GPUSHIM_FORWARD(gpushim_report);
  return answer(report);
}

const gpushim_value* gpushim_check() {
  GPUSHIM_FORWARD(gpushim_check);
  return answer([] { return all_with_text(journal::take_errors()); });
}

const gpushim_value* gpushim_configure(const char* const* settings) {
  GPUSHIM_FORWARD(gpushim_configure, settings);
  return answer([&] { return configure(settings); });
}

const gpushim_value* gpushim_get(const gpushim_value* record, const char* name) {
  if (record == nullptr || name == nullptr || record->type != GPUSHIM_RECORD) return nullptr;
  for (const gpushim_value& item : std::span(record->items, record->count)) {
    if (std::strcmp(item.name, name) == 0) return &item;
  }
  return nullptr;
}

void gpushim_free(const gpushim_value* root) {
  GPUSHIM_FORWARD(gpushim_free, root);
  shielded([&] { delete static_cast<const Tree*>(root); });
}
