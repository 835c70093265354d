// Finds installed copies of a library: in Python's packages, and in the other usual places.
#pragma once

#include "model/disk.h"

namespace gpushim::sys {

class LibrarySearch {
 public:
  // A Python's directories of packages and its prefixes. Both are empty without Python.
  LibrarySearch(Paths sites, Paths prefixes) : sites_(std::move(sites)), prefixes_(std::move(prefixes)) {}

  // The directory of Python packages that holds `file`, even if it is another environment's. Empty if there is none.
  [[nodiscard]] std::string site_of(std::string_view file) const;
  // That of `near` and then the environment's own.
  [[nodiscard]] Paths sites_for(std::string_view near) const;
  // The files in those sites that are named as libraries are, the shallowest first. Only the first call searches, and
  // the caller may add files that it knows of.
  Paths& packaged_libraries(std::string_view near = "");
  [[nodiscard]] bool timed_out() const { return timed_out_; }
  // Libraries for this processor whose names start with one of `prefixes`, those of Python packages first.
  Paths find_copies(const Paths& prefixes, const std::string& near);

 private:
  [[nodiscard]] Paths usual_directories(const std::string& near) const;

  Paths sites_;
  Paths prefixes_;
  std::optional<Paths> packaged_;
  bool timed_out_ = false;
};

// The entries of a variable such as LD_LIBRARY_PATH.
Paths directories_in(const char* variable);

}  // namespace gpushim::sys
