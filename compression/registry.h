#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compression/policy_type.h"
#include "winnow/v1/eviction.pb.h"

namespace winnow {

// Checks a request's eviction message, and returns it with every default filled in.
absl::StatusOr<v1::Eviction> ResolveEviction(v1::Eviction eviction, const PolicyAssets& assets);

// The next two take a resolved message.
int ProtectedTokens(const v1::Eviction& eviction, const Prompt& prompt);
std::unique_ptr<Policy> MakePolicy(const v1::Eviction& eviction, const Prompt& prompt,
                                   const PolicyAssets& assets);

// "none", each type's name, and each combination as "contourkv+rkv". They live for ever.
std::span<const std::string> PolicyNames();
// The index among those of a resolved message's name.
int PolicyIndex(const v1::Eviction& eviction);

std::vector<std::string> PoliciesOnOffer(const PolicyAssets& assets);

}  // namespace winnow
