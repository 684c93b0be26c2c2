// Python's methods of str and dict.

#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "model/status.h"
#include "model/text/jinja/builtins.h"
#include "model/text/unicode.h"

namespace winnow::jinja {
namespace {

using Kind = Value::Kind;

bool IsUnset(const Value& value) { return value.is(Kind::kUndefined) || value.is(Kind::kNone); }

absl::StatusOr<Value> Strip(const TracedText& text, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"chars"}));
  const Value& characters = arguments[0];
  if (!IsUnset(characters) && !characters.is(Kind::kString)) return call.BadArgument(characters);
  const auto is_stripped = [&](int32_t character) {
    if (IsUnset(characters)) return IsSpace(character);
    std::string bytes;
    AppendCharacter(character, bytes);
    return absl::StrContains(characters.str(), bytes);
  };
  size_t begin = 0;
  size_t end = text.size();
  for (size_t next = begin;
       call.name != "rstrip" && begin < end && is_stripped(NextCharacter(text.str(), next));) {
    begin = next;
  }
  for (size_t next = end;
       call.name != "lstrip" && begin < end && is_stripped(PreviousCharacter(text.str(), next));) {
    end = next;
  }
  return Value::String(text.Slice(begin, end));
}

// Cuts at the first `limit` separators, or at all of them if that is unset or negative.
absl::StatusOr<List> Pieces(const TracedText& text, const Value& separator, const Value& limit,
                            const Call& call) {
  if (!separator.is(Kind::kString) || separator.str().empty()) {
    return Error("'", call.name, "' is supported only with a string to look for");
  }
  if (!IsUnset(limit) && !limit.is_integral()) return call.BadArgument(limit);
  List pieces;
  size_t begin = 0;
  for (int64_t cuts = 0; IsUnset(limit) || cuts != limit.integer(); ++cuts) {
    const size_t end = text.Find(separator.str(), begin);
    if (end == std::string::npos) break;
    if (pieces.size() == kMaxItems) return TooLarge();
    pieces.push_back(Value::String(text.Slice(begin, end)));
    begin = end + separator.str().size();
  }
  pieces.push_back(Value::String(text.Slice(begin, text.size())));
  return pieces;
}

absl::StatusOr<Value> Split(const TracedText& text, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"sep", "maxsplit"}));
  ASSIGN_OR_RETURN(List pieces, Pieces(text, arguments[0], arguments[1], call));
  return Value::FromList(std::move(pieces));
}

absl::StatusOr<Value> Replace(const TracedText& text, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"old", "new", "count"}));
  if (!arguments[1].is(Kind::kString)) return call.BadArgument(arguments[1]);
  ASSIGN_OR_RETURN(List pieces, Pieces(text, arguments[0], arguments[2], call));
  return CallFilter(Value::FromList(std::move(pieces)), {"join", {arguments[1]}});
}

absl::StatusOr<Value> HasAffix(const std::string& text, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"affix"}));
  for (const Value& affix : arguments[0].is(Kind::kList) ? arguments[0].list() : arguments) {
    if (!affix.is(Kind::kString)) return call.BadArgument(affix);
    if (call.name == "startswith" ? text.starts_with(affix.str()) : text.ends_with(affix.str())) {
      return Value::Bool(true);
    }
  }
  return Value::Bool(false);
}

absl::StatusOr<Value> ChangeCase(const TracedText& text, const Call& call) {
  if (text.size() > kMaxItems) return TooLarge();
  TracedText changed;
  for (size_t i = 0; i < text.size(); ++i) {
    const char byte = text.str()[i];
    if (!absl::ascii_isascii(byte)) return Error("'", call.name, "' is supported only for ASCII");
    const bool upper = call.name == "upper" || (call.name == "capitalize" && i == 0);
    const char letter = upper ? absl::ascii_toupper(byte) : absl::ascii_tolower(byte);
    changed.AppendRespelled(text, i, {&letter, 1});
  }
  return Value::String(std::move(changed));
}

absl::StatusOr<Value> Get(const Value& dict, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"key", "default"}));
  if (const Value* member = dict.Find(arguments[0])) return *member;
  return call.positional.size() == 2 ? arguments[1] : Value::None();
}

Value View(const Dict& dict, std::string_view name) {
  List items;
  for (const auto& [key, member] : dict) {
    if (name == "items") {
      items.push_back(Value::FromList({key, member}));
    } else {
      items.push_back(name == "keys" ? key : member);
    }
  }
  return Value::FromList(std::move(items));
}

}  // namespace

absl::StatusOr<Value> CallMethod(const Value& subject, const Call& call) {
  const std::string_view name = call.name;
  if (subject.is(Kind::kString)) {
    const TracedText& text = subject.text();
    if (name == "strip" || name == "lstrip" || name == "rstrip") return Strip(text, call);
    if (name == "split") return Split(text, call);
    if (name == "replace") return Replace(text, call);
    if (name == "startswith" || name == "endswith") return HasAffix(text.str(), call);
    if (name == "lower" || name == "upper" || name == "capitalize") return ChangeCase(text, call);
  } else if (subject.is(Kind::kDict)) {
    if (name == "get") return Get(subject, call);
    if (name == "items" || name == "keys" || name == "values") return View(subject.dict(), name);
  }
  return Error("the method '", name, "' of ", subject.kind_name(), " is not supported");
}

}  // namespace winnow::jinja
