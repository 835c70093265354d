#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace gpushim::trail {

// Stirs `word` into `hash`, so that each of its bits reaches all of the result's.
[[gnu::always_inline]] inline uint64_t mixed(uint64_t hash, uint64_t word) {
  const __uint128_t product = static_cast<__uint128_t>(hash ^ word ^ 0x2d35'8dcc'aa6c'78a5) * 0x9e37'79b9'7f4a'7c15;
  return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
}

// Recent answers by a hash of their question, with no lock. A word holds half of the hash, and the answer.
template <size_t size>
class Cache {
 public:
  [[nodiscard, gnu::always_inline]] std::optional<uint32_t> find(uint64_t hash) const {
    const Words* words = words_.load(std::memory_order_acquire);
    for (size_t way = 0; words != nullptr && way < ways; ++way) {
      const uint64_t word = (*words)[(hash + way) % size].load(std::memory_order_acquire);
      if (word >> 32 == tag(hash)) return static_cast<uint32_t>(word);
    }
    return std::nullopt;
  }

  void put(uint64_t hash, uint32_t answer) {
    if (Words* none = nullptr; words_ == nullptr) {
      auto* fresh = new Words();
      if (!words_.compare_exchange_strong(none, fresh)) delete fresh;
    }
    forget(hash);
    size_t way = 0;
    while (way < ways && (*words_)[(hash + way) % size] != 0) ++way;
    (*words_)[(hash + (way < ways ? way : turn_++ % ways)) % size] = tag(hash) << 32 | answer;
  }

  void forget(uint64_t hash) {
    for (size_t way = 0; words_ != nullptr && way < ways; ++way) {
      if (auto& word = (*words_)[(hash + way) % size]; word >> 32 == tag(hash)) word = 0;
    }
  }

  void clear() {
    if (words_ == nullptr) return;
    for (auto& word : *words_) word.store(0, std::memory_order_relaxed);
  }

 private:
  static constexpr size_t ways = 4;
  using Words = std::array<std::atomic<uint64_t>, size>;
  static uint64_t tag(uint64_t hash) { return hash >> 32 | 1; }

  std::atomic<Words*> words_{nullptr};
  std::atomic<size_t> turn_{0};
};

}  // namespace gpushim::trail
