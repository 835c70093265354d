#pragma once

#include <atomic>

#include "formats/elf/loaded.h"
#include "model/driver_errors.h"

namespace gpushim::driver {

// One of the driver's functions that gpushim calls for itself.
template <class Signature>
class Function {
 public:
  void find(const elf::Loaded& driver, std::string_view name) {
    const Elf64_Sym* symbol = driver.definition(name);
    address_ = symbol != nullptr ? driver.address(*symbol) : 0;
  }
  template <class... Args>
  [[nodiscard]] Result result(Args... args) const {
    auto* function = pointer_to<Signature>(address_);
    return function != nullptr ? function(args...) : not_initialised;
  }
  // Returns whether it is there, and succeeded.
  template <class... Args>
  bool operator()(Args... args) const {
    return result(args...) == success;
  }

 private:
  std::atomic<uintptr_t> address_{0};
};

}  // namespace gpushim::driver
