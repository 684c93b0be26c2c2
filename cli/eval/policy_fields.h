#pragma once

#include <optional>
#include <string_view>

#include "winnow/v1/eviction.pb.h"

namespace winnow::eval {

// The fields of an eviction's policy, by name, so that a new policy needs no change here. Of two
// that are combined, it is the one that cuts at marks.
class PolicyFields {
 public:
  // The eviction must name a policy, and outlive this.
  explicit PolicyFields(v1::Eviction& eviction);

  // Whether it can cut anywhere, and not only at marks.
  bool CutsAllAlong() const { return Find("during_prefill") != nullptr; }

  // Whether its memory is set: by a budget, a share or a threshold.
  bool IsSized() const { return Given("budget") || Given("keep") || Given("threshold"); }

  bool Given(std::string_view name) const;

  // Nothing unless it was given. A boolean is 0 or 1.
  std::optional<int> Get(std::string_view name) const;

  // Sets an integer or a boolean, unless it was given or the policy has no such field.
  void Default(std::string_view name, int value);

 private:
  const google::protobuf::FieldDescriptor* Find(std::string_view name) const {
    return policy_->GetDescriptor()->FindFieldByName(name);
  }

  google::protobuf::Message* policy_ = nullptr;
};

bool NamesAPolicy(const v1::Eviction& eviction);

}  // namespace winnow::eval
