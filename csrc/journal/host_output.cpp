#include "journal/host_output.h"

#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "base/deadline.h"
#include "base/shield.h"
#include "base/text.h"
#include "elf/loaded.h"
#include "journal/output.h"
#include "options/current.h"

namespace gpushim::journal {
namespace {

constexpr std::chrono::seconds wait_for_streams(2);
constexpr std::chrono::seconds wait_for_python(4);

// It imports only what is built in, since another thread may be stuck in an import. A stack that ends in gpushim's own
// code says nothing of the cause.
constexpr const char* python_last_steps = R"(
def _gpushim_last_steps(thread, all_files):
    import _io, gc, sys
    def flush(files):
        for file in files:
            try:
                if not issubclass(type(file), _io._IOBase) or file.writable():
                    file.flush()
            except Exception:
                pass
    flush([sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__])
    frame, lines = sys._current_frames().get(thread), []
    if frame and sys.stderr and frame.f_globals.get("__package__") != "gpushim":
        while frame:
            lines.append('  File "%s", line %s, in %s' % (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
            frame = frame.f_back
        print("Stack (most recent call last):", *reversed(lines), sep="\n", file=sys.stderr, flush=True)
    if all_files:
        flush([each for each in gc.get_objects() if issubclass(type(each), _io._IOBase)])
)";

constinit std::atomic<pid_t> flushing_in{0};

// In any loaded object, or null. dlsym would wait for a thread that is inside dlopen.
template <class T>
T* host_symbol(std::string_view name) {
  std::pair<std::string_view, uintptr_t> search(name, 0);
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& [wanted, address] = *static_cast<decltype(search)*>(data);
        const elf::Loaded object(info->dlpi_addr, std::span(info->dlpi_phdr, info->dlpi_phnum));
        if (const Elf64_Sym* symbol = object.definition(wanted)) address = object.address(*symbol);
        return address != 0 ? 1 : 0;
      },
      &search);
  return pointer_to<T>(search.second);
}

// A lock that stays taken is that of the thread which is ending the process, or of one that is stuck.
void flush_even_if_locked(FILE* stream) {
  bool has_lock = false;
  for (int waited_ms = 0; waited_ms < 100 && !(has_lock = ftrylockfile(stream) == 0); ++waited_ms) usleep(1000);
  fflush_unlocked(stream);
  if (has_lock) funlockfile(stream);
}

void flush_streams(bool all_files) {
  flush_even_if_locked(stdout);
  flush_even_if_locked(stderr);
  auto* const flush = host_symbol<void(void*)>("_ZNSo5flushEv");
  for (const char* name : {"_ZSt4cout", "_ZSt4clog"}) {
    // It has no virtual table until some library has constructed it.
    auto* const stream = host_symbol<void*>(name);
    if (flush != nullptr && stream != nullptr && *stream != nullptr) flush(stream);
  }
  if (!all_files) return;
  if (auto* const flush_units = host_symbol<void(int*)>("_gfortran_flush_i4")) flush_units(nullptr);
  std::fflush(nullptr);  // last, as it waits for a thread that is reading
}

bool python_is_running() {
  auto* const is_running = host_symbol<int()>("Py_IsInitialized");
  return is_running != nullptr && is_running() != 0;
}

// PyGILState_Check would say yes to any thread once there has been a subinterpreter.
void release_gil_if_held() {
  auto* holder = host_symbol<void*()>("PyThreadState_GetUnchecked");  // its name from Python 3.13
  if (holder == nullptr) holder = host_symbol<void*()>("_PyThreadState_UncheckedGet");
  void* const own = host_symbol<void*()>("PyGILState_GetThisThreadState")();
  if (holder != nullptr && own != nullptr && holder() == own) host_symbol<void*()>("PyEval_SaveThread")();
}

void flush_python(bool all_files) {
  const bool shows_stack = options().print && !options().json;
  const std::string code =
      cat(python_last_steps, "_gpushim_last_steps(", shows_stack ? pthread_self() : 0, ", ", all_files ? 1 : 0, ")\n");
  run_within(wait_for_python, [code] {
    if (!python_is_running()) return;
    const int state = host_symbol<int()>("PyGILState_Ensure")();
    host_symbol<int(const char*, void*)>("PyRun_SimpleStringFlags")(code.c_str(), nullptr);
    host_symbol<void(int)>("PyGILState_Release")(state);
  });
}

}  // namespace

void flush_host_output() {
  const bool has_python = python_is_running();
  if (has_python) release_gil_if_held();
  if (flushing_in.exchange(getpid()) == getpid()) {
    sleep((wait_for_streams + wait_for_python).count() + 1);  // the first thread ends the process meanwhile
    return;
  }
  // A forked child has copies of its parent's buffers, which would be written to the parent's files twice.
  const bool all_files = !is_forked_child();
  // Each on a thread of its own, as either may wait for ever: for a lock, or for room in a pipe.
  contained([&] { run_within(wait_for_streams, [all_files] { flush_streams(all_files); }); });
  if (has_python) contained([&] { flush_python(all_files); });
}

}  // namespace gpushim::journal
