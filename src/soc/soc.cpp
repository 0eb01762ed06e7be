#include "soc/soc.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <fstream>
#include <string>

#include "base/error.h"
#include "base/platform.h"

namespace hexcast {
namespace {

// One row for each id of QNN's. The VTCM of the X Elite and the X2 Elite is unconfirmed: they are given what the
// phones of their generation have. fp16 is QNN's own answer, but for the SM8350, whose users report that it has none.
// clang-format off
constexpr auto kSocs = std::to_array<Soc>({
    // name      marketing name   QNN  arch VTCM fp16   estimates kernel ids   aliases
    {"SM8350",   "888",           30,  68,  4,   false, false, {415},           {"888+"}},
    {"SM7325",   "778G",          35,  68,  2,   false, false, {475, 499},      {"778G+", "782G"}},
    {"SC8280X",  "8cx Gen 3",     37,  68,  4,   false, false, {449}},
    {"QCS6490",  "",              93,  68,  2,   false, false, {497, 498},      {"QCM6490"}},
    {"SA8295",   "",              39,  68,  8,   true,  false, {460},           {"SA8295P"}},
    {"SM8450",   "8 Gen 1",       36,  69,  8,   true,  false, {457, 480, 482}},
    {"SM8475",   "8+ Gen 1",      42,  69,  8,   true,  false, {530, 531, 540}, {"8 Plus Gen 1"}},
    {"SM7450",   "7 Gen 1",       41,  69,  2,   true,  false, {}},
    {"SM7475",   "7+ Gen 2",      54,  69,  4,   false, false, {}},
    {"SXR2230P", "XR2 Gen 2",     53,  69,  8,   true,  false, {},              {"SXR2230"}},
    {"SM8550",   "8 Gen 2",       43,  73,  8,   true,  false, {519}},
    {"SM8635",   "8s Gen 3",      68,  73,  4,   false, false, {}},
    {"SM8735",   "8s Gen 4",      85,  73,  8,   false, false, {}},
    {"SM7435",   "7s Gen 2",      61,  73,  2,   false, false, {}},
    {"SM7550",   "7 Gen 3",       64,  73,  2,   false, false, {}},
    {"SM7635",   "7s Gen 3",      73,  73,  2,   false, false, {636}},
    {"SM7675",   "7+ Gen 3",      70,  73,  4,   false, false, {}},
    {"SM7750",   "7 Gen 4",       86,  73,  4,   false, false, {659}},
    {"SM6450",   "6 Gen 1",       50,  73,  2,   false, false, {}},
    {"SM6475",   "6 Gen 3",       76,  73,  2,   false, false, {}},
    {"SM6650",   "6 Gen 4",       74,  73,  2,   false, false, {640, 641}},
    {"SA8255",   "",              52,  73,  8,   true,  true,  {532, 534},      {"SA8255P", "SA8775"}},
    {"QCS6690",  "",              78,  73,  2,   false, false, {657, 658},      {"QCM6690"}},
    {"QCS8550",  "",              66,  73,  8,   true,  false, {603, 604},      {"QCM8550"}},
    {"QCS9100",  "",              77,  73,  8,   true,  true,  {667, 676},      {"QCS9075"}},
    {"SC8380XP", "X Elite",       60,  73,  8,   true,  false, {555},           {"X1E80100", "X Plus"}},
    {"SM8650",   "8 Gen 3",       57,  75,  8,   true,  false, {557}},
    {"QCS8300",  "",              82,  75,  8,   true,  false, {674, 675},      {"QCS8275"}},
    {"QCS8625",  "",              90,  75,  8,   true,  false, {}},
    {"SM8750",   "8 Elite",       69,  79,  8,   true,  false, {618, 639},      {"SM8750P"}},
    {"SXR2330P", "",              75,  79,  8,   true,  false, {},              {"SXR2330"}},
    {"SM8845",   "8 Gen 5",       97,  81,  8,   true,  false, {685}},
    {"SM8850",   "8 Elite Gen 5", 87,  81,  8,   true,  false, {660}},
    {"SA8797",   "",              72,  81,  16,  true,  true,  {690},           {"SA8797P", "SA8397"}},
    {"SC8480XP", "X2 Elite",      88,  81,  8,   true,  false, {},              {"X2 Elite Extreme", "X2 Plus"}},
    {"SM8975",   "",              103, 85,  12,  true,  false, {707}},
});
// clang-format on

// In lower case, without spacing or the words that advertising adds. A plus counts: the 8+ Gen 1 is not the 8 Gen 1.
std::string normalized(std::string_view name) {
  std::string key;
  for (const unsigned char c : name.substr(0, name.find('@'))) {
    if (std::isalnum(c) != 0 || c == '+' || c == '(' || c == ')') key += static_cast<char>(std::tolower(c));
  }
  for (const std::string_view word :
       {"(r)", "(tm)", "(", ")", "qualcomm", "snapdragon", "dragonwing", "mobileplatform", "forgalaxy"}) {
    for (size_t at = key.find(word); at != std::string::npos; at = key.find(word)) key.erase(at, word.size());
  }
  if (const size_t at = key.find("plus"); at != std::string::npos) key.replace(at, 4, "+");
  if (key.ends_with("5g")) key.resize(key.size() - 2);
  return key;
}

bool is_part_number(std::string_view name) {
  return std::ranges::any_of(std::array{"SM", "SDM", "QCS", "QCM", "SA", "SXR"}, [&](std::string_view series) {
    return name.size() > series.size() && name.starts_with(series) && std::isdigit(name[series.size()]) != 0;
  });
}

// What may follow a part number, as in SM8650P, SM8650-AC and SM8750-3-AB: a grade of the same die.
bool is_grade(std::string_view rest) {
  constexpr size_t kLongest = 3;
  return rest.size() <= kLongest && (rest.empty() || std::isalpha(rest.back()) != 0);
}

// A laptop's chip goes by its speed grade, such as X1E-78-100 or X1P42100.
std::string_view laptop_chip(std::string_view key) {
  constexpr size_t kDigits = 5;
  if (!key.starts_with("x1") && !key.starts_with("x2")) return {};
  const std::string_view number = key.substr(key.size() > 2 && (key[2] == 'e' || key[2] == 'p') ? 3 : 2);
  if (number.size() != kDigits || number.find_first_not_of("0123456789") != std::string_view::npos) return {};
  return key[1] == '1' ? "sc8380xp" : "sc8480xp";
}

const Soc* soc_named(std::string_view given) {
  std::string key = normalized(given);
  if (const std::string_view laptop = laptop_chip(key); !laptop.empty()) key = laptop;
  for (const Soc& soc : kSocs) {
    for (const std::string_view name : {soc.name, soc.marketing_name, soc.aliases[0], soc.aliases[1]}) {
      const std::string known = normalized(name);
      if (known.empty() || !key.starts_with(known)) continue;
      if (key == known || ((name == soc.name || is_part_number(name)) && is_grade(key.substr(known.size()))))
        return &soc;
    }
  }
  return nullptr;
}

std::atomic<const Soc*> named_soc = nullptr;

}  // namespace

std::span<const Soc> all_socs() { return kSocs; }

const Soc& find_soc(std::string_view name) {
  if (const Soc* soc = soc_named(name)) return *soc;
  // No chip is offered in its place: the SM8635, the SM8650 and the SM8750 are of three generations.
  throw Error(fmt::format("unknown SoC \"{}\"", name),
              "give a name that `hexcast socs` lists; a phone tells its own to `adb shell getprop ro.soc.model`. A "
              "chip with a similar name may have another NPU, so for one that is not listed leave out --soc and use "
              "the CPU");
}

bool ChipFacts::is_snapdragon() const {
  // Android gives only the part number, and may hide sysfs from apps.
  return family == "Snapdragon" || model.find("Snapdragon") != std::string::npos || is_part_number(model);
}

bool ChipFacts::may_be_snapdragon() const {
  return is_snapdragon() || (kHostSystem == HostSystem::Android && model.empty() && family.empty());
}

const Soc* ChipFacts::soc() const {
  if (!is_snapdragon()) return nullptr;  // other makers number their chips in the same file
  for (const Soc& soc : kSocs) {
    if (kernel_id != 0 && std::ranges::count(soc.kernel_ids, kernel_id) != 0) return &soc;
  }
  // Windows names a laptop's chip by its speed grade, as in "Snapdragon(R) X Elite - X1E78100 - Qualcomm(R) Oryon".
  for (const auto& [grade, name] : {std::pair(" X1", "SC8380XP"), std::pair(" X2", "SC8480XP")}) {
    if (model.find(grade) != std::string::npos) return &find_soc(name);
  }
  return soc_named(model);
}

void ChipFacts::check_taken_for(const Soc& named) const {
  const auto lacks_fp16 = [&](const Soc& other) { return other.arch == named.arch && !other.has_fp16(); };
  if (!is_part_number(model) || !named.has_fp16() || std::ranges::none_of(kSocs, lacks_fp16)) return;
  throw Error(fmt::format("the {} cannot be taken for the {}, which has fp16: not every Hexagon v{} has", text(),
                          named.name, named.arch),
              "leave out --soc, and use the CPU");
}

std::string ChipFacts::text() const {
  const std::string name = !model.empty() ? model : !family.empty() ? family : "unknown chip";
  return kernel_id == 0 ? name : fmt::format("{} (soc_id {})", name, kernel_id);
}

ChipFacts chip_in_sysfs(const fs::path& folder) {
  ChipFacts chip;
  std::ifstream(folder / "family") >> chip.family;
  std::ifstream(folder / "soc_id") >> chip.kernel_id;
  std::ifstream(folder / "machine") >> chip.model;
  return chip;
}

ChipFacts local_chip() {
  if (const Soc* named = named_soc) return {.family = "Snapdragon", .model = std::string(named->name)};
  ChipFacts chip = chip_in_sysfs("/sys/devices/soc0");
  if (std::string model = processor_model(); !model.empty()) chip.model = std::move(model);
  return chip;
}

void name_local_soc(std::string_view name) {
  const ChipFacts chip = local_chip();
  if (name.empty() || !chip.may_be_snapdragon() || chip.soc() != nullptr) return;
  chip.check_taken_for(find_soc(name));
  named_soc = &find_soc(name);
}

}  // namespace hexcast
