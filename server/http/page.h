#pragma once

#include <vector>

#include "server/http/message.h"

namespace winnow {

// The page at `/` and its files under `/page/`, which are built in. They need no engine.
std::vector<HttpRoute> PageRoutes();

}  // namespace winnow
