#include "guards/allocator/crash_note.h"

#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/text.h"
#include "journal/output.h"
#include "options/current.h"
#include "system/memory.h"

namespace gpushim::guards {
namespace {

constexpr std::array fatal_signals = {SIGSEGV, SIGBUS, SIGABRT};
constexpr size_t stack_bytes_searched = 1024;

struct Range {
  uintptr_t start = 0;
  uintptr_t end = 0;
  [[nodiscard]] bool contains(uintptr_t address) const { return address >= start && address < end; }
};

// All that the handler needs, prepared beforehand: the heap is not to be trusted by then.
struct Watch {
  std::string line;
  Range glibc;
  std::array<Range, 2> others;
  const char* const* abort_message;  // glibc's last words: a 4-byte size, then text
  std::array<struct sigaction, fatal_signals.size()> previous;
};

constinit std::atomic<const Watch*> watch{nullptr};
constinit std::atomic<bool> spoken{false};

std::pair<uintptr_t, uintptr_t> program_counter_and_stack(const ucontext_t& context) {
#if defined(__x86_64__)
  return {context.uc_mcontext.gregs[REG_RIP], context.uc_mcontext.gregs[REG_RSP]};
#else
  return {context.uc_mcontext.pc, context.uc_mcontext.sp};
#endif
}

bool glibc_blames_heap(const Watch& state) {
  if (state.abort_message == nullptr || *state.abort_message == nullptr) return false;
  const std::string_view text = *state.abort_message + sizeof(unsigned);
  constexpr std::array words = {"free", "alloc", "corrupt", "chunk"};
  return std::ranges::any_of(words, [&](const char* word) { return text.find(word) != std::string_view::npos; });
}

// Julia and the JVM take SIGSEGV when healthy, in their own code.
bool is_in_allocator(const Watch& state, int signal, const siginfo_t& info, const ucontext_t& context) {
  const auto [counter, stack] = program_counter_and_stack(context);
  const auto in_other = [&](uintptr_t address) {
    return state.others[0].contains(address) || state.others[1].contains(address);
  };
  if (signal != SIGABRT) return info.si_code > 0 && (state.glibc.contains(counter) || in_other(counter));
  if (info.si_pid != getpid()) return false;
  // abort() is in libc whoever calls it. Its caller's address is a few small frames up.
  const Bytes top = sys::readable(pointer_to<void>(stack), stack_bytes_searched);
  for (size_t at = 0; const auto word = read_at<uintptr_t>(top, at); at += sizeof(uintptr_t)) {
    if (in_other(*word)) return true;
  }
  return glibc_blames_heap(state);
}

void on_signal(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const Watch& state = *watch.load();
  if (!spoken && is_in_allocator(state, signal, *info, *static_cast<ucontext_t*>(context)) && !spoken.exchange(true)) {
    journal::print_last_words(state.line);
  }
  const struct sigaction& next = state.previous[std::ranges::find(fatal_signals, signal) - fatal_signals.begin()];
  errno = saved_errno;
  if (next.sa_handler != SIG_DFL) {
    return (next.sa_flags & SA_SIGINFO) != 0 ? next.sa_sigaction(signal, info, context) : next.sa_handler(signal);
  }
  // A fault happens again on return, and dumps core in the right place. A signal that was sent must be sent again.
  sigaction(signal, &next, nullptr);
  if (info->si_code <= 0) static_cast<void>(raise(signal));
}

Range code_of(const loader::Object& object) {
  Range code;
  for (const Elf64_Phdr& segment : object.elf.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    code = {object.elf.base() + segment.p_vaddr, object.elf.base() + segment.p_vaddr + segment.p_memsz};
  }
  return code;
}

std::string line_for(const Finding& finding) {
  const std::string text = "this crash is likely due to allocator-mismatch: " + finding.summary;
  if (!options().json) return cat("gpushim: ", printable(text), '\n');
  return Value(Fields{{"schema", schema}, {"event", "crash"}, {"summary", text}}).json() + '\n';
}

}  // namespace

void note_crashes(const Split& split, const Finding& finding) {
  const bool silenced = !options().print || options().ignores(finding.code, split.library->path());
  if (watch != nullptr || silenced) return;
  auto* state = new Watch{line_for(finding), {}, {}, nullptr, {}};
  const std::array heaps = {split.foreign, split.usual};
  for (size_t i = 0; i < heaps.size(); ++i) {
    const Elf64_Sym* message = heaps[i]->elf.definition("__abort_msg");
    (allocator_name(*heaps[i]) == "glibc" ? state->glibc : state->others[i]) = code_of(*heaps[i]);
    if (message != nullptr) state->abort_message = pointer_to<const char* const>(heaps[i]->elf.address(*message));
  }
  for (size_t i = 0; i < fatal_signals.size(); ++i) sigaction(fatal_signals[i], nullptr, &state->previous[i]);
  watch = state;
  for (size_t i = 0; i < fatal_signals.size(); ++i) {
    struct sigaction action = state->previous[i];
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_sigaction = on_signal;
    action.sa_flags |= SA_SIGINFO | SA_ONSTACK;  // Julia's handler needs its own stack
    sigaction(fatal_signals[i], &action, nullptr);
  }
}

}  // namespace gpushim::guards
