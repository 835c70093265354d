#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <clocale>
#include <memory>

#include "base/environment.h"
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

Descriptor above_standard_streams(Descriptor file) {
  if (!file || file.get() > STDERR_FILENO) return file;
  return Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

bool OpenFiles::has(dev_t device, ino_t inode) {
  if (!files_) {
    std::set<std::pair<dev_t, ino_t>> files;
    for (const std::string& name : list_directory("/proc/self/fd")) {
      if (struct stat status{}; stat(("/proc/self/fd/" + name).c_str(), &status) == 0) {
        files.emplace(status.st_dev, status.st_ino);
      }
    }
    files_ = std::move(files);
  }
  return files_->contains({device, inode});
}

MappedFile::MappedFile(const std::string& path, OpenFiles* to_avoid, bool copies) {
  struct stat status {};
  // Checked before opening, since opening a device or a FIFO has side effects.
  if (stat(path.c_str(), &status) != 0) {
    error_ = error_text(errno);
  } else if (!S_ISREG(status.st_mode)) {
    error_ = "not a regular file";
  } else if (to_avoid != nullptr && to_avoid->has(status.st_dev, status.st_ino)) {
    error_ = "the program has it open";
  }
  if (!error_) map(Descriptor(open_for_reading(path)), copies);
}

void MappedFile::map(const Descriptor& file, bool copies) {
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) {
    error_ = error_text(errno);
    return;
  }
  if (status.st_size == 0) return;
  void* data = copies ? mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                      : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) {
    error_ = error_text(errno);
    return;
  }
  mapped_size_ = status.st_size;
  char* const start = static_cast<char*>(data);
  size_t size = copies ? 0 : mapped_size_;
  for (ssize_t got = 0; size < mapped_size_ && (got = read(file.get(), start + size, mapped_size_ - size)) > 0;)
    size += got;
  bytes_ = Bytes(start, size);
}

MappedFile::~MappedFile() {
  if (mapped_size_ != 0) munmap(const_cast<char*>(bytes_.data()), mapped_size_);
}

void release_pages(Bytes mapped) {
  const uintptr_t start = address_of(mapped.data()) & -static_cast<uintptr_t>(getpagesize());
  madvise(pointer_to<void>(start), address_of(mapped.data()) + mapped.size() - start, MADV_DONTNEED);
}

Descriptor nameless_file() {
  // A directory that is missing or read-only is passed over, as other programs do.
  for (const std::string_view directory : {environment("TMPDIR"), Bytes("/tmp"), Bytes("/var/tmp")}) {
    if (directory.empty()) continue;
    std::string name = cat(directory, "/gpushim-XXXXXX");
    int fd = open(std::string(directory).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    // Network file systems lack O_TMPFILE.
    if (fd < 0 && (fd = mkostemp(name.data(), O_CLOEXEC)) >= 0) unlink(name.c_str());
    if (fd >= 0) return Descriptor(fd);
  }
  return Descriptor(memfd_create("gpushim", MFD_CLOEXEC));
}

int write_all(int fd, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t size = write(fd, bytes.data(), bytes.size());
    if (size < 0 && errno != EINTR) return errno;
    bytes.remove_prefix(std::max<ssize_t>(size, 0));
  }
  return 0;
}

std::string read_file(const std::string& path) {
  const Descriptor file(open_for_reading(path));
  std::string text;
  std::vector<char> block(4096);  // not on the stack, which may be a small one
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

bool is_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool is_directory(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

bool has_entry(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

std::string real_path(const std::string& path) {
  std::vector<char> resolved(PATH_MAX);
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

std::string link_target(const std::string& path) {
  std::vector<char> target(PATH_MAX);
  return {target.data(), static_cast<size_t>(std::max<ssize_t>(readlink(path.c_str(), target.data(), PATH_MAX), 0))};
}

std::string home_of(std::string_view path) {
  return real_path(path.find('/') == std::string_view::npos ? "." : cat(directory_name(path), '/'));
}

std::string tidy(std::string_view path) {
  const std::string home = home_of(path);
  return cat(home, home.ends_with('/') ? "" : "/", file_name(path));
}

std::string expand_home(std::string_view path) {
  return path == "~" || path.starts_with("~/") ? cat(environment("HOME"), path.substr(1)) : std::string(path);
}

int make_directories(const std::string& path) {
  const auto make = [](const std::string& one) { return mkdir(one.c_str(), 0777) == 0 || errno == EEXIST ? 0 : errno; };
  if (const int error = path.empty() ? 0 : make(path); error != ENOENT) return error;
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    if (const int error = make(path.substr(0, end))) return error;
  }
  return make(path);
}

std::string error_text(int number) {
  // Translating to the host's locale would call getenv. glibc's "C" locale is a constant, which needs no freeing.
  const locale_t before = uselocale(newlocale(LC_ALL_MASK, "C", nullptr));
  std::array<char, 128> buffer{};
  const char* text = strerror_r(number, buffer.data(), buffer.size());
  uselocale(before);
  return text;
}

}  // namespace gpushim::sys
