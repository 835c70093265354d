// Reading the file system through raw descriptors, none of which outlives its call or survives an exec.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace gpushim::sys {

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();
  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

// The same file under a descriptor above 2, so that a host with a closed stdin, stdout or stderr cannot write to it.
Descriptor above_standard_streams(Descriptor file);

// The files that this process has open, as of the first call to has(). Closing any descriptor of a file drops the
// process's POSIX locks on it, so the core does not open these.
class OpenFiles {
 public:
  bool has(dev_t device, ino_t inode);

 private:
  std::optional<std::set<std::pair<dev_t, ino_t>>> files_;
};

// A regular file, mapped read-only. Anything else, such as a FIFO, is refused without blocking.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path, OpenFiles* to_avoid = nullptr) : MappedFile(path, to_avoid, false) {}
  explicit MappedFile(const Descriptor& file) { map(file, false); }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();
  [[nodiscard]] Bytes bytes() const { return bytes_; }
  [[nodiscard]] const Error& error() const { return error_; }

 protected:
  MappedFile(const std::string& path, OpenFiles* to_avoid, bool copies);

 private:
  void map(const Descriptor& file, bool copies);

  size_t mapped_size_ = 0;
  Bytes bytes_;
  Error error_;
};

// The same, but read into memory. Reading a mapped file gives SIGBUS once somebody has truncated it. So in a job only
// loaded libraries are mapped, since truncating one of those would crash the job anyway.
class CopiedFile : public MappedFile {
 public:
  explicit CopiedFile(const std::string& path) : MappedFile(path, nullptr, true) {}
};

// Takes a part of a MappedFile out of this process's resident memory. It can still be read.
void release_pages(Bytes mapped);

// A file in TMPDIR that has no name, and so is gone when it is closed, however the process ends. It is closed on exec.
Descriptor nameless_file();
// Returns 0, or the errno.
int write_all(int fd, Bytes bytes);

// For small files and /proc. Empty when it cannot be read.
std::string read_file(const std::string& path);
// Sorted names, without "." and "..".
std::vector<std::string> list_directory(const std::string& path);
bool exists(const std::string& path);
// These two follow links.
bool is_file(const std::string& path);
bool is_directory(const std::string& path);
// True of a dangling link too.
bool has_entry(const std::string& path);
// With links resolved; `path` itself when that fails.
std::string real_path(const std::string& path);
// Empty when `path` is no link.
std::string link_target(const std::string& path);
// The directory that holds `path`, with links resolved. The file's own link is not followed.
std::string home_of(std::string_view path);

// Absolute and without "..". The file's own link is kept, as that is the name that people know.
std::string tidy(std::string_view path);
// With a leading "~/" replaced.
std::string expand_home(std::string_view path);
// Creates `path` and its parents. Returns 0, or the errno.
int make_directories(const std::string& path);
std::string error_text(int number);

}  // namespace gpushim::sys
