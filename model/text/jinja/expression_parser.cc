#include "model/text/jinja/expression_parser.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"

namespace winnow::jinja {
namespace {

using ExpressionKind = Expression::Kind;

Expression Literal(Value value) { return {.literal = std::move(value)}; }

// Jinja's grammar, from the loosest rule to the tightest.
class Parser {
 public:
  explicit Parser(TokenStream& tokens) : tokens_(tokens) {}

  Expression Conditional() {
    const TokenStream::Nesting nesting(tokens_);
    Expression value = Or();
    while (tokens_.TakeIf("if")) {
      Expression condition = Or();
      Expression otherwise = tokens_.TakeIf("else") ? Conditional() : Literal({});
      value = Node(ExpressionKind::kConditional, "", std::move(condition), std::move(value),
                   std::move(otherwise));
    }
    return value;
  }

  Expression Or() { return Chain(ExpressionKind::kOr, {"or"}, &Parser::And); }

 private:
  Expression And() { return Chain(ExpressionKind::kAnd, {"and"}, &Parser::Not); }

  Expression Not() {
    if (!tokens_.TakeIf("not")) return Comparison();
    const TokenStream::Nesting nesting(tokens_);
    return Node(ExpressionKind::kNot, "", Not());
  }

  Expression Comparison() {
    Expression left = Sum();
    const bool negated = tokens_.At("in", 1) && tokens_.TakeIf("not");
    if (!tokens_.AtAny({"==", "!=", "<", "<=", ">", ">=", "in"})) return left;
    const std::string& name = tokens_.Take();
    return NotIf(negated, Node(ExpressionKind::kOperator, name, std::move(left), Sum()));
  }

  Expression Sum() { return Chain(ExpressionKind::kOperator, {"+", "-"}, &Parser::Concatenation); }
  Expression Concatenation() { return Chain(ExpressionKind::kOperator, {"~"}, &Parser::Product); }
  Expression Product() {
    return Chain(ExpressionKind::kOperator, {"*", "/", "//", "%"}, &Parser::Filtered);
  }

  Expression Filtered() {
    Expression value = Signed();
    while (true) {
      if (tokens_.TakeIf("|")) {
        value = Node(ExpressionKind::kFilter, tokens_.ExpectName(), std::move(value));
        if (tokens_.TakeIf("(")) Arguments(value);
      } else if (tokens_.TakeIf("is")) {
        value = Test(std::move(value));
      } else {
        return value;
      }
    }
  }

  Expression Test(Expression subject) {
    const bool negated = tokens_.TakeIf("not");
    Expression test = Node(ExpressionKind::kTest, tokens_.ExpectName(), std::move(subject));
    if (tokens_.TakeIf("(")) {
      Arguments(test);
    } else if (tokens_.At(Token::Kind::kString) || tokens_.At(Token::Kind::kNumber) ||
               tokens_.AtAny({"[", "{"}) ||
               (tokens_.AtName() && !tokens_.AtAny({"and", "or", "if", "else"}))) {
      Add(test, Postfix());
    }
    return NotIf(negated, std::move(test));
  }

  Expression Signed() {
    if (!tokens_.TakeIf("-")) return Postfix();
    const TokenStream::Nesting nesting(tokens_);
    return Node(ExpressionKind::kOperator, "*", Literal(Value::Integer(-1)), Signed());
  }

  Expression Postfix() {
    Expression value = Primary();
    while (true) {
      if (tokens_.TakeIf("[")) {
        value = Subscript(std::move(value));
      } else if (!tokens_.TakeIf(".")) {
        return value;
      } else if (tokens_.At("(", 1)) {
        value = Node(ExpressionKind::kMethod, tokens_.ExpectName(), std::move(value));
        tokens_.Expect("(");
        Arguments(value);
      } else {
        Expression key = tokens_.At(Token::Kind::kNumber)
                             ? Number()
                             : Literal(Value::String(tokens_.ExpectName()));
        value = Node(ExpressionKind::kMember, "", std::move(value), std::move(key));
      }
    }
  }

  Expression Subscript(Expression object) {
    const auto bound = [&] {
      return tokens_.AtAny({":", "]"}) ? Literal(Value::None()) : Conditional();
    };
    Expression subscript = Node(ExpressionKind::kMember, "", std::move(object), bound());
    if (tokens_.TakeIf(":")) {
      subscript.kind = ExpressionKind::kSlice;
      Add(subscript, bound());
      tokens_.TakeIf(":");
      Add(subscript, bound());
    }
    tokens_.Expect("]");
    return subscript;
  }

  Expression Primary() {
    if (tokens_.At(Token::Kind::kNumber)) return Number();
    if (tokens_.At(Token::Kind::kString)) {
      std::string text;
      while (tokens_.At(Token::Kind::kString)) text += tokens_.Take();
      return Literal(Value::String(text));
    }
    if (tokens_.AtName()) return Name();
    if (tokens_.TakeIf("(")) return Parenthesized();
    Expression collection{.kind = ExpressionKind::kList};
    if (tokens_.TakeIf("[")) {
      Separated("]", [&] { Add(collection, Conditional()); });
    } else if (tokens_.TakeIf("{")) {
      collection.kind = ExpressionKind::kDict;
      Separated("}", [&] {
        Add(collection, Conditional());
        tokens_.Expect(":");
        Add(collection, Conditional());
      });
    } else {
      tokens_.FailExpecting("an expression");
    }
    return collection;
  }

  Expression Parenthesized() {
    Expression tuple{.kind = ExpressionKind::kList};
    bool has_comma = false;
    Separated(")", [&] {
      Add(tuple, Conditional());
      has_comma = has_comma || tokens_.At(",");
    });
    if (tuple.operands.size() == 1 && !has_comma) return std::move(tuple.operands.front());
    return tuple;
  }

  Expression Number() {
    const std::string& text = tokens_.Take();
    if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) {
      return Literal(Value::Integer(integer));
    }
    double number = 0;
    if (text.find_first_of(".e") == std::string::npos || text.starts_with("0x") ||
        !absl::SimpleAtod(text, &number)) {
      tokens_.Fail(absl::StrCat("the number ", text, " is not supported"));
    }
    return Literal(Value::Float(number));
  }

  Expression Name() {
    const std::string& name = tokens_.Take();
    if (name == "true" || name == "True") return Literal(Value::Bool(true));
    if (name == "false" || name == "False") return Literal(Value::Bool(false));
    if (name == "none" || name == "None") return Literal(Value::None());
    if (!tokens_.TakeIf("(")) return Node(ExpressionKind::kVariable, name);
    Expression call = Node(ExpressionKind::kFunction, name);
    Arguments(call);
    return call;
  }

  void Arguments(Expression& call) {
    Separated(")", [&] {
      std::string keyword;
      if (tokens_.At("=", 1)) {
        keyword = tokens_.ExpectName();
        tokens_.Expect("=");
      }
      Add(call, Conditional());
      call.operands.back().keyword = std::move(keyword);
    });
  }

  template <typename ParseItem>
  void Separated(std::string_view close, ParseItem parse_item) {
    while (!tokens_.At(close)) {
      parse_item();
      if (!tokens_.TakeIf(",")) break;
    }
    tokens_.Expect(close);
  }

  Expression Chain(ExpressionKind kind, std::initializer_list<std::string_view> names,
                   Expression (Parser::*operand)()) {
    Expression left = (this->*operand)();
    while (tokens_.AtAny(names)) {
      const std::string& name = tokens_.Take();
      left = Node(kind, name, std::move(left), (this->*operand)());
    }
    return left;
  }

  Expression NotIf(bool negated, Expression value) {
    return negated ? Node(ExpressionKind::kNot, "", std::move(value)) : std::move(value);
  }

  template <typename... Operands>
  Expression Node(ExpressionKind kind, std::string_view name, Operands... operands) {
    Expression node{.kind = kind, .name = std::string(name)};
    (Add(node, std::move(operands)), ...);
    return node;
  }

  // A long chain is parsed without recursion, but not evaluated without it.
  void Add(Expression& node, Expression operand) {
    node.height = std::max(node.height, operand.height + 1);
    tokens_.CheckDepth(node.height);
    node.operands.push_back(std::move(operand));
  }

  TokenStream& tokens_;
};

}  // namespace

Expression ParseExpression(TokenStream& tokens) { return Parser(tokens).Conditional(); }
Expression ParseUnconditional(TokenStream& tokens) { return Parser(tokens).Or(); }

}  // namespace winnow::jinja
