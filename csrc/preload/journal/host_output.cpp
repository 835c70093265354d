#include "preload/journal/host_output.h"

#include <pthread.h>
#include <stdio_ext.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "base/deadline.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/options/current.h"
#include "preload/journal/output.h"
#include "preload/loader/host_symbol.h"

namespace gpushim::journal {
namespace {

constexpr std::chrono::seconds wait_for_python(3);
constexpr std::chrono::seconds wait_for_runtime(1);  // each of the three others

// It imports only what is built in, since another thread may be stuck in an import. Each write lets the program's other
// threads run, and they must not end the process with a status of their own. A stack that ends in gpushim's own code
// says nothing of the cause.
constexpr const char* python_last_steps = R"(
import _io, gc, sys, time
if "os" in sys.modules:
    sys.modules["os"]._exit = lambda status: time.sleep(60)
def flush(files):
    for file in files:
        try:
            if not issubclass(type(file), _io._IOBase) or file.writable():
                file.flush()
        except Exception:
            pass
frame, lines = sys._current_frames().get(thread), []
if frame and frame.f_globals.get("__package__") != "gpushim":
    while frame:
        lines.append('  File "%s", line %s, in %s' % (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
flush([sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__])
if lines and sys.stderr:
    print("Stack (most recent call last):", *reversed(lines), sep="\n", file=sys.stderr, flush=True)
if all_files:
    getattr(gc, "unfreeze", int)()
    flush([each for each in gc.get_objects() if issubclass(type(each), _io._IOBase)])
)";

using loader::host_symbol;

constinit std::atomic<pid_t> flushing_in{0};

// A lock that stays taken is that of the thread which is ending the process, or of one that is stuck.
void flush_even_if_locked(FILE* stream) {
  if (__fpending(stream) == 0) return;
  const bool has_lock = wait_until(std::chrono::milliseconds(100), [&] { return ftrylockfile(stream) == 0; });
  fflush_unlocked(stream);
  if (has_lock) funlockfile(stream);
}

// Not fflush(nullptr), which waits for a thread that is reading. A pipe may be full, so stdout comes last.
void flush_c_streams(bool all_files) {
  if (all_files) {
    host_symbol<void()>("_IO_list_lock")();
    for (FILE* stream = *host_symbol<FILE*>("_IO_list_all"); stream != nullptr; stream = stream->_chain) {
      if (stream != stdout) flush_even_if_locked(stream);
    }
    host_symbol<void()>("_IO_list_unlock")();
  }
  flush_even_if_locked(stdout);
}

void flush_cxx_streams(bool /*all_files*/) {
  auto* const flush = host_symbol<void(void*)>("_ZNSo5flushEv");
  for (const char* name : {"_ZSt4cout", "_ZSt4clog"}) {
    // It has no virtual table until some library has constructed it.
    auto* const stream = host_symbol<void*>(name);
    if (flush != nullptr && stream != nullptr && *stream != nullptr) flush(stream);
  }
}

void flush_fortran_units(bool all_files) {
  auto* const flush = host_symbol<void(int*)>("_gfortran_flush_i4");
  if (flush != nullptr && all_files) flush(nullptr);
}

bool python_is_running() {
  auto* const is_running = host_symbol<int()>("Py_IsInitialized");
  const bool is_python_3 = host_symbol<void>("PyBytes_FromString") != nullptr;
  return is_python_3 && is_running != nullptr && is_running() != 0;
}

// PyGILState_Check would say yes to any thread once there has been a subinterpreter.
void release_gil_if_held() {
  auto* holder = host_symbol<void*()>("PyThreadState_GetUnchecked");  // its name from Python 3.13
  if (holder == nullptr) holder = host_symbol<void*()>("_PyThreadState_UncheckedGet");
  void* const own = host_symbol<void*()>("PyGILState_GetThisThreadState")();
  if (holder != nullptr && own != nullptr && holder() == own) host_symbol<void*()>("PyEval_SaveThread")();
}

void flush_python(bool all_files) {
  const pthread_t shown_thread = options().print && !options().json ? pthread_self() : 0;
  const std::string code = cat("thread, all_files = ", shown_thread, ", ", all_files ? 1 : 0, python_last_steps);
  run_within(wait_for_python, [code] {
    constexpr int statements = 257;  // Py_file_input
    host_symbol<int()>("PyGILState_Ensure")();
    // With globals of its own, since the program's may hide names such as `type`.
    void* globals = host_symbol<void*()>("PyDict_New")();
    host_symbol<void*(const char*, int, void*, void*, void*)>("PyRun_StringFlags")(code.c_str(), statements, globals,
                                                                                   globals, nullptr);
  });
}

}  // namespace

void flush_host_output() {
  const bool has_python = python_is_running();
  if (has_python) release_gil_if_held();
  if (flushing_in.exchange(getpid()) == getpid()) {
    sleep((wait_for_python + 4 * wait_for_runtime).count());  // the first thread ends the process meanwhile
    return;
  }
  // A forked child has copies of its parent's buffers, which would be written to the parent's files twice.
  const bool all_files = !is_forked_child();
  // Each on a thread of its own, as any may wait for ever: for a lock, or for room in a pipe.
  if (has_python) contained([&] { flush_python(all_files); });
  for (auto* const flush : {flush_c_streams, flush_cxx_streams, flush_fortran_units}) {
    contained([&] { run_within(wait_for_runtime, [=] { flush(all_files); }); });
  }
}

}  // namespace gpushim::journal
