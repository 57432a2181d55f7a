#pragma once

#include <string_view>
#include <tuple>
#include <utility>

/// Lists a struct's members once, for everything that stores or sends it.
#define OARLOCK_FIELDS(...)                                     \
  static constexpr std::string_view field_names = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }               \
  auto fields() const { return std::tie(__VA_ARGS__); }

/// The same for a message, with the name under which it travels.
#define OARLOCK_MESSAGE(name, ...)                       \
  static constexpr std::string_view message_name = name; \
  OARLOCK_FIELDS(__VA_ARGS__)

/// Declares an enumeration that is stored, sent and shown by the names of its values.
#define OARLOCK_ENUM(Name, ...)                    \
  enum class Name : unsigned char { __VA_ARGS__ }; \
  constexpr std::string_view value_names(Name) { return #__VA_ARGS__; }

namespace oarlock {

/// The name at `index` of a list that one of the macros above made; empty past its end.
constexpr std::string_view listed_name(std::string_view list, size_t index) {
  for (; index > 0; --index) {
    const auto comma = list.find(", ");
    if (comma == list.npos) return {};
    list.remove_prefix(comma + 2);
  }
  return list.substr(0, list.find(','));
}

template <class Enum>
concept NamedEnum = requires(Enum value) { value_names(value); };

template <NamedEnum Enum>
constexpr std::string_view name_of(Enum value) {
  return listed_name(value_names(value), static_cast<size_t>(value));
}

/// Makes one visitor of several lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace oarlock
