// Answers the rules' questions from the file system and this process's environment. It runs no library's code.
#pragma once

#include "model/disk.h"
#include "packages/library_file.h"
#include "packages/owners.h"
#include "packages/search.h"

namespace gpushim::sys {

// It keeps what it has read, so make one for each piece of work, and for each thread.
class RealDisk final : public Disk {
 public:
  // Of the Python environment in which to look for copies and deleted files, if there is one.
  explicit RealDisk(Paths sites = {}, Paths prefixes = {}) : search(std::move(sites), std::move(prefixes)) {}

  bool exists(const std::string& path) const override { return sys::exists(path); }
  Paths names_in(const std::string& directory) const override { return list_directory(directory); }
  std::string real_path(const std::string& path) const override { return sys::real_path(path); }

  const LibraryFacts& library(const std::string& path) const override { return opened(path).facts; }
  Names imports(const std::string& path) const override { return opened(path).file.linkage().imports(); }
  Names exports(const std::string& path) const override { return opened(path).file.linkage().exports(); }
  std::optional<uint32_t> constant_returned_by(const std::string& path, std::string_view function) const override {
    return opened(path).file.constant_returned_by(function);
  }
  bool holds_string(const std::string& path, std::string_view text) const override;
  Route route_to(const std::string& path, std::span<const std::string> others) const override {
    return sys::route_to(path, others);
  }
  Paths find_copies(const Paths& prefixes, const std::string& near) const override {
    return search.find_copies(prefixes, near);
  }

  std::optional<std::string> package_of(const std::string& path) const override { return owners_.of(path); }
  std::string site_of(const std::string& path) const override { return search.site_of(path); }
  std::vector<Wheel> wheels_listing(const std::string& path) const override;
  std::optional<SharedFile> as_shared_file(const std::string& path) const override;
  std::optional<DeletedFile> find_deleted(std::string_view name, const std::string& near) const override;

  mutable LibrarySearch search;

 private:
  struct Opened {
    explicit Opened(const std::string& path);
    LibraryFile file;
    LibraryFacts facts;
  };

  const Opened& opened(const std::string& path) const { return opened_.try_emplace(path, path).first->second; }

  mutable std::map<std::string, Opened> opened_;
  mutable Owners owners_;
};

}  // namespace gpushim::sys
