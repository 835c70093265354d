#include "preload/images/repair.h"

#include <algorithm>

#include "base/stack.h"
#include "base/text.h"
#include "formats/elf/file.h"
#include "formats/image/ptx.h"
#include "formats/image/unpack.h"
#include "model/images/ptx_repair.h"
#include "preload/driver/queries.h"
#include "preload/images/handed_over.h"

namespace gpushim::guards {
namespace {

class Repairer {
 public:
  // `targets` are the GPUs that cannot use the image as it is.
  Repairer(Repair& repair, std::vector<image::Target> targets) : repair_(repair), targets_(std::move(targets)) {}

  // The repaired copy of a fatbin or of bare PTX. One that needs nothing is given back.
  Bytes repaired(Bytes original) {
    const image::Image parsed = image::parse(original);
    const bool is_needed = std::ranges::any_of(
        targets_, [&](const image::Target& target) { return fit(parsed, target) == image::Fit::ptx_too_new; });
    if (!is_needed) return original;
    return repair_.images.emplace_back(
        parsed.format == image::Format::ptx
            ? relabelled(parsed.entries[0]).value_or("")
            : image::with_ptx_replaced(original, repair_.to,
                                       [&](const image::Entry& entry) { return relabelled(entry); }));
  }

 private:
  // Every entry that suits one of the GPUs is relabelled, so the driver chooses among them as a newer one would.
  std::optional<std::string> relabelled(const image::Entry& entry) {
    const auto suits = [&](const image::Target& target) { return fit(entry, target) == image::Fit::ptx_too_new; };
    if (repair_.declined || std::ranges::none_of(targets_, suits)) return std::nullopt;
    repair_.from = std::max(repair_.from, entry.isa);
    repair_.ptx_bytes += entry.unpacked_size;
    repair_.declined = rules::obstacle_to_healing(entry, *targets_[0].driver);
    if (!repair_.declined && repair_.ptx_bytes > rules::max_healed_bytes) {
      repair_.declined =
          cat("the image has more than ", rules::max_healed_bytes >> 20, " MiB of PTX, which is the limit");
    }
    if (repair_.declined) return std::nullopt;

    // Opening zstd takes the loader's lock under the runtime's, as the driver is about to do for its own compiler.
    sys::Unpacker unpacker(nullptr, rules::max_healed_bytes);
    std::optional<Bytes> code;
    on_large_stack([&] { code = code_of(entry, unpacker.as_function()); });
    auto text = code ? image::with_version(*code, repair_.to) : std::nullopt;
    if (!text) repair_.declined = unpacker.failure() ? unpacker.failure()->why : "the PTX cannot be read";
    return text;
  }

  Repair& repair_;
  std::vector<image::Target> targets_;
};

// The linker takes an object as the fatbin inside it. Of an archive it takes only the members that are called.
std::optional<Bytes> fatbin_in_object(Bytes bytes) {
  const elf::File object(bytes);
  const auto* section = object.find("__nv_relfatbin");
  const auto contents = section != nullptr ? object.contents(*section) : std::nullopt;
  return contents && image::fatbin_size(*contents) == contents->size() ? contents : std::nullopt;
}

void repair_given(const Given& given, Repairer& repairer, Repair& repair) {
  const bool is_image = image::parse(given.bytes).format != image::Format::unknown;
  const auto original = is_image ? given.bytes : fatbin_in_object(given.bytes);
  if (!original) {
    repair.declined = "it is an archive, or an object with several fatbins; give the linker each object by itself";
    return;
  }
  const Bytes main = repairer.repaired(*original);
  repair.replacement = {main.data(), main.size(), image::fatbin_size(main).has_value()};
  if (!given.wrapper) return;
  for (const Bytes input : given.link_inputs) repair.link_inputs.push_back(address_of(repairer.repaired(input).data()));
  repair.link_inputs.push_back(0);
  repair.wrapper = *given.wrapper;
  repair.wrapper.fatbin = address_of(main.data());
  if (!given.link_inputs.empty()) repair.wrapper.linked_from = address_of(repair.link_inputs.data());
  repair.replacement.data = &repair.wrapper;
}

}  // namespace

std::shared_ptr<const Repair> repair_for(const driver::ImageLoad& load, const std::vector<image::Target>& targets) {
  std::shared_ptr<Repair> repair;
  with_given(load, Text::whole, [&](const Given& given) {
    std::vector<image::Target> needing = targets;
    std::erase_if(needing,
                  [&](const image::Target& target) { return fit(given.image, target) != image::Fit::ptx_too_new; });
    if (needing.empty()) return;
    repair = std::make_shared<Repair>();
    for (const image::Target& target : needing) repair->archs.insert(target.arch);
    repair->to = image::newest_isa_of(*needing[0].driver);
    repair->declined = rules::obstacle_to_linking(given.link_inputs, needing[0]);
    Repairer repairer(*repair, std::move(needing));
    if (!repair->declined) repair_given(given, repairer, *repair);
    if (!repair->declined && !repair->images.empty()) return;
    repair->replacement = {};
    repair->images.clear();
  });
  return repair;
}

std::string compilers_reason(const Repair& repair) {
  // The call that gives a log does not link. The list of inputs ends in a null.
  if (repair.link_inputs.size() > 1) return "the driver could not compile and link its device-linked parts";
  const std::string log = driver::compile_errors(repair.replacement.data);
  // Such as "ptxas application ptx input, line 9; error   : Feature 'x' requires PTX ISA .version 9.1 or later".
  for (const std::string_view line : split(log, "\n")) {
    const size_t colon = line.find(" : ");
    if (colon == std::string_view::npos || contains(line.substr(0, colon), "warning")) continue;
    return std::string(trim(line.substr(colon + 3)));
  }
  return log.empty() ? "the compiler gave no reason" : std::string(trim(log));
}

}  // namespace gpushim::guards
