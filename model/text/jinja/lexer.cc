#include "model/text/jinja/lexer.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "model/status.h"
#include "model/text/jinja/value.h"
#include "model/text/unicode.h"

namespace winnow::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view WithoutTrailingSpace(std::string_view text) {
  for (size_t end = text.size(); end > 0 && IsSpace(PreviousCharacter(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  absl::StatusOr<std::vector<Token>> Run() && {
    for (ReadText(); !rest_.empty(); ReadText()) {
      if (const absl::Status tag = ReadTag(); !tag.ok()) {
        return Error("line ", line_, ": ", tag.message());
      }
    }
    Emit(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  bool TakeIf(std::string_view prefix) {
    return rest_.starts_with(prefix) && !Take(prefix.size()).empty();
  }

  char At(size_t index) const { return index < rest_.size() ? rest_[index] : '\0'; }

  void SkipSpace() {
    for (size_t size = 0; !rest_.empty() && IsSpace(NextCharacter(rest_, size)); size = 0) {
      Take(size);
    }
  }

  // Reads up to the next tag, and trims the text as that tag asks.
  void ReadText() {
    const size_t position = source_.size() - rest_.size();
    const bool starts_line = position == 0 || source_[position - 1] == '\n';
    size_t tag = rest_.find('{');
    while (tag != kNowhere && !absl::StrContains("{%#", At(tag + 1)))
      tag = rest_.find('{', tag + 1);
    std::string_view text = Take(tag);
    if (At(2) == '-') {
      text = WithoutTrailingSpace(text);
    } else if (!rest_.empty() && At(1) != '{' && At(2) != '+') {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line) && WithoutTrailingSpace(text.substr(line)).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) Emit(Token::Kind::kText, text);
  }

  absl::Status ReadTag() {
    const std::string_view open = Take(2);
    if (!TakeIf("-")) TakeIf("+");
    if (open == "{#") {
      while (!TakeClose("#}")) {
        if (Take(1).empty()) return Error("a comment is not closed");
      }
      return absl::OkStatus();
    }
    const std::string_view close = open == "{{" ? "}}" : "%}";
    Emit(Token::Kind::kSymbol, open);
    braces_ = 0;
    for (SkipSpace(); braces_ > 0 || !TakeClose(close); SkipSpace()) {
      if (rest_.empty()) return Error("expected '", close, "'");
      RETURN_IF_ERROR(ReadToken());
    }
    Emit(Token::Kind::kSymbol, close);
    return absl::OkStatus();
  }

  bool TakeClose(std::string_view close) {
    if (TakeIf(close)) {
      if (close != "}}") TakeIf("\n");
      return true;
    }
    if ((At(0) != '-' && At(0) != '+') || !rest_.substr(1).starts_with(close)) return false;
    if (Take(3).front() == '-') SkipSpace();
    return true;
  }

  absl::Status ReadToken() {
    const char first = At(0);
    if (first == '"' || first == '\'') return ReadString();
    size_t size = 1;
    if (absl::ascii_isdigit(first)) {
      // Letters are taken too, so that the parser refuses a form such as 0x1F whole.
      const bool is_index = tokens_.back().text == ".";  // as in `messages.0.role`
      while (absl::ascii_isalnum(At(size)) ||
             (!is_index && At(size) == '.' && absl::ascii_isdigit(At(size + 1)))) {
        ++size;
      }
      Emit(Token::Kind::kNumber, Take(size));
      return absl::OkStatus();
    }
    if (absl::ascii_isalpha(first) || first == '_') {
      while (absl::ascii_isalnum(At(size)) || At(size) == '_') ++size;
    } else if (!absl::ascii_ispunct(first)) {
      return Error("unexpected character");
    } else if ((absl::StrContains("=!<>", first) && At(1) == '=') ||
               (absl::StrContains("/*", first) && At(1) == first)) {
      size = 2;
    }
    if (first == '{') ++braces_;
    if (first == '}') --braces_;
    Emit(Token::Kind::kSymbol, Take(size));
    return absl::OkStatus();
  }

  absl::Status ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!TakeIf(quote)) {
      if (rest_.empty()) return Error("a string is not closed");
      if (TakeIf("\\")) {
        RETURN_IF_ERROR(ReadEscape(text));
      } else {
        text += Take(1);
      }
    }
    Emit(Token::Kind::kString, text);
    return absl::OkStatus();
  }

  // Python's escapes. Before a character that starts none, the backslash stays.
  absl::Status ReadEscape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    constexpr std::string_view kHexLetters = "xuU";  // of 2, 4 and 8 digits
    const char letter = At(0);
    if (const size_t index = kLetters.find(letter); index != kNowhere) {
      Take(1);
      text += kMeanings[index];
    } else if (const size_t width = kHexLetters.find(letter); width != kNowhere) {
      const std::string_view digits = Take(1 + (size_t{2} << width)).substr(1);
      uint32_t character = 0;
      if (!std::ranges::all_of(digits, absl::ascii_isxdigit) ||
          !absl::SimpleHexAtoi(digits, &character) || character > 0x10FFFF ||
          (character >= 0xD800 && character < 0xE000)) {
        return Error("an escape names no character");
      }
      AppendCharacter(static_cast<int32_t>(character), text);
    } else if (absl::ascii_isdigit(letter) || letter == 'N') {
      return Error("octal and named escapes are not supported");
    } else if (!TakeIf("\n")) {
      text += '\\';
    }
    return absl::OkStatus();
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  int braces_ = 0;  // open in this tag
  std::vector<Token> tokens_;
};

}  // namespace

absl::StatusOr<std::vector<Token>> Lex(std::string_view source) {
  if (!IsUtf8(source)) return Error("it is not UTF-8");
  const std::string lines = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  return Lexer(absl::StripSuffix(lines, "\n")).Run();
}

}  // namespace winnow::jinja
