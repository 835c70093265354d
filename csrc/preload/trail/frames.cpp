#include "preload/trail/frames.h"

#include <memory>
#include <stdexcept>

#include "base/memory.h"
#include "base/shield.h"
#include "base/text.h"
#include "formats/python_lines.h"
#include "preload/journal/journal.h"
#include "preload/loader/host_symbol.h"
#include "preload/trail/cache.h"
#include "preload/trail/python_layouts.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

constexpr size_t max_name_length = 1000;
constexpr uint8_t first_owner_without_code = 3;  // such a frame only marks a call from C

struct Python {
  PythonLayout layout;
  uintptr_t (*own_thread_state)();
  int (*is_running)();
  uintptr_t code_type, text_type, bytes_type;
  // Until one stack has been read with every check, the layout is only a guess.
  std::atomic<bool> is_proved;
  // A freed code object's address is soon another's, which must not get its cached lines. So frees are counted, by a
  // hash of the address, and the count is part of a stack's key.
  std::atomic<void (*)(void*)> free_code;
  std::array<std::atomic<uint32_t>, 4096> frees;
};

constinit std::atomic<Python*> interpreter{nullptr};
constinit std::atomic<bool> is_unreadable{false};
constinit Cache<1 << 16> stacks;

[[gnu::always_inline]] inline std::atomic<uint32_t>& frees_at(Python& python, uintptr_t code) {
  return python.frees[(code >> 4 ^ code >> 16) % python.frees.size()];
}

void count_and_free_code(void* code) {
  Python& python = *interpreter;
  frees_at(python, address_of(code)).fetch_add(1, std::memory_order_relaxed);
  python.free_code.load()(code);
}

// Reads this process's memory. One that `is_wary` throws where the other would crash.
template <bool is_wary>
struct Memory {
  template <class T = uintptr_t>
  [[gnu::always_inline]] static T at(uintptr_t address) {
    if (is_wary && sys::readable(pointer_to<void>(address), sizeof(T)).size() != sizeof(T))
      throw std::runtime_error("unreadable");
    T value;
    std::memcpy(&value, pointer_to<void>(address), sizeof value);
    return value;
  }

  static Bytes bytes(uintptr_t address, size_t size) {
    return is_wary ? sys::readable(pointer_to<void>(address), size) : Bytes(pointer_to<char>(address), size);
  }

  // Calls `visit(frame, code)` for each frame of Python code, innermost first.
  template <class Visit>
  [[gnu::always_inline]] static void walk(const PythonLayout& layout, uintptr_t thread, Visit visit) {
    uintptr_t frame = at(thread + layout.frame);
    if (layout.inner_frame >= 0 && frame != 0) frame = at(frame + layout.inner_frame);
    for (size_t depth = 0; frame != 0 && depth < max_depth; ++depth, frame = at(frame + layout.caller)) {
      if (layout.owner != 0 && at<uint8_t>(frame + layout.owner) >= first_owner_without_code) continue;
      visit(frame, at(frame + layout.code) & ~uintptr_t{3});  // from 3.14 the low bits are flags
    }
  }
};

// Python keeps a file name's undecodable bytes as U+DC80 to U+DCFF.
void append_utf8(std::string& out, uint32_t point) {
  const bool is_byte = point < 0x80 || (point >= 0xdc80 && point <= 0xdcff);
  const int more = is_byte ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  out += static_cast<char>(is_byte ? point : 0xff80U >> more | point >> 6 * more);
  for (int left = more; left-- > 0;) out += static_cast<char>(0x80 | (point >> 6 * left & 63));
}

template <class Read>
struct FrameReader {
  const Python& python;
  const PythonLayout& layout = python.layout;

  [[nodiscard]] bool has_type(uintptr_t object, uintptr_t type) const {
    return Read::at(object + layout.header - sizeof type) == type;
  }

  // Empty for a subclass of str, whose characters are elsewhere.
  [[nodiscard]] std::string text_of(uintptr_t object) const {
    if (!has_type(object, python.text_type)) return "";
    const size_t length = std::min(Read::at(object + layout.header), max_name_length);
    const uint32_t state = Read::template at<uint32_t>(object + layout.header + 16) >> layout.kind_bit;
    const size_t width = state & 7;
    const bool is_compact = (state & 8) != 0, is_ascii = (state & 16) != 0;
    if (!is_compact || width == 0 || width > sizeof(uint32_t)) return "";
    if (is_ascii) return std::string(Read::bytes(object + layout.ascii_text, length));
    const Bytes points = Read::bytes(object + layout.wide_text, length * width);
    std::string text;
    for (size_t at = 0; at + width <= points.size(); at += width) {
      uint32_t point = 0;
      std::memcpy(&point, &points[at], width);
      append_utf8(text, point);
    }
    return text;
  }

  [[nodiscard]] int64_t offset_of(uintptr_t frame, uintptr_t code) const {
    if (layout.bytecode == 0)
      return int64_t{Read::template at<int32_t>(frame + layout.instruction)} * (layout.minor == 9 ? 1 : 2);
    const size_t copy = layout.copies != 0 ? Read::template at<uint32_t>(frame + layout.copy_index) : 0;
    const uintptr_t start =
        copy != 0 ? Read::at(Read::at(code + layout.copies) + (1 + copy) * sizeof code) : code + layout.bytecode;
    return static_cast<int64_t>(Read::at(frame + layout.instruction) - start);
  }

  [[nodiscard]] std::vector<Frame> frames_of(uintptr_t thread) const {
    std::vector<Frame> frames;
    Read::walk(layout, thread, [&](uintptr_t frame, uintptr_t code) {
      if (!has_type(code, python.code_type)) throw std::runtime_error("no code");
      const uintptr_t table = Read::at(code + layout.line_table);
      if (!has_type(table, python.bytes_type)) throw std::runtime_error("no table");
      const Bytes lines = Read::bytes(table + layout.header + 16, Read::at(table + layout.header));
      Frame found;
      found.line = python::line_of(layout.minor, lines, Read::template at<int32_t>(code + layout.first_line),
                                   offset_of(frame, code));
      found.file = text_of(Read::at(code + layout.file));
      found.function = text_of(Read::at(code + layout.name));
      if (found.line > 0 && !found.file.empty()) frames.push_back(std::move(found));
    });
    return frames;
  }
};

void give_up() {
  is_unreadable = true;
  current.load()->header.has_python = 0;
  journal::add_gap("this Python's frames cannot be read, so launches are recorded without their lines");
}

// Returns whether the layout is now proved.
bool prove(Python& python, uintptr_t thread) {
  try {
    if (FrameReader<Memory<true>>{python}.frames_of(thread).empty()) return false;
  } catch (const std::runtime_error&) {
    give_up();
    return false;
  }
  const uintptr_t tp_dealloc = python.code_type + python.layout.header + 32;
  auto* const free_code = pointer_to<std::atomic<void (*)(void*)>>(tp_dealloc);
  void (*none)(void*) = nullptr;
  if (python.free_code.compare_exchange_strong(none, *free_code)) {
    *free_code = count_and_free_code;
    python.is_proved = true;
  }
  return true;
}

// Null for a release that is not in the table, an alpha or a beta, or a debug build with a larger header.
const PythonLayout* layout_of(std::string_view version, uintptr_t code_type) {
  const auto minor = take_prefix(version, "3.") ? take_number(version) : std::nullopt;
  if (!take_prefix(version, ".") || !take_number(version) || starts_with_any(version, {"a", "b"})) return nullptr;
  const auto* found = std::ranges::find_if(python_layouts, [&](const PythonLayout& layout) {
    return layout.minor == minor &&
           Memory<false>::at(code_type + layout.header - sizeof code_type) == loader::host_address("PyType_Type");
  });
  return found != python_layouts.end() ? found : nullptr;
}

}  // namespace

void find_python() {
  auto* const version = interpreter == nullptr ? loader::host_symbol<const char*()>("Py_GetVersion") : nullptr;
  const uintptr_t code_type = version != nullptr ? loader::host_address("PyCode_Type") : 0;
  if (code_type == 0) return;
  const PythonLayout* layout = layout_of(version(), code_type);
  auto python = std::make_unique<Python>();
  python->own_thread_state = loader::host_symbol<uintptr_t()>("PyGILState_GetThisThreadState");
  python->is_running = loader::host_symbol<int()>("Py_IsInitialized");
  if (layout == nullptr || python->own_thread_state == nullptr || python->is_running == nullptr) return give_up();
  python->layout = *layout;
  python->code_type = code_type;
  python->text_type = loader::host_address("PyUnicode_Type");
  python->bytes_type = loader::host_address("PyBytes_Type");
  if (Python* none = nullptr; interpreter.compare_exchange_strong(none, python.get())) {
    static_cast<void>(python.release());
    current.load()->header.has_python = 1;
  }
}

std::optional<StackId> current_stack() {
  Python* const python = interpreter.load(std::memory_order_acquire);
  // As Python shuts down, it frees the frames of daemon threads that are still running.
  const uintptr_t thread = python != nullptr && python->is_running() != 0 ? python->own_thread_state() : 0;
  if (thread == 0 || is_unreadable.load(std::memory_order_relaxed)) return std::nullopt;
  if (!python->is_proved.load(std::memory_order_acquire)) {
    bool is_proved = false;
    shielded([&] { is_proved = prove(*python, thread); });
    if (!is_proved) return std::nullopt;
  }

  const PythonLayout layout = python->layout;
  const uint64_t instruction_bits = layout.bytecode != 0 ? UINT64_MAX : UINT32_MAX;
  uint64_t key = 0;
  Memory<false>::walk(layout, thread, [&](uintptr_t frame, uintptr_t code) {
    const uint64_t frees = frees_at(*python, code).load(std::memory_order_relaxed);
    key = mixed(key + (Memory<false>::at(frame + layout.instruction) & instruction_bits), mixed(code, frees << 40));
  });
  if (key == 0) return std::nullopt;
  if (const auto known = stacks.find(key)) return known;
  StackId stack = 0;
  shielded([&] {
    stack = store_frames(FrameReader<Memory<false>>{*python}.frames_of(thread));
    stacks.put(key, stack);
  });
  return stack;
}

}  // namespace gpushim::trail
