#pragma once

#include "model/text/jinja/syntax.h"
#include "model/text/jinja/token_stream.h"

namespace winnow::jinja {

Expression ParseExpression(TokenStream& tokens);
// Stops before an `if`, which in a `for` tag starts the filter.
Expression ParseUnconditional(TokenStream& tokens);

}  // namespace winnow::jinja
