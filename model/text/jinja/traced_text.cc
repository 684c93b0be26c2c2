#include "model/text/jinja/traced_text.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace winnow::jinja {

TracedText::TracedText(std::string text, std::optional<Source> source) : text_(std::move(text)) {
  if (source) spans_.push_back({.end = text_.size(), .source = *source});
}

std::span<const TracedText::Span> TracedText::SpansIn(size_t begin, size_t end) const {
  const auto first = std::ranges::upper_bound(spans_, begin, {}, &Span::end);
  return {first, std::ranges::lower_bound(first, spans_.end(), end, {}, &Span::begin)};
}

size_t TracedText::Find(std::string_view wanted, size_t from) const {
  // find() may compare all of `wanted` at every place; memmem() first prepares a table.
  constexpr size_t kShort = 256;
  if (wanted.size() <= kShort || from >= size()) return text_.find(wanted, from);
  const void* found = memmem(text_.data() + from, size() - from, wanted.data(), wanted.size());
  if (found == nullptr) return std::string::npos;
  return static_cast<size_t>(static_cast<const char*>(found) - text_.data());
}

TracedText TracedText::Slice(size_t begin, size_t end) const {
  TracedText slice(text_.substr(begin, end - begin));
  for (auto span = std::ranges::lower_bound(spans_, begin, {}, &Span::end);
       span != spans_.end() && span->begin <= end; ++span) {
    const size_t from = std::max(span->begin, begin);
    const size_t to = std::min(span->end, end);
    const bool only_touches = from == to && begin < end && span->begin < span->end;
    if (only_touches) continue;
    slice.spans_.push_back(
        {from - begin, to - begin, span->source, span->offset + (from - span->begin)});
  }
  return slice;
}

void TracedText::Append(const TracedText& other) {
  for (const Span& span : other.spans_) {
    spans_.push_back({size() + span.begin, size() + span.end, span.source, span.offset});
  }
  text_ += other.text_;
}

void TracedText::AppendRespelled(const TracedText& other, size_t position,
                                 std::string_view spelling) {
  const auto span = std::ranges::upper_bound(other.spans_, position, {}, &Span::end);
  if (span != other.spans_.end() && span->begin <= position) {
    // The last byte stands for the original, which keeps a span's bytes one to one with its input.
    const size_t end = size() + spelling.size();
    spans_.push_back({end - 1, end, span->source, span->offset + (position - span->begin)});
  }
  text_ += spelling;
}

}  // namespace winnow::jinja
