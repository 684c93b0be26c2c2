#include "server/http/json.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/json/json.h"

namespace winnow {
namespace {

constexpr size_t kMaxJsonDepth = 64;     // copying and printing a value are recursive
constexpr int kMaxJsonKeys = 1024;       // in one object, where finding a key takes linear time
constexpr int kMaxJsonValues = 1 << 22;  // each takes many times the two bytes that may spell it

// Walks a text without building its tree, and stops at the first fault.
class JsonChecker final : public Json::json_sax_t {
 public:
  const std::string& fault() const { return fault_; }

  bool null() override { return Count(); }
  bool boolean(bool) override { return Count(); }
  bool number_integer(int64_t) override { return Count(); }
  bool number_unsigned(uint64_t) override { return Count(); }
  bool number_float(double, const std::string&) override { return Count(); }
  bool string(std::string&) override { return Count(); }
  bool binary(Json::binary_t&) override { return Count(); }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(std::string&) override {
    return ++keys_.back() <= kMaxJsonKeys ||
           Fail(absl::StrCat("has an object of more than ", kMaxJsonKeys, " keys"));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view what = error.what();  // "[json.exception.parse_error.101] parse error…"
    return Fail(absl::StrCat("is not valid JSON:", what.substr(what.find(']') + 1)));
  }

 private:
  bool Count() {
    return ++values_ <= kMaxJsonValues ||
           Fail(absl::StrCat("has more than ", kMaxJsonValues, " values"));
  }

  bool Open() {
    keys_.push_back(0);
    if (keys_.size() <= kMaxJsonDepth) return Count();
    return Fail(absl::StrCat("is nested more than ", kMaxJsonDepth, " deep"));
  }

  bool Close() {
    keys_.pop_back();
    return true;
  }

  bool Fail(std::string fault) {
    fault_ = std::move(fault);
    return false;
  }

  std::vector<int> keys_;  // of each open object or array
  int values_ = 0;
  std::string fault_;
};

}  // namespace

absl::StatusOr<Json> ParseBody(std::string_view body) {
  if (JsonChecker checker; !Json::sax_parse(body, &checker)) {
    return absl::InvalidArgumentError(absl::StrCat("the body ", checker.fault()));
  }
  Json value = Json::parse(body);
  if (!value.is_object()) return absl::InvalidArgumentError("the body must be a JSON object");
  return value;
}

std::string Dump(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Json ToJson(const google::protobuf::Message& message) {
  std::string text;
  const absl::Status printed =
      google::protobuf::json::MessageToJsonString(message, &text,
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true});
  return printed.ok() ? Json::parse(text) : Json();
}

HttpResponse JsonResponse(const Json& value) {
  return {.content_type = "application/json", .body = Dump(value)};
}

}  // namespace winnow
