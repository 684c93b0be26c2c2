#include "model/text/jinja/work.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace winnow::jinja {
namespace {

using Kind = Value::Kind;

size_t TextBytes(const Value& value) { return value.is(Kind::kString) ? value.bytes() : 0; }

size_t ItemCount(const Value& value) {
  if (value.is(Kind::kList)) return value.list().size();
  return value.is(Kind::kDict) ? value.dict().size() : TextBytes(value);
}

// A dict is searched key by key.
size_t BytesToFind(size_t key_bytes, const Value& container) {
  return container.is(Kind::kDict) ? container.dict().size() * key_bytes : container.bytes();
}

size_t BytesToCompare(std::string_view name, const Value& left, const Value& right) {
  return name == "in" ? BytesToFind(left.bytes(), right) : std::min(left.bytes(), right.bytes());
}

size_t TotalBytes(std::span<const Value> values) {
  size_t bytes = 0;
  for (const Value& value : values) bytes += value.bytes();
  return bytes;
}

// For a method or a filter.
size_t BytesToCall(std::string_view name, const Value& subject, size_t argument_bytes) {
  if (name == "default" || name == "d") return 0;
  if (name == "get") return BytesToFind(argument_bytes, subject);
  if (name == "trim" || name.ends_with("strip")) return TextBytes(subject) * (1 + argument_bytes);
  const bool takes_an_end = name == "first" || name == "last";
  if (name == "join" || name.starts_with("select") || name.starts_with("reject") ||
      (takes_an_end && !subject.is(Kind::kList))) {
    return subject.bytes() + ItemCount(subject) * (kBytesPerStep + argument_bytes);
  }
  return TextBytes(subject) + argument_bytes;
}

size_t BytesToRead(const Expression& expression, std::span<const Value> values) {
  switch (expression.kind) {
    using enum Expression::Kind;
    case kDict: {
      size_t bytes = 0;
      for (size_t key = 0; key < values.size(); key += 2) bytes += key / 2 * values[key].bytes();
      return bytes;
    }
    case kMember:
      return values[0].is(Kind::kDict) ? BytesToFind(values[1].bytes(), values[0])
                                       : TextBytes(values[0]);
    case kSlice:
      return TextBytes(values[0]);
    case kOperator:
    case kTest:
      return values.size() < 2 ? 0 : BytesToCompare(expression.name, values[0], values.back());
    case kMethod:
    case kFilter:
      return BytesToCall(expression.name, values[0], TotalBytes(values.subspan(1)));
    default:
      return 0;
  }
}

}  // namespace

size_t StepsToRead(const Expression& expression, const List& values) {
  return BytesToRead(expression, values) / kBytesPerStep;
}

}  // namespace winnow::jinja
