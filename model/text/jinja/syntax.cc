#include "model/text/jinja/syntax.h"

#include <utility>

#include "model/status.h"
#include "model/text/jinja/expression_parser.h"
#include "model/text/jinja/token_stream.h"

namespace winnow::jinja {
namespace {

using StatementKind = Statement::Kind;

class StatementParser {
 public:
  explicit StatementParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  absl::StatusOr<Block> Run() {
    Block block = Statements();
    if (tokens_.TakeIf("{%")) tokens_.Fail(absl::StrCat("unexpected '", tokens_.Peek().text, "'"));
    RETURN_IF_ERROR(tokens_.status());
    return block;
  }

 private:
  // Stops before a tag that ends or divides a block.
  Block Statements() {
    const TokenStream::Nesting nesting(tokens_);
    Block block;
    while (!tokens_.At(Token::Kind::kEnd) &&
           !(tokens_.At("{%") && tokens_.AtAny({"elif", "else", "endif", "endfor"}, 1))) {
      Statement& statement = block.emplace_back(Statement{.line = tokens_.Peek().line});
      if (tokens_.At(Token::Kind::kText)) {
        statement.value.literal = Value::String(tokens_.Take());
      } else if (tokens_.TakeIf("{{")) {
        statement.value = ParseExpression(tokens_);
        tokens_.Expect("}}");
      } else {
        tokens_.Expect("{%");
        Tag(statement);
        tokens_.Expect("%}");
      }
    }
    return block;
  }

  // Each rule from here on stops before its last tag's `%}`.
  void Tag(Statement& statement) {
    const std::string& name = tokens_.ExpectName();
    if (name == "if") {
      If(statement);
    } else if (name == "for") {
      For(statement);
    } else if (name == "set") {
      Set(statement);
    } else if (name == "break" || name == "continue") {
      statement.kind = name == "break" ? StatementKind::kBreak : StatementKind::kContinue;
      if (loops_ == 0) tokens_.Fail(absl::StrCat("'", name, "' is outside a loop"));
    } else if (name != "generation" && name != "endgeneration") {
      // Those two mark text for training, and here print nothing.
      tokens_.Fail(absl::StrCat("the tag '", name, "' is not supported"));
    }
  }

  void If(Statement& statement) {
    statement.kind = StatementKind::kIf;
    statement.value = ParseExpression(tokens_);
    statement.body = Body("endif");
    if (!tokens_.TakeIf("elif")) return ElseAndEnd(statement, "endif");
    const TokenStream::Nesting nesting(tokens_);
    If(statement.otherwise.emplace_back(Statement{.line = tokens_.Peek().line}));
  }

  void For(Statement& statement) {
    statement.kind = StatementKind::kFor;
    do {
      statement.names.push_back(tokens_.ExpectName());
    } while (tokens_.TakeIf(","));
    tokens_.Expect("in");
    statement.value = ParseUnconditional(tokens_);
    statement.filter =
        tokens_.TakeIf("if") ? ParseExpression(tokens_) : Expression{.literal = Value::Bool(true)};
    ++loops_;
    statement.body = Body("endfor");
    --loops_;
    ElseAndEnd(statement, "endfor");
  }

  void Set(Statement& statement) {
    statement.kind = StatementKind::kSet;
    statement.names.push_back(tokens_.ExpectName());
    if (tokens_.TakeIf(".")) statement.names.push_back(tokens_.ExpectName());
    if (!tokens_.TakeIf("=")) tokens_.Fail("'set' is supported only with one name and '='");
    statement.value = ParseExpression(tokens_);
  }

  void ElseAndEnd(Statement& statement, std::string_view end) {
    if (tokens_.TakeIf("else")) statement.otherwise = Body(end);
    tokens_.Expect(end);
  }

  // From one tag's `%}` to the next one's name.
  Block Body(std::string_view end) {
    tokens_.Expect("%}");
    Block body = Statements();
    if (!tokens_.TakeIf("{%")) tokens_.Expect(end);
    return body;
  }

  TokenStream tokens_;
  int loops_ = 0;
};

}  // namespace

absl::StatusOr<Block> ParseSyntax(std::string_view source) {
  ASSIGN_OR_RETURN(std::vector<Token> tokens, Lex(source));
  return StatementParser(std::move(tokens)).Run();
}

}  // namespace winnow::jinja
