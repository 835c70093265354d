// NVIDIA's cards on the PCI bus, whether or not a driver has taken them.
#pragma once

#include <string>
#include <vector>

namespace gpushim::sys {

struct Card {
  std::string address;
  std::string driver;
};

// NVIDIA's GPUs, as the kernel found them.
std::vector<Card> cards_on_bus();
// Whether the kernel still lists that device, and it no longer answers.
bool is_gone_from_bus(const std::string& address);

// For each NVIDIA GPU on the PCI bus, the kernel driver that has it, such as "nouveau"; empty for one that has none.
std::vector<std::string> drivers_of_cards();

}  // namespace gpushim::sys
