#pragma once

#include "base/json_fwd.h"
#include "schema/grammar.h"
#include "text/chat/chat_format.h"

namespace hexcast::schema {

// Adds rules for JSON texts that suit the schema, and returns their root. They allow one order of properties and
// little white space. What cannot be enforced is a UsageError.
RuleId schema_rule(Grammar& grammar, const OrderedJson& schema);
// The same for a schema whose references start at `root`.
RuleId schema_rule(Grammar& grammar, const OrderedJson& schema, const OrderedJson& root);
// For all that follows a tool's name in a call, up to the end of its arguments. They are yet to be pruned.
RuleId arguments_rule(Grammar& grammar, const OrderedJson& schema, const CallSyntax& syntax);

// Returns `root`. If nothing is left of it, that is a UsageError.
RuleId pruned(Grammar& grammar, RuleId root);

}  // namespace hexcast::schema
