#include "schema/call_grammar.h"

#include "schema/schema_grammar.h"
#include "schema/speller.h"

namespace hexcast::schema {

RuleId call_rule(Grammar& grammar, const CallSyntax& syntax, std::span<const Tool> tools, bool several) {
  Speller speller(grammar, syntax.fence);
  const RuleId gap = speller.gap();
  std::vector<RuleId> ways;
  for (const Tool& tool : tools)
    ways.push_back(grammar.sequence({grammar.literal(tool.name), arguments_rule(grammar, *tool.parameters, syntax)}));
  RuleId calls = grammar.sequence({grammar.literal(syntax.before_name), grammar.choice(std::move(ways))});
  if (syntax.is_list) {
    const RuleId more =
        grammar.repeat(grammar.sequence({grammar.literal(","), gap, calls}), 0, several ? kUnbounded : 0);
    calls = grammar.sequence({grammar.literal("["), calls, more, grammar.literal("]")});
  }
  if (syntax.opener.empty()) return pruned(grammar, calls);
  const RuleId opener = grammar.sequence({grammar.literal(syntax.opener), gap});
  return pruned(grammar, grammar.sequence({syntax.before_name.starts_with('<') ? grammar.optional(opener) : opener,
                                           calls, gap, grammar.literal(syntax.closer)}));
}

}  // namespace hexcast::schema
