#include "machine/pci.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {

std::vector<Card> cards_on_bus() {
  std::vector<Card> cards;
  for (const std::string& address : list_directory("/sys/bus/pci/devices")) {
    const std::string facts = read_file(cat("/sys/bus/pci/devices/", address, "/uevent"));
    // NVIDIA's vendor number, and the class of display controllers: a card's sound device has another.
    if (contains(facts, "PCI_ID=10DE:") && contains(facts, "PCI_CLASS=30")) {
      cards.push_back({address, line_after(facts, "DRIVER=")});
    }
  }
  return cards;
}

bool is_gone_from_bus(const std::string& address) {
  // A read that nothing answers gives all ones. So does a virtual function's vendor number, but not its class.
  std::array<char, 16> start{};
  const Descriptor file(open(cat("/sys/bus/pci/devices/", address, "/config").c_str(), O_RDONLY | O_CLOEXEC));
  return file && read(file.get(), start.data(), start.size()) == std::ssize(start) &&
         std::ranges::count(start, '\xff') == std::ssize(start);
}

std::vector<std::string> drivers_of_cards() {
  std::vector<std::string> drivers;
  for (const Card& card : cards_on_bus()) drivers.push_back(card.driver);
  return drivers;
}

}  // namespace gpushim::sys
