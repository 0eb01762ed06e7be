#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"

namespace hexcast {

// A Snapdragon with an NPU that QNN compiles for.
struct Soc {
  std::string_view name;            // "SM8650"
  std::string_view marketing_name;  // "8 Gen 3", or empty
  uint32_t qnn_id;
  int arch;  // the Hexagon generation: 75 is v75
  int vtcm_mb;
  bool fp16;                      // it belongs to the chip, not to the generation
  bool has_estimates;             // QNN gives cycle estimates for it
  std::array<int, 3> kernel_ids;  // what Linux calls soc_id, which is not QNN's id; unused places are 0
  std::array<std::string_view, 2> aliases;

  [[nodiscard]] bool has_fp16() const { return fp16; }
  [[nodiscard]] bool shares_weights() const { return arch >= 73; }
};

std::span<const Soc> all_socs();

// By any of its names, whatever the letter case and spacing, with or without "Snapdragon" or a grade such as "-AC".
// An unknown name is an Error.
const Soc& find_soc(std::string_view name);

// What a system says of its chip. Any part may be missing.
struct ChipFacts {
  std::string family;  // this and the next are from /sys/devices/soc0
  int kernel_id = 0;
  std::string model;  // Android's ro.soc.model, Windows' name for the processor, or the file "machine" there

  [[nodiscard]] bool is_snapdragon() const;
  // Android may hide what its chip is.
  [[nodiscard]] bool may_be_snapdragon() const;
  // Null if it is no Snapdragon of the table.
  [[nodiscard]] const Soc* soc() const;
  // For a chip that is not in the table. The NPU tells its generation and its VTCM when a binary is loaded, but not
  // whether it has fp16, so it is an Error to take a part of another number for one whose fp16 it may lack.
  void check_taken_for(const Soc& named) const;
  // Such as "SM8250 (soc_id 356)".
  [[nodiscard]] std::string text() const;
};

ChipFacts chip_in_sysfs(const fs::path& folder);
ChipFacts local_chip();
inline const Soc* local_soc() { return local_chip().soc(); }
// On what may be a Snapdragon but is none of the table, takes the user's word for it, for the rest of the process.
void name_local_soc(std::string_view name);

}  // namespace hexcast
