// Properties of the parsers and of the rule for whole libraries, over seeded random input.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/text.h"
#include "formats/image/fatbin.h"
#include "model/images/library_verdict.h"

namespace gpushim::image {
namespace {

constexpr std::array archs = {52, 61, 70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120};
constexpr int rounds = 500;

template <class T>
void put(std::string& bytes, size_t offset, T value) {
  std::memcpy(&bytes[offset], &value, sizeof(T));
}

class ImageProperty : public testing::TestWithParam<int> {
 protected:
  size_t below(size_t limit) { return random_() % limit; }
  int any_arch() { return archs[below(archs.size())]; }

  std::vector<Entry> any_entries() {
    std::vector<Entry> entries(1 + below(5));
    for (Entry& entry : entries) {
      entry.kind = below(3) == 0 ? Kind::ptx : Kind::cubin;
      entry.arch = any_arch();
      entry.variant = entry.arch >= 90 ? static_cast<Variant>(below(3)) : Variant::plain;
      entry.packing = below(2) == 0 ? Packing::zstd : Packing::lz4;
      if (entry.kind == Kind::ptx) entry.isa = {7 + static_cast<int>(below(3)), static_cast<int>(below(6))};
      // Too small to show kernels, or large enough; but never so far apart that the small one counts as a stub.
      entry.unpacked_size = below(4) == 0 ? 100 : 1 << 15;
    }
    return entries;
  }

  // Written from the format's offsets, and not with the parser's own struct.
  std::string fatbin_of(const std::vector<Entry>& entries) {
    std::string bytes = cat(fatbin_signature, std::string(8, '\0'));
    for (const Entry& entry : entries) {
      const size_t at = bytes.size();
      const uint32_t header = 64 + 8 * below(11);
      const uint64_t payload = 8 * (1 + below(4));
      constexpr std::array<uint64_t, 3> variant_flags = {0, 0x100000, 0x200000};
      bytes.resize(at + header + payload);
      put<uint16_t>(bytes, at, entry.kind == Kind::ptx ? 1 : 2);
      put(bytes, at + 4, header);
      put(bytes, at + 8, payload);
      put<uint16_t>(bytes, at + 24, entry.isa.minor);
      put<uint16_t>(bytes, at + 26, entry.isa.major);
      put<uint32_t>(bytes, at + 28, entry.arch);
      put(bytes, at + 40,
          variant_flags[static_cast<size_t>(entry.variant)] | (entry.packing == Packing::zstd ? 0x8000 : 0x2000));
      put(bytes, at + 56, entry.unpacked_size);
    }
    put<uint64_t>(bytes, 8, bytes.size() - fatbin_header_size);
    return bytes;
  }

  std::vector<std::string> any_fatbins() {
    std::vector<std::string> fatbins(1 + below(7));
    std::ranges::generate(fatbins, [&] { return fatbin_of(any_entries()); });
    return fatbins;
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
};

Verdict verdict_on(const std::string& section, const Target& target) {
  Library library;
  library.read_fatbins(section);
  return rules::judge(library, target).value().overall;
}

TEST_P(ImageProperty, AFatbinReadsBackAsWritten) {
  const auto fields = [](const Entry& entry) {
    return cat(name_of(entry), ' ', entry.isa.text(), ' ', static_cast<int>(entry.packing), ' ', entry.unpacked_size);
  };
  for (int round = 0; round < rounds; ++round) {
    const auto entries = any_entries();
    const Image image = parse(fatbin_of(entries) + "anything may follow");
    ASSERT_EQ(image.error, std::nullopt);
    ASSERT_TRUE(std::ranges::equal(entries, image.entries, {}, fields, fields));
  }
}

TEST_P(ImageProperty, EveryTruncationIsAnError) {
  const std::string whole = fatbin_of(any_entries());
  for (size_t size = 0; size < whole.size(); ++size) ASSERT_TRUE(parse(Bytes(whole).substr(0, size)).error) << size;
}

TEST_P(ImageProperty, CorruptionNeverLeadsOutsideTheInput) {
  for (int round = 0; round < 20 * rounds; ++round) {
    std::string bytes = fatbin_of(any_entries());
    const std::array<uint32_t, 4> values = {0, 8, UINT32_MAX, static_cast<uint32_t>(below(512))};
    put(bytes, 4 * below(bytes.size() / 4), values[below(values.size())]);
    for (const Entry& entry : parse(bytes).entries) {
      ASSERT_TRUE(slice(bytes, entry.payload.data() - bytes.data(), entry.payload.size()));
    }
  }
}

TEST_P(ImageProperty, SpacingAndCommentsDoNotChangePtx) {
  constexpr std::array gaps = {" ", "\t", "\r\n", "\n\n", " // .target sm_52 .entry no\n", "/* .version 1.0\n*/"};
  for (int round = 0; round < rounds; ++round) {
    const int arch = any_arch();
    std::string text;
    for (const std::string& word : std::vector<std::string>{".version", "8.4", ".target", cat("sm_", arch, 'a'),
                                                            ".visible", ".entry", "k", "()"}) {
      text += cat(gaps[below(gaps.size())], word);
    }
    const Image image = parse(text);
    ASSERT_EQ(describe(image.entries), cat("no cubin; PTX for compute_", arch, 'a')) << text;
    ASSERT_EQ(image.entries[0].isa.text(), "8.4");
    ASSERT_EQ(join(kernel_names(Kind::ptx, text, 9).value()), "k");
  }
}

TEST_P(ImageProperty, TheSearchFindsEachFatbinAmongOtherData) {
  for (int round = 0; round < rounds; ++round) {
    const auto fatbins = any_fatbins();
    std::string data;
    for (const std::string& fatbin : fatbins) data += cat(fatbin_signature, std::string(8 + below(9), 'x'), fatbin);
    const std::string section = join(fatbins, "");
    Library searched;
    Library declared;
    searched.search(data);
    declared.read_fatbins(section);
    ASSERT_EQ(searched.damage(), std::nullopt);
    ASSERT_EQ(describe(searched.all_entries()), describe(declared.all_entries()));
  }
}

TEST_P(ImageProperty, OrderPaddingAndRepeatsDoNotChangeAVerdict) {
  for (int round = 0; round < rounds; ++round) {
    auto fatbins = any_fatbins();
    const Target target{any_arch(), Version{12, 4}};
    const Verdict before = verdict_on(join(fatbins, ""), target);
    fatbins.push_back(fatbins[below(fatbins.size())]);
    std::shuffle(fatbins.begin(), fatbins.end(), random_);
    ASSERT_EQ(verdict_on(join(fatbins, std::string(8, '\0')), target), before);
  }
}

TEST_P(ImageProperty, AVerdictAgreesWithItsFatbins) {
  for (int round = 0; round < rounds; ++round) {
    const auto fatbins = any_fatbins();
    const Target target{any_arch(), Version{12, 4}};
    const auto usable =
        std::ranges::count_if(fatbins, [&](Bytes bytes) { return is_usable(fit(parse(bytes), target)); });
    const Verdict verdict = verdict_on(join(fatbins, ""), target);
    if (verdict == Verdict::unknown) continue;
    ASSERT_EQ(verdict == Verdict::unrunnable, usable == 0);
    ASSERT_FALSE(verdict == Verdict::partial && usable == std::ssize(fatbins));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, ImageProperty, testing::Range(1, 5));

}  // namespace
}  // namespace gpushim::image
