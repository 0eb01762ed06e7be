#include "text/jinja/budget.h"

#include <utility>

#include "text/jinja/fault.h"
#include "text/utf8.h"

namespace hexcast::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget() : outer_(std::exchange(current_budget, this)) {}

Budget::~Budget() { current_budget = outer_; }

void spend(size_t steps) {
  if (current_budget != nullptr && (current_budget->steps_ += steps) > kMaxSteps) {
    throw Fault(fmt::format("it takes over {} steps", kMaxSteps), Fault::Kind::Limit);
  }
}

Held::Held(size_t bytes) : budget_(current_budget) { add(bytes); }

Held::~Held() {
  if (budget_ != nullptr) budget_->held_ -= bytes_;
}

void Held::add(size_t bytes) {
  if (budget_ == nullptr) return;
  if (bytes > kMaxHeldBytes - budget_->held_) {
    throw Fault(fmt::format("it needs over {} MiB of memory", kMaxHeldBytes >> 20U), Fault::Kind::Limit);
  }
  spend_bytes(bytes);
  budget_->held_ += bytes;
  bytes_ += bytes;
}

TextBuilder& TextBuilder::operator+=(std::string_view part) {
  if (text_.size() + part.size() > kMaxTextBytes) {
    throw Fault(fmt::format("it writes over {} MiB", kMaxTextBytes >> 20U), Fault::Kind::Limit);
  }
  held_.add(part.size());
  text_ += part;
  return *this;
}

void TextBuilder::append(char32_t code) {
  std::string character;
  text::append_utf8(character, code);
  *this += character;
}

void TextBuilder::repeat(std::string_view part, size_t times) {
  for (size_t i = 0; i < times && !part.empty(); ++i) *this += part;
}

}  // namespace hexcast::jinja
