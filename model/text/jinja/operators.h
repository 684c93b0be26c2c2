#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "model/text/jinja/value.h"

namespace winnow::jinja {

// A comparison, `in`, `~` or arithmetic, with Python's meaning.
absl::StatusOr<Value> ApplyOperator(std::string_view name, const Value& left, const Value& right);

// `object[key]` and `object.key`: undefined if there is none.
absl::StatusOr<Value> Member(const Value& object, const Value& key);

// `object[start:stop:step]`, where a bound that is left out is none.
absl::StatusOr<Value> Slice(const Value& object, const Value& start, const Value& stop,
                            const Value& step);

}  // namespace winnow::jinja
