// What a library's file asks of the dynamic loader, and what it offers. It trusts nothing in the file, and is empty for
// one without a section table.
#pragma once

#include <vector>

#include "formats/elf/file.h"

namespace gpushim::elf {

class Linkage {
 public:
  explicit Linkage(Bytes bytes) : file_(bytes) {}

  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] std::vector<std::string_view> needed() const { return strings(DT_NEEDED); }
  // The entries of DT_RUNPATH, or else of DT_RPATH, with $ORIGIN as written.
  [[nodiscard]] std::vector<std::string_view> run_path() const;
  // Weak references are left out, as a library loads without them.
  [[nodiscard]] std::vector<std::string_view> imports() const { return symbols(false); }
  [[nodiscard]] std::vector<std::string_view> exports() const { return symbols(true); }
  // Such as GLIBCXX_3.4.30.
  [[nodiscard]] std::vector<std::string_view> defined_versions() const;
  // Each after the name of the file that must define it. Weak ones are left out.
  [[nodiscard]] std::vector<std::pair<std::string_view, std::string_view>> needed_versions() const;
  // The size of its thread-local variables.
  [[nodiscard]] uint64_t tls_bytes() const;
  [[nodiscard]] bool wants_static_tls() const;
  // Empty when it has none.
  [[nodiscard]] Bytes build_id() const;

 private:
  struct Table {
    Bytes rows;
    Bytes names;
  };

  [[nodiscard]] Table table(uint32_t type) const;
  [[nodiscard]] std::vector<uint64_t> numbers(int64_t tag) const;
  [[nodiscard]] std::vector<std::string_view> strings(int64_t tag) const;
  [[nodiscard]] std::vector<std::string_view> symbols(bool defined) const;

  File file_;
};

}  // namespace gpushim::elf
