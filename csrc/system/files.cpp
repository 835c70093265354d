#include "system/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <memory>

#include "base/text.h"

namespace gpushim::sys {
namespace {

int open_for_reading(const std::string& path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

MappedFile::MappedFile(const std::string& path) {
  struct stat status {};
  // Before opening, which a device or a FIFO would notice.
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    error_ = "not a regular file";
    return;
  }
  const Descriptor file(open_for_reading(path));
  if (!file || fstat(file.get(), &status) != 0) {
    error_ = error_text(errno);
    return;
  }
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) {
    error_ = error_text(errno);
    return;
  }
  bytes_ = Bytes(static_cast<const char*>(data), status.st_size);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::string read_file(const std::string& path) {
  const Descriptor file(open_for_reading(path));
  std::string text;
  std::array<char, 4096> block{};
  while (file) {
    const ssize_t size = read(file.get(), block.data(), block.size());
    if (size <= 0) break;
    text.append(block.data(), size);
  }
  return text;
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  const auto close_directory = [](DIR* directory) { closedir(directory); };
  const std::unique_ptr<DIR, decltype(close_directory)> directory(opendir(path.c_str()));
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string real_path(const std::string& path) {
  std::vector<char> resolved(PATH_MAX);  // not on the stack, which may be a small one
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

int make_directories(const std::string& path) {
  if (path.empty() || mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return 0;
  if (errno != ENOENT) return errno;
  if (const int error = make_directories(std::string(directory_name(path)))) return error;
  return mkdir(path.c_str(), 0777) == 0 || errno == EEXIST ? 0 : errno;
}

std::string error_text(int number) {
  std::array<char, 128> buffer{};
  return strerror_r(number, buffer.data(), buffer.size());
}

}  // namespace gpushim::sys
