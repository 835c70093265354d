#include "preload/allocator/call_stack.h"

#include <unwind.h>

#include <atomic>
#include <csetjmp>

#include "base/signals.h"

namespace gpushim::guards {
namespace {

constinit std::atomic<pthread_t> stack_reader{0};
sigjmp_buf end_of_reading;

}  // namespace

void CallStack::read() {
  const auto add_frame = [](_Unwind_Context* context, void* data) {
    CallStack& stack = *static_cast<CallStack*>(data);
    int was_interrupted = 0;
    const uintptr_t next = _Unwind_GetIPInfo(context, &was_interrupted);
    if (stack.size_ == 0 && was_interrupted == 0) return _URC_NO_REASON;  // still in the handler
    // A call that never returns may be its function's last instruction.
    stack.frames_[stack.size_++] = {was_interrupted != 0 ? next : next - 1, was_interrupted != 0};
    return stack.size_ < stack.frames_.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  size_ = 0;
  // A fault whose signal is blocked would end the process at once, and pass over the program's handler.
  const sigset_t faults = sys::signal_set(SIGSEGV, SIGBUS);
  sigset_t before;
  pthread_sigmask(SIG_UNBLOCK, &faults, &before);
  if (sigsetjmp(end_of_reading, 0) == 0) {
    stack_reader = pthread_self();
    _Unwind_Backtrace(add_frame, this);
  }
  stack_reader = 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void CallStack::recover_from_own_fault() {
  if (stack_reader == pthread_self()) siglongjmp(end_of_reading, 1);
}

}  // namespace gpushim::guards
