#include "cli/eval/policy_fields.h"

#include <vector>

namespace winnow::eval {
namespace {

using google::protobuf::FieldDescriptor;

std::vector<const FieldDescriptor*> PoliciesIn(const v1::Eviction& eviction) {
  std::vector<const FieldDescriptor*> fields;
  v1::Eviction::GetReflection()->ListFields(eviction, &fields);
  std::erase_if(fields, [](const auto* field) { return field->message_type() == nullptr; });
  return fields;
}

}  // namespace

PolicyFields::PolicyFields(v1::Eviction& eviction) {
  for (const FieldDescriptor* field : PoliciesIn(eviction)) {
    policy_ = v1::Eviction::GetReflection()->MutableMessage(&eviction, field);
    if (!CutsAllAlong()) return;
  }
}

bool PolicyFields::Given(std::string_view name) const {
  return Find(name) != nullptr && policy_->GetReflection()->HasField(*policy_, Find(name));
}

std::optional<int> PolicyFields::Get(std::string_view name) const {
  if (!Given(name)) return std::nullopt;
  const FieldDescriptor* field = Find(name);
  return field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL
             ? int{policy_->GetReflection()->GetBool(*policy_, field)}
             : policy_->GetReflection()->GetInt32(*policy_, field);
}

void PolicyFields::Default(std::string_view name, int value) {
  const FieldDescriptor* field = Find(name);
  if (field == nullptr || Given(name)) return;
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    policy_->GetReflection()->SetBool(policy_, field, value != 0);
  } else {
    policy_->GetReflection()->SetInt32(policy_, field, value);
  }
}

bool NamesAPolicy(const v1::Eviction& eviction) { return !PoliciesIn(eviction).empty(); }

}  // namespace winnow::eval
