#include "preload/libraries/attempts.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>

#include "base/shared.h"
#include "base/text.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t max_attempts = 64;
constexpr size_t max_complaint = 4096;
// A program that dies of a load may still load a module or two to print its error, and may take a while to shut down.
constexpr int loads_while_dying = 2;
constexpr std::chrono::seconds time_to_die(5);

struct Attempt {
  FailedLoad load;
  pthread_t thread;  // 0 once that has made another attempt, or heard its complaint
  Clock::time_point time;
  int later_loads = 0;
};

constinit Shared<std::list<Attempt>> attempts;  // the latest first
constinit std::atomic<bool> has_attempts{false};

// "libcudnn_ops" for each of libcudnn_ops.so.9.1.0 and /lib/libcudnn_ops.so.
std::string_view stem_of(std::string_view path) { return file_name(path).substr(0, file_name(path).find(".so")); }

bool is_loaded(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr) dlclose(library);
  return library != nullptr;
}

}  // namespace

void note_attempt(std::string_view name, uintptr_t caller) {
  Attempt fresh{{}, pthread_self(), Clock::now()};
  fresh.load.name = name;
  if (const auto file = loader::file_at(caller)) fresh.load.caller = file->name;
  const auto list = attempts.lock();
  list->remove_if([&](const Attempt& attempt) { return attempt.load.name == name; });
  for (Attempt& attempt : *list) {
    if (attempt.thread == fresh.thread) attempt.thread = 0;
  }
  list->push_front(std::move(fresh));
  if (list->size() > max_attempts) list->pop_back();
  has_attempts = true;
}

void note_load(const loader::Load& load) {
  // A library that loaded unseen is left to failed_loads(), since it may be a stub of the driver that no hook saw fail.
  if (!has_attempts || !load.in_progress) return;
  const auto list = attempts.lock();
  list->remove_if([&](const Attempt& attempt) {
    return std::ranges::any_of(load.objects, [&](const loader::Object* object) {
      return stem_of(object->name) == stem_of(attempt.load.name);
    });
  });
  for (Attempt& attempt : *list) ++attempt.later_loads;
}

std::optional<FailedLoad> note_complaint(std::string_view complaint) {
  const auto list = attempts.lock();
  const auto own = std::ranges::find(*list, pthread_self(), &Attempt::thread);
  if (own == list->end()) return std::nullopt;
  own->thread = 0;
  own->load.complaint = complaint.substr(0, max_complaint);
  return own->load;
}

void forget_attempts() {
  if (has_attempts.exchange(false)) attempts.lock()->clear();
}

std::vector<FailedLoad> failed_loads() {
  const std::list<Attempt> all = *attempts.lock();
  std::vector<FailedLoad> failed;
  std::vector<std::string_view> found;
  for (const Attempt& attempt : all) {
    if (std::ranges::count(found, stem_of(attempt.load.name)) != 0) continue;
    if (is_loaded(attempt.load.name)) {
      found.push_back(stem_of(attempt.load.name));
      continue;
    }
    failed.push_back(attempt.load);
    failed.back().was_last = attempt.later_loads <= loads_while_dying && Clock::now() - attempt.time < time_to_die;
  }
  return failed;
}

bool any_attempt(bool (*test)(const FailedLoad&)) {
  return has_attempts && std::ranges::any_of(*attempts.lock(), test, &Attempt::load);
}

}  // namespace gpushim::guards
