#pragma once

#include "runtime/decoder/drafter.h"

namespace hexcast {

class ScriptedDrafter : public Drafter {
 public:
  using Script = std::function<std::vector<Draft>(std::span<const int32_t> text)>;
  explicit ScriptedDrafter(Script script) : script_(std::move(script)) {}

  std::span<const Draft> draft(std::span<const int32_t> text, size_t room, size_t /*sharers*/) override {
    drafts_ = script_(text);
    return std::span(drafts_).first(std::min(room, drafts_.size()));
  }

 private:
  Script script_;
  std::vector<Draft> drafts_;
};

}  // namespace hexcast
