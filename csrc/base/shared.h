// The one way the core keeps mutable state.
//
// Hooks run before the core's constructors, after its destructors, and in children forked at any instant. So a Shared
// is constant-initialised, builds its value on first use and never destroys it. Its lock holds the owner's pid: a child
// that inherits it locked takes it over and starts afresh. Fork handlers would do too, but taking a lock in one can
// deadlock against a preloaded allocator's own.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>

namespace gpushim {

enum class AfterFork { reset, keep };

// Shared's lock. It is no template, so that its code is not repeated for every kind of state.
class PidLock {
 public:
  struct Taken {
    pid_t pid;          // this process
    uint64_t previous;  // not 0 if this process was forked while the lock was held
  };

  [[gnu::noinline]] Taken take() {
    for (int spins = 0;; ++spins) {
      if (const auto taken = try_take()) return *taken;
      // A signal handler has interrupted the holder, and called exit(), say.
      if (holder_ == token()) throw std::runtime_error("re-entered");
      // Yielding alone would never let a holder of lower real-time priority finish.
      spins < 64 ? sched_yield() : usleep(50);
    }
  }

  std::optional<Taken> try_take() {
    const uint64_t mine = token();
    uint64_t previous = 0;
    while (!holder_.compare_exchange_strong(previous, mine, std::memory_order_acq_rel)) {
      if (previous >> 32 == mine >> 32) return std::nullopt;
    }
    return Taken{static_cast<pid_t>(mine >> 32), previous};
  }

  void release(uint64_t to_holder = 0) { holder_.store(to_holder, std::memory_order_release); }

 private:
  // The pid, then enough of the thread's address to tell threads apart.
  static uint64_t token() {
    return static_cast<uint64_t>(getpid()) << 32 | static_cast<uint32_t>(pthread_self() >> 12);
  }

  std::atomic<uint64_t> holder_{0};
};

template <class T, AfterFork after_fork = AfterFork::reset>
class Shared {
  struct Unlock {
    PidLock* lock;
    void operator()(T* /*value*/) const { lock->release(); }
  };

 public:
  // Holds the lock while it lives. Never keep one across a call into the driver or the dynamic loader.
  using Locked = std::unique_ptr<T, Unlock>;

  Locked lock() { return {value_for(lock_.take()), Unlock{&lock_}}; }

  // Null when a thread of this process holds the lock.
  Locked try_lock() {
    const auto taken = lock_.try_take();
    return {taken ? value_for(*taken) : nullptr, Unlock{&lock_}};
  }

 private:
  T* value_for(PidLock::Taken taken) {
    const bool may_be_half_changed = taken.previous != 0;
    if (node_ == nullptr || may_be_half_changed || (after_fork == AfterFork::reset && node_->pid != taken.pid)) {
      try {
        void* place = node_ == nullptr ? first_node_.data() : ::operator new(sizeof(Node));
        node_ = new (place) Node{T{}, taken.pid, node_};
      } catch (...) {
        lock_.release(taken.previous);
        throw;
      }
    }
    return &node_->value;
  }

  struct Node {
    T value;
    pid_t pid;
    Node* abandoned;  // kept reachable, or a leak checker would change the host's exit status
  };
  PidLock lock_;
  Node* node_ = nullptr;
  alignas(Node) std::array<std::byte, sizeof(Node)> first_node_{};  // so that looking at a state needs no heap
};

}  // namespace gpushim
