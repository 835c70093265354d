#include "model/trail/frames.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::trail {
namespace {

constexpr off_t max_source_size = 8 << 20;
constexpr size_t max_shown_source = 160;

enum class Author : uint8_t { user, package, framework };

// Empty for a file that is not installed.
std::string_view path_in_packages(std::string_view path) {
  const size_t at = std::min(path.rfind("/site-packages/"), path.rfind("/dist-packages/"));
  return at != std::string_view::npos ? path.substr(path.find('/', at + 1) + 1) : "";
}

// Compilers' caches, such as torch.compile's, name a file by its hash. Others have no file at all.
bool is_generated(std::string_view path) {
  if (path.starts_with('<')) return !starts_with_any(path, {"<stdin", "<ipython-", "<python-input"});
  return file_name(path).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") >= 32 && path.ends_with(".py");
}

Author author_of(std::string_view path) {
  if (const std::string_view installed = path_in_packages(path); !installed.empty()) {
    // Their lines only pass a call on. The last few start or step through the user's program.
    const bool is_framework =
        starts_with_any(installed, {"torch/", "triton/", "cupy/", "cupyx/", "jax/", "jaxlib/", "tensorflow/", "numba",
                                    "cuda/", "nvidia", "_pytest/", "pluggy/", "IPython/", "ipykernel", "tornado/"});
    return is_framework ? Author::framework : Author::package;
  }
  const bool is_standard = contains(path, "/lib/python3") || contains(path, "/lib64/python3");
  if (is_standard || is_generated(path)) return Author::framework;
  const bool may_be_packages_command = directory_name(path).ends_with("/bin") && !path.ends_with(".py");
  return may_be_packages_command ? Author::package : Author::user;
}

// A frame's neighbours can tell what its file cannot.
std::vector<Author> authors_of(std::span<const Frame> frames) {
  const auto is_dynamo = [](const Frame& frame) { return frame.file.ends_with("/torch/_dynamo/eval_frame.py"); };
  std::vector<Author> authors(frames.size());
  bool is_command_line = true, is_compiled = false;
  for (size_t i = frames.size(); i-- > 0;) {
    // Libraries exec() code under this name. It is the user's only as the outermost, which is `python -c`.
    is_command_line = is_command_line && frames[i].file == "<string>";
    authors[i] = is_command_line ? Author::user : author_of(frames[i].file);
    // torch.compile replaces a function's body with one call, which has the line of its decorator.
    if (is_compiled && i > 0 && is_dynamo(frames[i - 1])) authors[i] = std::max(authors[i], Author::package);
    // A worker's stack goes on into the code that started it, which was its parent's.
    if (frames[i].function == "_bootstrap" && frames[i].file.ends_with("/multiprocessing/process.py"))
      std::fill(authors.begin() + static_cast<ptrdiff_t>(i), authors.end(), Author::framework);
    is_compiled = is_compiled || is_dynamo(frames[i]);
  }
  return authors;
}

std::string source_line(const Frame& frame, const Snapshot& process) {
  struct stat file {};
  const bool is_unchanged = frame.file.starts_with('/') && stat(frame.file.c_str(), &file) == 0 &&
                            S_ISREG(file.st_mode) && file.st_mtime <= process.started;
  if (!is_unchanged || file.st_size > max_source_size) return "";
  // Python ends a line at a bare carriage return too.
  const std::string text = replace_all(sys::read_file(frame.file), "\r\n", "\n");
  std::string_view rest = text;
  take_prefix(rest, "\xef\xbb\xbf");
  for (int line = 1; line < frame.line && !rest.empty(); ++line)
    rest.remove_prefix(std::min(rest.find_first_of("\r\n"), rest.size() - 1) + 1);
  rest = trim(rest.substr(0, rest.find_first_of("\r\n")));
  size_t end = std::min(rest.size(), max_shown_source);
  while (end < rest.size() && (rest[end] & 0xc0) == 0x80) ++end;
  return cat(rest.substr(0, end), end < rest.size() ? "…" : "");
}

}  // namespace

ChosenFrames choose_frames(std::span<const Frame> frames) {
  const std::vector<Author> authors = authors_of(frames);
  const Author best = authors.empty() ? Author::user : std::ranges::min(authors);
  ChosenFrames chosen;
  for (size_t i = 0; i < frames.size(); ++i) {
    const Frame& frame = frames[i];
    const Author author = authors[i];
    if (author != Author::framework) chosen.telling.push_back(&frame);
    if (author == best) {
      chosen.own.push_back(&frame);
    } else if (author == Author::package && chosen.own.empty() && chosen.within == nullptr) {
      chosen.within = &frame;
    }
  }
  return chosen;
}

std::string place_of(const Frame& frame, const Snapshot& process) {
  std::string_view path = path_in_packages(frame.file);
  if (path.empty()) {
    path = frame.file;
    take_prefix(path, process.directory + '/');
  }
  return cat(path, ':', frame.line);
}

std::string frame_text(const Frame& frame, const Snapshot& process) {
  return cat(place_of(frame, process), " in ", frame.function);
}

std::string frame_with_source(const Frame& frame, const Snapshot& process) {
  const std::string source = source_line(frame, process);
  return cat(frame_text(frame, process), source.empty() ? "" : ": ", source);
}

Value frame_records(std::span<const Frame> frames) {
  Value::List records;
  for (const Frame& frame : frames)
    records.emplace_back(Fields{{"file", frame.file}, {"line", frame.line}, {"function", frame.function}});
  return records.empty() ? Value() : Value(std::move(records));
}

}  // namespace gpushim::trail
