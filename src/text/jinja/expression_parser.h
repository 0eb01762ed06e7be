#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace hexcast::jinja {

// Of brackets and blocks, and of chains such as a.b.c or a|b|c.
inline constexpr int kMaxNesting = 128;

// A position among a template's tokens, and the grammar of the expressions there.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // One more level of nesting, while it lives.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    ~Level() { --*depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    int* depth_;
  };

  [[nodiscard]] const Token& peek(size_t ahead = 0) const;
  const Token& next();
  // These three look for a name or a symbol.
  [[nodiscard]] bool at(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const std::string& expect(Token::Kind kind, std::string_view description);

  Expression expression();
  // An expression that leaves a following "if" alone.
  Expression disjunction();
  // One `member`, or a tuple of several without brackets.
  Expression tuple(Expression (ExpressionParser::*member)() = &ExpressionParser::expression);
  // What can be assigned to.
  Expression target();
  Expression filter(Expression subject);

  // In Jinja, an unknown filter or test under a condition is a fault only if it is reached. So they are collected, and
  // those of a conditional part are forgotten after it.
  std::vector<Fault>& unknown_builtins() { return unknown_builtins_; }
  void forget_unknown_builtins_from(size_t count);

  // So far.
  [[nodiscard]] MacroNames macro_names() const { return macro_names_; }

 private:
  [[noreturn]] void unexpected(std::string_view wanted) const;
  void attach(Expression& parent, Expression operand) const;
  [[nodiscard]] Expression wrap(Expression::Kind kind, Expression operand) const;

  Expression junction(Expression::Kind kind);
  Expression negation();
  Expression operation(size_t precedence);
  Operator accept_operator(size_t precedence);
  Expression unary(bool with_filters);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  Expression apply(Expression subject, std::string_view what, Builtin (*find)(std::string_view));
  void add_arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  std::vector<Fault> unknown_builtins_;
  MacroNames macro_names_;
};

}  // namespace hexcast::jinja
