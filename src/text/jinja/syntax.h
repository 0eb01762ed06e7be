#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace hexcast::jinja {

struct Expression {
  enum class Kind : uint8_t {
    Constant,   // `value`
    Variable,   // `name`
    Captured,   // the text that the body of a "set" or "filter" block wrote
    List,       // items
    Tuple,      // items
    Dict,       // key, value, key, value...
    Attribute,  // container; named by `value`
    Item,       // container, key
    Slice,      // sequence, start, stop, step
    Call,       // function, arguments
    Apply,      // subject, arguments; of `builtin`, which is null if there is no filter or test called `name`
    Not,        // operand
    And,        // two or more
    Or,         // two or more
    Fold,       // two or more, with `operators` between them, from the left
    Compare,    // the same, but true if each neighbouring pair is
    Choice,     // value, condition, value otherwise
  };

  Kind kind = Kind::Constant;
  std::vector<Expression> operands;
  Value value;
  std::string name;
  std::string keyword;  // of an argument that is passed by name; "*" or "**" for one that is unpacked
  std::vector<Operator> operators;
  Builtin builtin = nullptr;
  int height = 0;
};

// How often the names are read that a macro gets only if it reads them.
struct MacroNames {
  size_t caller = 0;
  size_t varargs = 0;
  size_t kwargs = 0;
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  // With the `expressions`, then the `bodies`, that each has.
  enum class Kind : uint8_t {
    Print,       // value
    PrintBlock,  // value, made from the Captured text; body
    If,          // conditions; a body for each, and maybe one more
    For,         // target, sequence, maybe a condition; body, maybe one for "else"
    Set,         // target, value
    SetBlock,    // target, value made from the Captured text; body
    With,        // target, value, target, value...; body
    Macro,       // name, then a default for each parameter, which is its `keyword`; body
    Break,
    Continue,
  };

  Kind kind;
  int line;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
  MacroNames reads;        // of a Macro
  bool recursive = false;  // of a For
};

}  // namespace hexcast::jinja
