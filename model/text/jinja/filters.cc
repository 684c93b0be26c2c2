// Jinja's filters. Those that it makes lazy give lists here.

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "model/status.h"
#include "model/text/jinja/builtins.h"
#include "model/text/jinja/operators.h"
#include "model/text/unicode.h"

namespace winnow::jinja {
namespace {

using Kind = Value::Kind;

absl::StatusOr<Value> Length(const Value& subject, const Call& call) {
  if (subject.is(Kind::kList)) return Value::Integer(std::ssize(subject.list()));
  if (subject.is(Kind::kDict)) return Value::Integer(std::ssize(subject.dict()));
  if (subject.is(Kind::kUndefined)) return Value::Integer(0);
  if (!subject.is(Kind::kString)) return call.BadArgument(subject);
  int64_t length = 0;
  for (size_t position = 0; position < subject.str().size(); ++length) {
    NextCharacter(subject.str(), position);
  }
  return Value::Integer(length);
}

absl::StatusOr<Value> Default(const Value& subject, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"default_value", "boolean"}));
  const bool missing = arguments[1].IsTruthy() ? !subject.IsTruthy() : subject.is(Kind::kUndefined);
  if (!missing) return subject;
  return arguments[0].is(Kind::kUndefined) ? Value::String("") : arguments[0];
}

absl::StatusOr<Value> Join(const Value& subject, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"d"}));
  ASSIGN_OR_RETURN(const TracedText separator, arguments[0].ToText());
  ASSIGN_OR_RETURN(const List items, subject.Items());
  if (items.size() * arguments[0].bytes() > kMaxBytes) return TooLarge();
  TracedText joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined.Append(separator);
    ASSIGN_OR_RETURN(const TracedText text, item.ToText());
    joined.Append(text);
  }
  return Value::String(std::move(joined));
}

// A filter's attribute may be a path, such as 'calls.0.name'.
absl::StatusOr<Value> Attribute(Value item, const Value& path) {
  if (!path.is(Kind::kString)) return Member(item, path);
  for (const std::string_view name : absl::StrSplit(path.str(), '.')) {
    int64_t index = 0;
    const bool is_index =
        std::ranges::all_of(name, absl::ascii_isdigit) && absl::SimpleAtoi(name, &index);
    ASSIGN_OR_RETURN(item, Member(item, is_index ? Value::Integer(index) : Value::String(name)));
  }
  return item;
}

// select, reject, selectattr and rejectattr, whose arguments are [attribute,] [test, operands...].
absl::StatusOr<Value> Select(const Value& subject, const Call& call) {
  const bool by_attribute = call.name.ends_with("attr");
  if (by_attribute && call.positional.empty()) return call.BadArgument({});
  Call test{.positional =
                List(call.positional.begin() + (by_attribute ? 1 : 0), call.positional.end())};
  Value test_name;
  if (!test.positional.empty()) {
    test_name = test.positional.front();
    if (!test_name.is(Kind::kString)) return call.BadArgument(test_name);
    test.name = test_name.str();
    test.positional.erase(test.positional.begin());
  }
  ASSIGN_OR_RETURN(const List items, subject.IsTruthy() ? subject.Items() : List());
  List kept;
  for (const Value& item : items) {
    ASSIGN_OR_RETURN(Value verdict, by_attribute ? Attribute(item, call.positional.front()) : item);
    if (!test.name.empty()) {
      ASSIGN_OR_RETURN(verdict, CallTest(verdict, test));
    }
    if (verdict.IsTruthy() == call.name.starts_with("select")) kept.push_back(item);
  }
  return Value::FromList(std::move(kept));
}

absl::StatusOr<Value> FromItems(const Value& subject, std::string_view name) {
  if (!subject.is(Kind::kList)) {
    ASSIGN_OR_RETURN(List items, subject.Items());
    return FromItems(Value::FromList(std::move(items)), name);
  }
  if (name == "list") return subject;
  if (subject.list().empty()) return Value();
  return name == "first" ? subject.list().front() : subject.list().back();
}

}  // namespace

absl::StatusOr<Value> CallFilter(const Value& subject, const Call& call) {
  const std::string_view name = call.name;
  if (name == "tojson") return ToJson(subject, call);
  if (name == "length" || name == "count") return Length(subject, call);
  if (name == "default" || name == "d") return Default(subject, call);
  if (name == "join") return Join(subject, call);
  if (name == "list" || name == "first" || name == "last") return FromItems(subject, name);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return Select(subject, call);
  }
  if (name == "items") {
    return subject.is(Kind::kUndefined) ? Value::FromList({}) : CallMethod(subject, call);
  }
  if (name == "reverse" && !subject.is(Kind::kDict)) {
    return Slice(subject, Value::None(), Value::None(), Value::Integer(-1));
  }
  if (name == "string" || name == "trim" || name == "replace" || name == "lower" ||
      name == "upper" || name == "capitalize") {
    ASSIGN_OR_RETURN(TracedText text, subject.ToText());
    Value string = Value::String(std::move(text));
    if (name == "string") return string;
    return CallMethod(string, {name == "trim" ? "strip" : name, call.positional, call.named});
  }
  return Error("the filter '", name, "' is not supported");
}

}  // namespace winnow::jinja
