#include "wire/json.hpp"

namespace oarlock {

bool is_utf8(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::ignore) == to_text(text);
}

void check_nesting(std::string_view text) {
  // Counted beforehand, because the parser's own callback takes quadratic time on long arrays.
  constexpr int deepest = 512;
  int depth = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') {
      ++at;
    } else if (letter == '"') {
      quoted = !quoted;
    } else if (!quoted && (letter == ']' || letter == '}')) {
      --depth;
    } else if (!quoted && (letter == '[' || letter == '{') && ++depth > deepest) {
      refuse("JSON is nested more than {} deep", deepest);
    }
  }
}

}  // namespace oarlock
