#pragma once

// The definitions of encode and decode, for the sources that instantiate them.

#include "wire/frame.hpp"
#include "wire/json.hpp"

namespace oarlock::wire {

template <class Message>
struct Codec {
  static Json write(const Message& message) {
    Json json = message;
    json["type"] = Message::message_name;
    return json;
  }
  template <class Whole>
  static bool read(std::string_view type, const Json& json, Whole& whole) {
    if (type == Message::message_name) whole = json.get<Message>();
    return type == Message::message_name;
  }
};

/// Variants may nest: only the innermost message has a name.
template <class... Messages>
struct Codec<std::variant<Messages...>> {
  static Json write(const std::variant<Messages...>& any) {
    return std::visit(
        []<class Message>(const Message& message) { return Codec<Message>::write(message); }, any);
  }
  template <class Whole>
  static bool read(std::string_view type, const Json& json, Whole& whole) {
    return (Codec<Messages>::read(type, json, whole) || ...);
  }
};

template <class Messages>
std::string encode(const Messages& message) {
  return to_text(Codec<Messages>::write(message));
}

template <class Messages>
Messages decode(std::string_view header) {
  const Json json = parse_json(header);
  const auto type = json.at("type").get<std::string>();
  Messages message;
  if (!Codec<Messages>::read(type, json, message)) {
    refuse("unknown message '{}'", type.substr(0, 64));
  }
  return message;
}

}  // namespace oarlock::wire

#define OARLOCK_CODEC(Messages)                 \
  template std::string encode(const Messages&); \
  template Messages decode(std::string_view);
