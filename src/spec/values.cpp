#include "spec/values.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

namespace oarlock {
namespace {

struct Quantity {
  double number = 0;
  std::string unit;
};

std::optional<Quantity> read_quantity(std::string_view text) {
  Quantity quantity;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), quantity.number);
  if (error != std::errc{} || !std::isfinite(quantity.number) || quantity.number < 0) {
    return std::nullopt;
  }
  quantity.unit = lower_case({rest, text.end()});
  quantity.unit.erase(0, quantity.unit.find_first_not_of(' '));
  return quantity;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = row[at];
      row[at] = std::min({replaced, row[at] + 1, row[at - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

int parse_count(std::string_view text, int least, int most) {
  int count = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc{} || rest != text.end() || count < least || count > most) {
    refuse("'{}' is not a whole number from {} to {}", text, least, most);
  }
  return count;
}

double parse_amount(std::string_view text) {
  const auto quantity = read_quantity(text);
  if (!quantity || !quantity->unit.empty() || quantity->number > 1e6) {
    refuse("'{}' is not a number from 0 to 1000000, such as 2 or 0.5", text);
  }
  return quantity->number;
}

uint64_t parse_bytes(std::string_view text) {
  if (const auto quantity = read_quantity(text); quantity && !quantity->unit.empty()) {
    const auto power = std::string_view("bkmgt").find(quantity->unit[0]);
    const std::string tail = quantity->unit.substr(1);
    if (power != text.npos && (tail.empty() || tail == "b" || tail == "i" || tail == "ib")) {
      const double bytes = std::ldexp(quantity->number, 10 * static_cast<int>(power));
      if (bytes >= 1 && bytes <= 0x1p50) return std::llround(bytes);
    }
  }
  refuse("'{}' is not a size with a unit, such as 512M or 1.5G", text);
}

Seconds parse_duration(std::string_view text) {
  if (const auto quantity = read_quantity(text)) {
    for (const auto& [unit, length] : {std::pair{"", 1.0},
                                       {"ms", 1e-3},
                                       {"s", 1.0},
                                       {"m", 60.0},
                                       {"h", 3600.0},
                                       {"d", 86400.0}}) {
      if (quantity->unit == unit && quantity->number * length <= 1e9) {
        return Seconds(quantity->number * length);
      }
    }
  }
  refuse("'{}' is not a length of time, such as 30, 90s, 5m or 2h", text);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const auto part = text.substr(0, text.find(separator));
    parts.emplace_back(part);
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return parts;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const int power = std::min(std::ilogb(bytes) / 10, 5);
  return fmt::format("{:.1f} {}iB", std::ldexp(bytes, -10 * power), " KMGTP"[power]);
}

std::string format_duration(Seconds length) {
  const auto whole = std::llround(length.count());
  if (whole < 60) return fmt::format("{:.3g} s", std::round(length.count() * 100) / 100);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string list_briefly(std::span<const std::string> names) {
  constexpr size_t shown = 8;
  if (names.size() <= shown) return join(names, ", ");
  return fmt::format("{} and {} more", join(names.first(shown), ", "), names.size() - shown);
}

std::string nearest(std::string_view typed, std::span<const std::string> known) {
  const std::string wanted = lower_case(typed.substr(0, 256));
  size_t least = SIZE_MAX;
  std::string best;
  for (const auto& name : known) {
    if (const size_t distance = edit_distance(wanted, lower_case(name)); distance < least) {
      least = distance;
      best = name;
    }
  }
  return best;
}

std::string suggestion(std::string_view typed, std::span<const std::string> known) {
  const std::string best = nearest(typed, known);
  const bool is_near =
      edit_distance(lower_case(typed.substr(0, 256)), lower_case(best)) <= (typed.size() / 3) + 1;
  return !best.empty() && (is_near || best.starts_with(typed))
             ? fmt::format(" (did you mean {}?)", best)
             : "";
}

}  // namespace oarlock
