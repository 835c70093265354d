#include "preload/journal/family.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "preload/journal/output.h"

namespace gpushim::journal {
namespace {

struct Post {
  std::atomic<pid_t> sender;  // 0 while it is empty or being written
  pid_t parent;
  uint32_t size;
  std::array<char, 4084> bytes;
};

// It has no lock, since a worker may be killed at any instant. A healthy job reads one word of it, at its exit.
struct Family {
  std::atomic<uint32_t> times_posted;
  std::array<std::atomic<uint64_t>, 511> claims;
  std::array<Post, 32> posts;
};

constinit std::atomic<Family*> family{nullptr};

// Not before it is needed, since shared memory adds a tenth to what the core costs a short process.
void map_family() {
  if (family != nullptr) return;
  const int programs_errno = errno;
  void* memory = mmap(nullptr, sizeof(Family), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Family* none = nullptr;
  if (memory != MAP_FAILED && !family.compare_exchange_strong(none, static_cast<Family*>(memory)))
    munmap(memory, sizeof(Family));
  errno = programs_errno;
}

}  // namespace

void start_family() { pthread_atfork(map_family, nullptr, nullptr); }

bool claim(uint64_t key) {
  map_family();
  if (family == nullptr) return true;
  for (auto& slot : family.load()->claims) {
    uint64_t found = 0;
    if (slot.compare_exchange_strong(found, key) || found == key) return found == 0;
  }
  return true;
}

bool is_claimed(uint64_t key) {
  return family != nullptr && std::ranges::any_of(family.load()->claims, [&](const auto& slot) { return slot == key; });
}

void post_to_parent(std::string_view message) {
  Family* shared = family;
  if (shared == nullptr || !is_forked_child() || message.size() > sizeof(Post::bytes)) return;
  Post& post = shared->posts[shared->times_posted++ % shared->posts.size()];
  post.sender = 0;
  post.parent = getppid();
  post.size = message.copy(post.bytes.data(), message.size());
  post.sender = getpid();
}

void withdraw_posts() {
  if (!has_posts()) return;
  for (Post& post : family.load()->posts) {
    pid_t own = getpid();
    post.sender.compare_exchange_strong(own, 0);
  }
}

std::vector<std::string> take_posts() {
  std::vector<std::string> messages;
  if (!has_posts()) return messages;
  for (Post& post : family.load()->posts) {
    if (post.sender == 0 || (is_forked_child() && post.parent != getpid())) continue;
    if (post.sender.exchange(0) != 0) messages.emplace_back(post.bytes.data(), post.size);
  }
  return messages;
}

bool has_posts() { return family != nullptr && family.load()->times_posted != 0; }

}  // namespace gpushim::journal
