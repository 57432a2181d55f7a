#include "checkpoint/format/manifest.hpp"

#include <algorithm>
#include <charconv>

#include "checkpoint/format/checksum.hpp"
#include "wire/json.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr std::string_view name_prefix = "checkpoint_";
// The last member, which covers all the bytes before it.
constexpr std::string_view seal = ",\n \"manifest_xxh3\": ";

std::string sealed(std::string_view body) {
  return fmt::format("{}{}\"{}\"\n}}\n", body, seal, checksum(body));
}

}  // namespace

std::string format_manifest(const Manifest& manifest) {
  Json json{{"format", checkpoint_format}};
  json.update(Json(manifest));
  const std::string text = to_text(json, 1);
  return sealed(std::string_view(text).substr(0, text.rfind('\n')));
}

Manifest parse_manifest(std::string_view text) {
  Manifest manifest;
  int format = 0;
  try {
    const Json json = parse_json(text);
    format = json.at("format").get<int>();
    if (format <= checkpoint_format) manifest = json.get<Manifest>();
  } catch (const std::exception& error) {
    // The parser quotes the damaged bytes, which need not be text.
    std::string reason = std::string(error.what()).substr(0, 200);
    std::ranges::replace_if(reason, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
    throw Damage(fmt::format("{} cannot be read: {}", manifest_name, reason));
  }
  const size_t seal_start = text.rfind(seal);
  const bool is_intact = text == sealed(text.substr(0, seal_start));
  // A format that the seal does not vouch for may be a flipped bit.
  if (format > checkpoint_format && (is_intact || seal_start == text.npos)) {
    throw NewerFormat(
        fmt::format("it has format {}, from a newer version of Oarlock, and this one reads up to "
                    "{}; upgrade Oarlock",
                    format, checkpoint_format));
  }
  if (!is_intact) {
    throw Damage(fmt::format("the checksum of {} does not match", manifest_name));
  }
  for (const auto& file : manifest.files) {
    if (!os::is_contained(file.name)) {
      throw Damage(fmt::format("{} names a file outside its folder", manifest_name));
    }
  }
  return manifest;
}

std::string checkpoint_name(int64_t number) { return fmt::format("{}{:06}", name_prefix, number); }

std::optional<int64_t> checkpoint_number(const std::string& name) {
  int64_t number = 0;
  if (name.starts_with(name_prefix)) {
    std::from_chars(name.data() + name_prefix.size(), name.data() + name.size(), number);
  }
  return name == checkpoint_name(number) ? std::optional(number) : std::nullopt;
}

std::string tensor_file_name(SaveForm form, int rank) {
  return form == SaveForm::state ? "state.safetensors"
                                 : fmt::format("shard-{:05}.safetensors", rank);
}

}  // namespace oarlock::checkpoint
