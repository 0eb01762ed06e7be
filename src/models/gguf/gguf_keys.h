#pragma once

#include <fmt/format.h>

#include "base/json.h"
#include "base/settings.h"

namespace hexcast::gguf {

inline constexpr const char* kArchitectureKey = "general.architecture";

// The keys of one architecture, which all begin with its name.
struct Keys {
  const Settings& file;
  std::string_view architecture;

  std::string operator()(std::string_view key) const { return fmt::format("{}.{}", architecture, key); }
  // Zero stands for a scale or a window that is not set.
  [[nodiscard]] bool is_set(std::string_view key) const { return file.has((*this)(key)) && file.at((*this)(key)) != 0; }
  [[nodiscard]] double scale(std::string_view key, double fallback = 1) const {
    return is_set(key) ? file.positive((*this)(key)) : fallback;
  }
  [[nodiscard]] int64_t count(std::string_view key, std::optional<int64_t> fallback = {}) const {
    return file.count((*this)(key), fallback);
  }
  // Those that predict further tokens follow the model's own, and are not counted.
  [[nodiscard]] int64_t layers() const {
    const int64_t all = count("block_count"),
                  further = is_set("nextn_predict_layers") ? count("nextn_predict_layers") : 0;
    if (further >= all) throw file.invalid((*this)("nextn_predict_layers"), fmt::format("under {}", all));
    return all - further;
  }
};

}  // namespace hexcast::gguf
