#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "spec/fields.hpp"

// Values as people type and read them.
namespace oarlock {

using Seconds = std::chrono::duration<double>;

/// Bad input is std::invalid_argument everywhere: exit code 2, or ValueError in Python.
template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw std::invalid_argument(fmt::format(format, std::forward<Values>(values)...));
}

int parse_count(std::string_view text, int least, int most);
/// A number that is zero or more, such as CPUs.
double parse_amount(std::string_view text);
/// "300M", "1.5GiB". Units are powers of 1024.
uint64_t parse_bytes(std::string_view text);
/// "30", "30s", "5m", "2h".
Seconds parse_duration(std::string_view text);

inline bool is_url(std::string_view text) { return text.find("://") != text.npos; }
std::string_view trimmed(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator);
std::string format_bytes(uint64_t bytes);
std::string format_duration(Seconds length);
/// "1 task", "2 tasks".
std::string counted(size_t count, std::string_view noun);
/// "a, b, c and 7 more".
std::string list_briefly(std::span<const std::string> names);

/// Empty only if nothing is known.
std::string nearest(std::string_view typed, std::span<const std::string> known);
/// " (did you mean x?)" for the nearest of `known`, or nothing if none is near.
std::string suggestion(std::string_view typed, std::span<const std::string> known);

template <NamedEnum Enum>
Enum parse_enum(std::string_view text) {
  const std::string wanted = lower_case(text);
  for (size_t index = 0; !name_of(static_cast<Enum>(index)).empty(); ++index) {
    if (name_of(static_cast<Enum>(index)) == wanted) return static_cast<Enum>(index);
  }
  refuse("'{}' is not one of: {}", text, value_names(Enum{}));
}

}  // namespace oarlock
