#include "schema/json_guide.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "schema/automaton.h"
#include "schema/schema_grammar.h"
#include "schema/speller.h"

namespace hexcast::schema {

struct JsonGuide::Walk {
  struct Position {
    Automaton::State state;
    uint32_t fenced = 0;  // how much of the fence lies just behind
  };

  Position step(Position from, char byte) {
    const Automaton::State next = automaton.step(from.state, byte);
    if (fence.empty()) return {next};
    if (byte == kAfterFence) return {Automaton::kRefused};
    // A fence has its first byte only once.
    const uint32_t fenced = byte == fence[from.fenced] ? from.fenced + 1 : byte == fence[0] ? 1 : 0;
    return fenced == fence.size() ? Position{automaton.step(next, kAfterFence)} : Position{next, fenced};
  }

  Position after(std::string_view bytes) {
    Position reached = at;
    for (const char byte : bytes) reached = step(reached, byte);
    return reached;
  }

  std::shared_ptr<const TokenIndex> tokens;
  Automaton automaton;
  std::string_view fence;
  Position at{automaton.start()};
};

JsonGuide::JsonGuide(std::shared_ptr<const TokenIndex> tokens, const OrderedJson& schema) {
  auto grammar = std::make_shared<Grammar>();
  const RuleId root = schema_rule(*grammar, schema);
  walk_ = std::make_unique<Walk>(Walk{std::move(tokens), Automaton(std::move(grammar), root)});
}

JsonGuide::JsonGuide(std::shared_ptr<const TokenIndex> tokens, const CallSyntax& syntax, std::span<const Tool> tools,
                     bool several) {
  auto grammar = std::make_shared<Grammar>();
  const RuleId root = call_rule(*grammar, syntax, tools, several);
  walk_ = std::make_unique<Walk>(Walk{std::move(tokens), Automaton(std::move(grammar), root), syntax.fence});
}

JsonGuide::JsonGuide(std::unique_ptr<Walk> walk) : walk_(std::move(walk)) {}
JsonGuide::JsonGuide(JsonGuide&& other) noexcept = default;
JsonGuide& JsonGuide::operator=(JsonGuide&& other) noexcept = default;
JsonGuide::~JsonGuide() = default;

size_t JsonGuide::grammar_bytes() const { return walk_->automaton.grammar().bytes(); }

JsonGuide JsonGuide::anew() const {
  return JsonGuide(std::make_unique<Walk>(Walk{walk_->tokens, walk_->automaton.anew(), walk_->fence}));
}

bool JsonGuide::allows(int32_t token) const {
  if (std::ranges::count(walk_->tokens->stop_tokens, token) != 0) return walk_->automaton.may_end(walk_->at.state);
  const std::string& bytes = walk_->tokens->bytes[token];
  return !bytes.empty() && walk_->after(bytes).state != Automaton::kRefused;
}

void JsonGuide::forbid_others(std::span<float> logits) const {
  const TokenIndex& tokens = *walk_->tokens;
  std::vector<bool> allowed(logits.size());
  std::vector<Walk::Position> path{walk_->at};  // along the entry before, up to where it was refused
  for (const auto [token, shared] : tokens.sorted) {
    if (shared >= path.size()) continue;
    path.resize(shared + 1);
    const std::string& bytes = tokens.bytes[token];
    while (path.size() <= bytes.size()) {
      const Walk::Position next = walk_->step(path.back(), bytes[path.size() - 1]);
      if (next.state == Automaton::kRefused) break;
      path.push_back(next);
    }
    allowed[token] = path.size() > bytes.size();
  }
  for (const int32_t token : tokens.stop_tokens) allowed[token] = allows(token);
  if (std::find(allowed.begin(), allowed.end(), true) == allowed.end()) {
    throw UsageError("the model has no token for the text that the schema demands next",
                     "keep the schema's names and values to characters that the model can write");
  }
  for (size_t token = 0; token < logits.size(); ++token) {
    if (!allowed[token]) logits[token] = -std::numeric_limits<float>::infinity();
  }
}

void JsonGuide::accept(int32_t token) {
  if (!allows(token)) throw internal_error("a token was drawn that the schema forbids");
  catch_up(walk_->tokens->bytes[token]);
}

bool JsonGuide::catch_up(std::string_view text) {
  const auto [state, fenced] = walk_->after(text);
  if (state != Automaton::kRefused) walk_->at = {walk_->automaton.forget_others(state), fenced};
  return state != Automaton::kRefused;
}

bool JsonGuide::is_finished() const { return !walk_->automaton.may_go_on(walk_->at.state); }

}  // namespace hexcast::schema
