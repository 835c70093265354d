#include "preload/trail/kernels.h"

#include <unordered_map>

#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "formats/image/kernel_name.h"
#include "preload/driver/queries.h"
#include "preload/images/handed_over.h"
#include "preload/trail/cache.h"
#include "preload/trail/calls.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

// A program that destroys contexts without unloading their modules would otherwise fill the memory.
constexpr size_t max_handles = 1 << 18;

struct Image {
  const void* handle;
  loader::Mapping owner;
  guards::Place place;
};

struct Handle {
  std::shared_ptr<const Image> image;
  std::string name;
};

constinit Shared<std::unordered_map<const void*, Handle>> handles;
constinit Cache<1 << 14> kernels;

uint64_t key_of(const void* handle) { return mixed(0, address_of(handle)); }

Handle known_about(const void* handle) {
  const auto known = handles.lock();
  const auto found = known->find(handle);
  return found != known->end() ? found->second : Handle();
}

void remember(const void* handle, Handle about) {
  const auto known = handles.lock();
  if (known->size() == max_handles) known->clear();
  (*known)[handle] = std::move(about);
  kernels.forget(key_of(handle));
}

// For a handle that came by a call that is not hooked. A launch takes a function or a kernel alike.
Handle ask_about(abi::Function function) {
  const char* name = nullptr;
  const void* parent = nullptr;
  if (abi::Module module = nullptr; calls.function_module(&module, function)) {
    parent = module;
    calls.function_name(&name, function);
  } else {
    std::tie(parent, name) = driver::kernel_origin(reinterpret_cast<abi::Kernel>(function));
  }
  Handle about = known_about(parent);
  about.name = name != nullptr ? name : "";
  return about;
}

TextId describe(abi::Function kernel) {
  Handle about = known_about(kernel);
  if (about.name.empty()) about = ask_about(kernel);
  const std::string path = about.image ? about.image->owner.path() : "";
  const bool is_passed = about.image && guards::only_passed_through(path, about.image->place);
  return store_text(
      cat(about.name.substr(0, image::max_symbol_size), '\0', is_passed ? passed_by_file : held_by_file, path));
}

}  // namespace

void note_image(const driver::Call& call, const driver::ImageLoad& load) {
  const guards::HandedOver what = guards::read_handed_over(call, load);
  Handle about;
  about.image = std::make_shared<Image>(Image{load.handle, what.owner, what.place});
  remember(load.handle, std::move(about));
}

void note_part(const void* part, const void* parent, const char* name) {
  Handle about = known_about(parent);
  if (name != nullptr) about.name = name;
  // Some libraries ask again before each launch.
  if (const Handle before = known_about(part); before.image == about.image && before.name == about.name) return;
  remember(part, std::move(about));
}

void forget_image(const void* image) {
  std::erase_if(*handles.lock(),
                [&](const auto& each) { return each.second.image && each.second.image->handle == image; });
  kernels.clear();
}

void forget_cached_kernels() { kernels.clear(); }

TextId kernel_text(abi::Function kernel) {
  if (const auto known = kernels.find(key_of(kernel))) return *known;
  TextId text = 0;
  if (kernel != nullptr) shielded([&] { kernels.put(key_of(kernel), text = describe(kernel)); });
  return text;
}

}  // namespace gpushim::trail
