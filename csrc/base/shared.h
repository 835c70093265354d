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
#include <stdexcept>

namespace gpushim {

enum class AfterFork { reset, keep };

template <class T, AfterFork after_fork = AfterFork::reset>
class Shared {
  struct Unlock {
    std::atomic<uint64_t>* holder;
    void operator()(T* /*value*/) const { holder->store(0, std::memory_order_release); }
  };

 public:
  // Holds the lock while it lives. Never keep one across a call into the driver or the dynamic loader.
  using Locked = std::unique_ptr<T, Unlock>;

  Locked lock() {
    for (int spins = 0;; ++spins) {
      if (Locked locked = try_lock()) return locked;
      // A signal handler has interrupted the holder, and called exit(), say.
      if (holder_ == token()) throw std::runtime_error("re-entered");
      // Yielding alone would never let a holder of lower real-time priority finish.
      spins < 64 ? sched_yield() : usleep(50);
    }
  }

  // Null when a thread of this process holds the lock.
  Locked try_lock() {
    const uint64_t mine = token();
    const auto self = static_cast<pid_t>(mine >> 32);
    uint64_t previous = 0;
    while (!holder_.compare_exchange_strong(previous, mine, std::memory_order_acq_rel)) {
      if (previous >> 32 == mine >> 32) return Locked(nullptr, Unlock{&holder_});
    }
    const bool torn = previous != 0;
    if (node_ == nullptr || torn || (after_fork == AfterFork::reset && node_->pid != self)) {
      try {
        void* place = node_ == nullptr ? first_node_.data() : ::operator new(sizeof(Node));
        node_ = new (place) Node{T{}, self, node_};
      } catch (...) {
        holder_.store(previous, std::memory_order_release);
        throw;
      }
    }
    return Locked(&node_->value, Unlock{&holder_});
  }

 private:
  // The pid, then enough of the thread's address to tell threads apart.
  static uint64_t token() {
    return static_cast<uint64_t>(getpid()) << 32 | static_cast<uint32_t>(pthread_self() >> 12);
  }

  struct Node {
    T value;
    pid_t pid;
    Node* abandoned;  // kept reachable, or a leak checker would change the host's exit status
  };
  std::atomic<uint64_t> holder_{0};
  Node* node_ = nullptr;
  alignas(Node) std::array<std::byte, sizeof(Node)> first_node_{};  // so that looking at a state needs no heap
};

}  // namespace gpushim
