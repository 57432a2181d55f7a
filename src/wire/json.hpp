#pragma once

// JSON for every type that lists its fields. This is slow to compile: include it in sources only.

#include <nlohmann/json.hpp>
#include <optional>
#include <variant>

#include "spec/values.hpp"

namespace oarlock {

using Json = nlohmann::ordered_json;

template <class T>
concept HasFields = requires { T::field_names; };

template <class T, class Visit>
void for_each_field(T& value, Visit visit) {
  size_t index = 0;
  std::apply(
      [&](auto&... field) {
        (visit(std::string(listed_name(T::field_names, index++)), field), ...);
      },
      value.fields());
}

/// Output that is not UTF-8 may end up in messages, and must not stop them from being written.
inline std::string to_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// Refuses nesting deep enough to overflow the stack of code that walks the result.
void check_nesting(std::string_view text);

/// Json looks keys up one by one, so an object with thousands of them wants nlohmann::json.
template <class Result = Json>
Result parse_json(std::string_view text) {
  check_nesting(text);
  return Result::parse(text);
}

bool is_utf8(const std::string& text);

}  // namespace oarlock

namespace nlohmann {

/// A missing key keeps the member's default, so a later release can add fields to stored records.
template <oarlock::HasFields T>
struct adl_serializer<T> {
  static void to_json(oarlock::Json& json, const T& value) {
    json = oarlock::Json::object();
    oarlock::for_each_field(
        value, [&](const std::string& name, const auto& field) { json[name] = field; });
  }
  static void from_json(const oarlock::Json& json, T& value) {
    if (!json.is_object()) oarlock::refuse("expected an object, not {}", json.type_name());
    oarlock::for_each_field(value, [&](const std::string& name, auto& field) {
      if (const auto found = json.find(name); found != json.end()) {
        adl_serializer<std::remove_reference_t<decltype(field)>>::from_json(*found, field);
      }
    });
  }
};

template <oarlock::NamedEnum T>
struct adl_serializer<T> {
  static void to_json(oarlock::Json& json, T value) { json = oarlock::name_of(value); }
  static void from_json(const oarlock::Json& json, T& value) {
    value = oarlock::parse_enum<T>(json.get<std::string>());
  }
};

template <class T>
struct adl_serializer<std::optional<T>> {
  static void to_json(oarlock::Json& json, const std::optional<T>& value) {
    json = value ? oarlock::Json(*value) : oarlock::Json();
  }
  static void from_json(const oarlock::Json& json, std::optional<T>& value) {
    value = json.is_null() ? std::nullopt : std::optional(json.get<T>());
  }
};

template <>
struct adl_serializer<oarlock::Seconds> {
  static void to_json(oarlock::Json& json, oarlock::Seconds value) { json = value.count(); }
  static void from_json(const oarlock::Json& json, oarlock::Seconds& value) {
    value = oarlock::Seconds(json.get<double>());
  }
};

template <>
struct adl_serializer<std::chrono::sys_time<oarlock::Seconds>> {
  using Time = std::chrono::sys_time<oarlock::Seconds>;
  static void to_json(oarlock::Json& json, Time value) { json = value.time_since_epoch(); }
  static void from_json(const oarlock::Json& json, Time& value) {
    value = Time(json.get<oarlock::Seconds>());
  }
};

}  // namespace nlohmann
