#pragma once

#include <cstddef>

#include "model/text/jinja/syntax.h"
#include "model/text/jinja/value.h"

namespace winnow::jinja {

// The text that one step of a template may make or read.
inline constexpr size_t kBytesPerStep = 256;

// About how many steps `expression` takes to go over its operands, whose values are given. What it
// makes is counted apart.
size_t StepsToRead(const Expression& expression, const List& values);

}  // namespace winnow::jinja
