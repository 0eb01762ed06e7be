#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/json_fwd.h"
#include "schema/grammar.h"
#include "text/chat/chat_format.h"

namespace hexcast::schema {

struct Tool {
  std::string name;
  std::shared_ptr<const OrderedJson> parameters;  // a schema, and never null
};

// Adds rules for a call of one of the tools, from its opener to its closer, and returns their root. With `several`, a
// syntax that has a list may hold more calls. What cannot be enforced is a UsageError.
RuleId call_rule(Grammar& grammar, const CallSyntax& syntax, std::span<const Tool> tools, bool several);

}  // namespace hexcast::schema
