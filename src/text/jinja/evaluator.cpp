#include "text/jinja/evaluator.h"

#include <map>
#include <memory>
#include <span>

#include "text/jinja/objects.h"
#include "text/jinja/printing.h"

namespace hexcast::jinja {
namespace {

// The variables of the template, of a macro call or of one round of a loop. An "if" has none of its own.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(const Scope* outer_scope) : outer(outer_scope) {}

  [[nodiscard]] Value look_up(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return Value::undefined(fmt::format("'{}' is undefined", name));
  }

  const Scope* outer;
  std::map<std::string_view, Value> variables;
};

enum class Flow : uint8_t { Next, Break, Continue };

class Evaluator {
 public:
  Evaluator() = default;
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  // Namespaces can form cycles and chains of any length, so all are emptied before any is destroyed.
  ~Evaluator() {
    for (const auto& space : namespaces_) space->clear();
  }

  std::string run(const Body& body, const Entries& variables) {
    Scope globals(nullptr);
    globals.variables["namespace"] =
        Value::function([this](Arguments& arguments) { return make_namespace(arguments); });
    for (const auto& [name, value] : variables) globals.variables[name.string()] = value;
    try {
      return capture(body, *std::make_shared<Scope>(&globals));
    } catch (Fault& fault) {
      fault.line = line_;
      throw;
    }
  }

 private:
  class Level {
   public:
    explicit Level(int& depth) : depth_(&depth) {
      spend();
      if (++depth > kMaxRecursion)
        throw Fault(fmt::format("it recurses over {} deep", kMaxRecursion), Fault::Kind::Limit);
    }
    ~Level() { --*depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    int* depth_;
  };

  std::string capture(const Body& body, Scope& scope) {
    const int line = line_;
    TextBuilder out;
    execute(body, scope, out);
    line_ = line;
    return out.take();
  }

  Flow execute(const Body& body, Scope& scope, TextBuilder& out) {
    const Level level(depth_);
    for (const Statement& statement : body) {
      line_ = statement.line;
      if (const Flow flow = execute(statement, scope, out); flow != Flow::Next) return flow;
    }
    return Flow::Next;
  }

  Flow execute(const Statement& statement, Scope& scope, TextBuilder& out) {
    using enum Statement::Kind;
    switch (statement.kind) {
      case Print:
      case PrintBlock:
        print(out, value_of(statement, scope));
        break;
      case Set:
      case SetBlock:
        assign(statement.expressions[0], value_of(statement, scope), scope);
        break;
      case Macro:
        assign(statement.expressions[0], make_macro(statement, scope), scope);
        break;
      case If:
        return execute_if(statement, scope, out);
      case For:
        return execute_for(statement, evaluate(statement.expressions[1], scope), 1, scope, out);
      case With:
        return execute_with(statement, scope, out);
      case Break:
        return Flow::Break;
      case Continue:
        return Flow::Continue;
    }
    return Flow::Next;
  }

  // What a statement prints or assigns.
  Value value_of(const Statement& statement, Scope& scope) {
    if (!statement.bodies.empty()) captured_ = capture(statement.bodies[0], *std::make_shared<Scope>(&scope));
    return evaluate(statement.expressions.back(), scope);
  }

  Flow execute_if(const Statement& statement, Scope& scope, TextBuilder& out) {
    size_t branch = 0;
    while (branch < statement.expressions.size() && !evaluate(statement.expressions[branch], scope).truthy()) ++branch;
    return branch < statement.bodies.size() ? execute(statement.bodies[branch], scope, out) : Flow::Next;
  }

  Flow execute_with(const Statement& statement, Scope& scope, TextBuilder& out) {
    const auto inner = std::make_shared<Scope>(&scope);
    for (size_t i = 0; i < statement.expressions.size(); i += 2) {
      assign(statement.expressions[i], evaluate(statement.expressions[i + 1], scope), *inner);
    }
    return execute(statement.bodies[0], *inner, out);
  }

  Value visited_by(const Statement& loop, const Value& given, Scope& scope) {
    Value sequence = given.iterated();
    if (loop.expressions.size() == 2) return sequence;
    Scope inner(&scope);
    Values kept;
    for (const Value& item : sequence.items()) {
      assign(loop.expressions[0], item, inner);
      if (evaluate(loop.expressions[2], inner).truthy()) kept.push_back(item);
    }
    return {std::move(kept)};
  }

  // What calling `loop` does in a recursive loop.
  Loop::Recursion recursion(const Statement& statement, int level, Scope& scope) {
    if (!statement.recursive) return nullptr;
    return [this, &statement, level, home = scope.weak_from_this()](const Value& items) -> Value {
      const auto outer = home.lock();
      if (!outer) fail("a loop is called after the end of its block");
      TextBuilder out;
      execute_for(statement, items, level + 1, *outer, out);
      return out.take();
    };
  }

  Flow execute_for(const Statement& statement, const Value& given, int level, Scope& scope, TextBuilder& out) {
    const Value sequence = visited_by(statement, given, scope);
    const auto loop = std::make_shared<Loop>(sequence, level, recursion(statement, level, scope));
    const auto inner = std::make_shared<Scope>(&scope);
    bool finished_a_round = false;  // Jinja runs the "else" unless one was
    for (size_t i = 0; i < sequence.items().size(); ++i) {
      loop->move_to(i);
      inner->variables["loop"] = Value(loop);
      assign(statement.expressions[0], sequence.items()[i], *inner);
      const Flow flow = execute(statement.bodies[0], *inner, out);
      inner->variables.clear();
      if (flow == Flow::Break) break;
      finished_a_round |= flow == Flow::Next;
    }
    return !finished_a_round && statement.bodies.size() > 1 ? execute(statement.bodies[1], *inner, out) : Flow::Next;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    spend_bytes(target.name.size());
    if (target.kind == Expression::Kind::Variable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Expression::Kind::Attribute) {
      const Value owner = evaluate(target.operands[0], scope);
      auto* space = owner.is(Value::Kind::Object) ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
      if (space == nullptr) fail("'{}' is not a namespace, so its attributes cannot be set", target.operands[0].name);
      space->set(target.value.string(), value);
    } else {
      const Value parts = value.iterated();
      if (parts.items().size() != target.operands.size()) {
        fail("cannot unpack {} values into {} names", parts.items().size(), target.operands.size());
      }
      for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.items()[i], scope);
    }
  }

  Value make_namespace(Arguments& arguments) {
    const auto space = namespaces_.emplace_back(std::make_shared<Namespace>());
    for (const auto& [name, value] : take_entries(arguments)) space->set(name.string(), value);
    return Value(space);
  }

  Value make_macro(const Statement& macro, Scope& scope) {
    return Value::function([this, &macro, home = scope.weak_from_this()](Arguments& arguments) -> Value {
      const auto outer = home.lock();
      if (!outer) fail("the macro '{}' is called after the end of its block", macro.expressions[0].name);
      const auto inner = std::make_shared<Scope>(outer.get());
      for (const Expression& parameter : std::span(macro.expressions).subspan(1)) {
        spend_bytes(parameter.keyword.size());
        const auto given = arguments.take_if_given(parameter.keyword);
        inner->variables.emplace(parameter.keyword, given ? *given : evaluate(parameter, *inner));
      }
      if (macro.reads.caller > 0) {
        inner->variables.emplace("caller",
                                 arguments.take_if_named("caller").value_or(Value::undefined("there is no caller")));
      }
      if (macro.reads.varargs > 0)
        inner->variables.emplace("varargs", Value(arguments.take_positional(), Value::Kind::Tuple));
      if (macro.reads.kwargs > 0) inner->variables.emplace("kwargs", Value(arguments.take_named()));
      arguments.finish();
      return capture(macro.bodies[0], *inner);
    });
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    const Level level(depth_);
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    using enum Expression::Kind;
    switch (expression.kind) {
      case Constant:
        return expression.value;
      case Variable:
        spend(expression.name.size() / 16);
        return scope.look_up(expression.name);
      case Captured:
        return captured_;
      case Attribute:
        return get_attribute(operand(0), expression.value);
      case Not:
        return !operand(0).truthy();
      case Choice:
        return operand(operand(1).truthy() ? 0 : 2);
      case And:
      case Or:
        return evaluate_junction(expression, scope);
      case Fold:
      case Compare:
        return evaluate_operators(expression, scope);
      case Call:
      case Apply:
        return evaluate_call(expression, scope);
      default:
        return combine(expression.kind, evaluate_all(expression.operands, scope));
    }
  }

  Values evaluate_all(const std::vector<Expression>& expressions, const Scope& scope) {
    Values values;
    for (const Expression& expression : expressions) values.push_back(evaluate(expression, scope));
    return values;
  }

  static Value combine(Expression::Kind kind, Values parts) {
    using enum Expression::Kind;
    if (kind == Item) return get_item(parts[0], parts[1]);
    if (kind == Slice) return get_slice(parts[0], parts[1], parts[2], parts[3]);
    if (kind != Dict) return {std::move(parts), kind == List ? Value::Kind::List : Value::Kind::Tuple};
    Entries entries;
    for (size_t i = 0; i < parts.size(); i += 2) entries.emplace_back(parts[i], parts[i + 1]);
    return Value(std::move(entries));
  }

  Value evaluate_junction(const Expression& expression, const Scope& scope) {
    Value result;
    for (const Expression& operand : expression.operands) {
      result = evaluate(operand, scope);
      if (result.truthy() == (expression.kind == Expression::Kind::Or)) break;
    }
    return result;
  }

  Value evaluate_operators(const Expression& expression, const Scope& scope) {
    const bool compares = expression.kind == Expression::Kind::Compare;
    Value left = evaluate(expression.operands[0], scope);
    for (size_t i = 0; i < expression.operators.size(); ++i) {
      Value right = evaluate(expression.operands[i + 1], scope);
      Value result = expression.operators[i](left, right);
      if (compares && !result.truthy()) return false;
      left = std::move(compares ? right : result);
    }
    return compares ? Value(true) : left;
  }

  static void add_argument(Arguments& arguments, const std::string& keyword, const Value& value) {
    if (keyword.empty()) {
      arguments.add(value);
    } else if (keyword == "*") {
      const Value all = value.iterated();
      spend(all.items().size() * sizeof(Value));  // steps stand in for the memory, which is not held
      for (const Value& item : all.items()) arguments.add(item);
    } else if (keyword == "**") {
      spend(value.entries().size() * sizeof(Value));
      for (const auto& [name, item] : value.entries()) arguments.add(name.string(), item);
    } else {
      arguments.add(keyword, value);
    }
  }

  Value evaluate_call(const Expression& call, const Scope& scope) {
    const Value subject = evaluate(call.operands[0], scope);
    Arguments arguments;
    for (const Expression& argument : std::span(call.operands).subspan(1)) {
      add_argument(arguments, argument.keyword, evaluate(argument, scope));
    }
    if (call.kind == Expression::Kind::Apply) {
      if (call.builtin == nullptr) fail("there is no filter or test named '{}'", call.name);
      return call_builtin(call.builtin, subject, std::move(arguments));
    }
    Value result = subject.object().call(arguments);
    arguments.finish();
    return result;
  }

  std::vector<std::shared_ptr<Namespace>> namespaces_;
  Value captured_;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace

std::string render(const Body& body, const Entries& variables) { return Evaluator().run(body, variables); }

}  // namespace hexcast::jinja
