#include "model/text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace winnow {
namespace {

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// A sound pattern backtracks a few times over a run of blanks or letters, which may be the whole
// piece. An unsound one would take hours over a short word.
uint32_t MatchLimit(std::string_view piece) {
  return std::min<size_t>(100'000 + 64 * piece.size(), std::numeric_limits<uint32_t>::max());
}

}  // namespace

Splitter::Splitter(pcre2_code* code) : code_(code, pcre2_code_free) {}

absl::StatusOr<Splitter> Splitter::Compile(std::string_view pattern) {
  // PCRE2's \s also takes U+180E, which Oniguruma's does not.
  const std::string translated = absl::StrReplaceAll(
      pattern,
      {{R"(\\)", R"(\\)"}, {R"(\s)", R"(\p{White_Space})"}, {R"(\S)", R"(\P{White_Space})"}});
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("the pattern ", pattern, " is not supported: ", ErrorText(error)));
  }
  // Where the system forbids generated code, pcre2_match() interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return Splitter(code);
}

absl::StatusOr<std::vector<std::string_view>> Splitter::Split(
    const std::vector<std::string_view>& pieces) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());

  std::vector<std::string_view> result;
  for (const std::string_view piece : pieces) {
    pcre2_set_match_limit(context.get(), MatchLimit(piece));
    size_t done = 0;
    while (done < piece.size()) {
      const int found =
          pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(piece.data()), piece.size(), done,
                      PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), context.get());
      if (found == PCRE2_ERROR_NOMATCH) break;
      if (found < 0) {
        return absl::InvalidArgumentError(
            absl::StrCat("the tokenizer cannot split the text: ", ErrorText(found)));
      }
      if (range[0] > done) result.push_back(piece.substr(done, range[0] - done));
      result.push_back(piece.substr(range[0], range[1] - range[0]));
      done = range[1];
    }
    if (done < piece.size()) result.push_back(piece.substr(done));
  }
  return result;
}

}  // namespace winnow
