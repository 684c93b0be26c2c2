#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/text/jinja/value.h"

namespace winnow::jinja {

struct Expression {
  // The comments list the operands.
  enum class Kind {
    kLiteral,
    kVariable,
    kList,         // the items; also a tuple
    kDict,         // keys and values in turn
    kMember,       // object, key
    kSlice,        // object, start, stop, step
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // condition, then, otherwise
    kOperator,     // left, right
    kFunction,     // the arguments
    kMethod,       // subject, the arguments
    kFilter,       // subject, the arguments
    kTest,         // subject, the arguments
  };

  Kind kind = Kind::kLiteral;
  Value literal;
  std::string name;     // of the variable, the operator or what is called
  std::string keyword;  // if this is passed as `keyword=...`
  std::vector<Expression> operands;
  int height = 0;
};

struct Statement {
  enum class Kind {
    kPrint,  // {{ value }}, and plain text
    kIf,     // if value: body, else: otherwise
    kFor,    // for names in value if filter: body, else: otherwise
    kSet,    // set names[0] = value, or set names[0].names[1] = value
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kPrint;
  int line = 0;
  std::vector<std::string> names;
  Expression value;
  Expression filter;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Block = std::vector<Statement>;

// Errors give the line.
absl::StatusOr<Block> ParseSyntax(std::string_view source);

}  // namespace winnow::jinja
