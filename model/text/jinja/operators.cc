#include "model/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "model/status.h"
#include "model/text/unicode.h"

namespace winnow::jinja {
namespace {

using Kind = Value::Kind;

// Up to here a double holds every integer, so one arithmetic serves both kinds.
constexpr double kMaxExactInteger = 0x1p53;

absl::Status Mismatch(std::string_view name, const Value& left, const Value& right) {
  return Error("'", name, "' does not take ", left.kind_name(), " and ", right.kind_name());
}

bool Both(Kind kind, const Value& left, const Value& right) {
  return left.is(kind) && right.is(kind);
}

absl::StatusOr<Value> Contains(const Value& item, const Value& container) {
  if (Both(Kind::kString, item, container)) {
    return Value::Bool(container.text().Find(item.str()) != std::string::npos);
  }
  if (container.is(Kind::kList)) {
    return Value::Bool(std::ranges::find(container.list(), item) != container.list().end());
  }
  if (container.is(Kind::kDict)) return Value::Bool(container.Find(item) != nullptr);
  if (container.is(Kind::kUndefined)) return Value::Bool(false);
  return Mismatch("in", item, container);
}

absl::StatusOr<Value> Order(std::string_view name, const Value& left, const Value& right) {
  const bool strings = Both(Kind::kString, left, right);
  if (!strings && !(left.is_number() && right.is_number())) return Mismatch(name, left, right);
  const std::partial_ordering order =
      strings ? left.str() <=> right.str() : left.number() <=> right.number();
  if (std::is_eq(order)) return Value::Bool(name.ends_with('='));
  return Value::Bool(name.starts_with('<') ? std::is_lt(order) : std::is_gt(order));
}

double Calculate(std::string_view name, double left, double right) {
  if (name == "+") return left + right;
  if (name == "-") return left - right;
  if (name == "*") return left * right;
  if (name == "/") return left / right;
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return name == "%" ? remainder : std::round((left - remainder) / right);
}

absl::StatusOr<Value> Arithmetic(std::string_view name, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) return Mismatch(name, left, right);
  if ((name.starts_with('/') || name == "%") && right.number() == 0) {
    return Error("division by zero");
  }
  const double result = Calculate(name, left.number(), right.number());
  if (name == "/" || !left.is_integral() || !right.is_integral()) return Value::Float(result);
  if (std::max({std::abs(left.number()), std::abs(right.number()), std::abs(result)}) >=
      kMaxExactInteger) {
    return Error("arithmetic on integers of over 53 bits is not supported");
  }
  return Value::Integer(static_cast<int64_t>(result));
}

// The byte offset of each character, and then of the end.
std::vector<size_t> CharacterOffsets(std::string_view text) {
  std::vector<size_t> offsets = {0};
  for (size_t position = 0; position < text.size(); offsets.push_back(position)) {
    NextCharacter(text, position);
  }
  return offsets;
}

// The indices first, first + step, and so on.
struct Progression {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
};

Progression Resolve(int64_t size, const Value& start, const Value& stop, const Value& stride) {
  const int64_t step =
      stride.is(Kind::kNone) ? 1 : std::clamp(stride.integer(), -size - 1, size + 1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto place = [&](const Value& bound, int64_t unset) {
    if (bound.is(Kind::kNone)) return unset;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = place(start, step > 0 ? lowest : highest);
  const int64_t last = place(stop, step > 0 ? highest : lowest);
  return {first, step, std::max<int64_t>((last - first + step - (step > 0 ? 1 : -1)) / step, 0)};
}

}  // namespace

absl::StatusOr<Value> ApplyOperator(std::string_view name, const Value& left, const Value& right) {
  if (name == "==") return Value::Bool(left == right);
  if (name == "!=") return Value::Bool(left != right);
  if (name == "in") return Contains(left, right);
  if (name.starts_with('<') || name.starts_with('>')) return Order(name, left, right);
  if (name == "~" || (name == "+" && Both(Kind::kString, left, right))) {
    ASSIGN_OR_RETURN(TracedText text, left.ToText());
    ASSIGN_OR_RETURN(const TracedText more, right.ToText());
    text.Append(more);
    return Value::String(std::move(text));
  }
  if (name == "+" && Both(Kind::kList, left, right)) {
    List items = left.list();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return Value::FromList(std::move(items));
  }
  return Arithmetic(name, left, right);
}

absl::StatusOr<Value> Member(const Value& object, const Value& key) {
  if (object.is(Kind::kUndefined)) {
    return Error("an undefined value has no member", key.is(Kind::kString) ? " " + key.str() : "s");
  }
  if (object.is(Kind::kDict)) {
    if (const Value* member = object.Find(key)) return *member;
  } else if (object.is(Kind::kNamespace) && key.is(Kind::kString)) {
    const auto attribute = object.attributes().find(key.str());
    if (attribute != object.attributes().end()) return attribute->second;
  } else if (object.is(Kind::kList) && key.is_integral()) {
    const int64_t size = std::ssize(object.list());
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) return object.list()[index];
  } else if (object.is(Kind::kString) && key.is_integral()) {
    const std::vector<size_t> offsets = CharacterOffsets(object.str());
    const int64_t size = std::ssize(offsets) - 1;
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return Value::String(object.text().Slice(offsets[index], offsets[index + 1]));
    }
  }
  return Value();
}

absl::StatusOr<Value> Slice(const Value& object, const Value& start, const Value& stop,
                            const Value& step) {
  for (const Value* bound : {&start, &stop, &step}) {
    if (!bound->is(Kind::kNone) && !bound->is_integral()) return Mismatch("[:]", object, *bound);
  }
  if (step == Value::Integer(0)) return Error("a slice's step cannot be zero");
  if (object.is(Kind::kList)) {
    const auto [first, stride, count] = Resolve(std::ssize(object.list()), start, stop, step);
    List items;
    for (int64_t i = 0; i < count; ++i) items.push_back(object.list()[first + i * stride]);
    return Value::FromList(std::move(items));
  }
  if (!object.is(Kind::kString)) return Error("cannot slice ", object.kind_name());
  const std::vector<size_t> offsets = CharacterOffsets(object.str());
  const auto [first, stride, count] = Resolve(std::ssize(offsets) - 1, start, stop, step);
  if (stride == 1)
    return Value::String(object.text().Slice(offsets[first], offsets[first + count]));
  if (std::cmp_greater(count, kMaxItems)) return TooLarge();
  TracedText text;
  for (int64_t i = 0, index = first; i < count; ++i, index += stride) {
    text.Append(object.text().Slice(offsets[index], offsets[index + 1]));
  }
  return Value::String(std::move(text));
}

}  // namespace winnow::jinja
