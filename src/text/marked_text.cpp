#include "text/marked_text.h"

#include <algorithm>

#include "text/utf8.h"

namespace hexcast::text {

std::string insert_marks(std::string_view text, std::span<const size_t> literals, std::string_view mark,
                         size_t origin) {
  std::string marked;
  size_t done = 0;
  for (const size_t literal : literals) {
    const size_t at = literal - origin;
    const size_t size = first_character(text.substr(at)).size;
    marked.append(text.substr(done, at - done)).append(mark).append(text.substr(at, size)).append(mark);
    done = at + size;
  }
  return marked.append(text.substr(done));
}

MarkedText extract_marks(std::string_view marked, std::string_view mark) {
  MarkedText result{.mark = std::string(mark)};
  for (size_t at = marked.find(mark); at != std::string_view::npos; at = marked.find(mark)) {
    result.text += marked.substr(0, at);
    marked.remove_prefix(at + mark.size());
    if (marked.empty() || marked.starts_with(mark)) continue;
    const size_t size = first_character(marked).size;
    if (!marked.substr(size).starts_with(mark)) continue;  // a slice has parted it from its twin
    result.literals.push_back(result.text.size());
    result.text += marked.substr(0, size);
    marked.remove_prefix(size + mark.size());
  }
  result.text += marked;
  return result;
}

std::span<const size_t> literals_within(std::span<const size_t> literals, size_t begin, size_t end) {
  return {std::ranges::lower_bound(literals, begin), std::ranges::lower_bound(literals, end)};
}

}  // namespace hexcast::text
