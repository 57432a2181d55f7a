// Everything that is read from a peer or from a checkpoint. Refusing is fine; crashing is not.

#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/image.hpp"
#include "checkpoint/format/manifest.hpp"
#include "checkpoint/format/part.hpp"
#include "checkpoint/format/tensor_file.hpp"
#include "os/memory.hpp"
#include "wire/frame.hpp"
#include "wire/host_messages.hpp"
#include "wire/owner_messages.hpp"
#include "wire/reports.hpp"
#include "wire/task_messages.hpp"

namespace oarlock {
namespace {

template <class Read>
void tolerating_refusal(Read read) {
  try {
    read();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

template <class... Messages>
void decode_as(std::string_view header) {
  (tolerating_refusal([&] { wire::encode(wire::decode<Messages>(header)); }), ...);
}

void read_header(std::string_view header) {
  decode_as<FromAgent, ToAgent, wire::FileMessage, wire::FromTask>(header);
}

void read_frames(std::string_view stream) {
  wire::FrameReader reader;
  for (const auto half : {stream.substr(0, stream.size() / 2), stream.substr(stream.size() / 2)}) {
    reader.add(half);
    while (const auto frame = reader.next()) read_header(frame->header);
  }
}

void read_manifest(std::string_view text) {
  try {
    checkpoint::parse_manifest(text);
  } catch (const CheckpointError&) {  // NOLINT(bugprone-empty-catch)
    // Any other exception would be a damaged checkpoint that is not skipped.
  }
}

void read_tensor_file(std::string_view bytes) {
  const os::Fd file = os::make_shared_memory("fuzz", 0);
  os::write_all(file.get(), bytes);
  tolerating_refusal(
      [&] { checkpoint::Part::read_file(file.get(), bytes.size(), checkpoint::checksum(bytes)); });
}

void read_image(std::string_view bytes) {
  tolerating_refusal([&] { checkpoint::write_tensor_file(bytes, "", [](std::string_view) {}); });
}

/// The first byte picks the parser.
void read_any(std::string_view input) {
  if (input.empty()) return;
  const auto rest = input.substr(1);
  switch (input[0]) {
    case 'f':
      return tolerating_refusal([&] { read_frames(rest); });
    case 'h':
      return read_header(rest);
    case 'm':
      return read_manifest(rest);
    case 'i':
      return read_image(rest);
    case 'p':
      return tolerating_refusal([&] { checkpoint::parse_index(rest); });
    case 't':
      return read_tensor_file(rest);
    default:
      return wire::for_each_report(rest, [](const Report&) {});
  }
}

std::vector<std::string> valid_inputs() {
  const FileEntry file{"files/a", 3, "0123456789abcdef"};
  std::vector<std::string> inputs{
      "m" + checkpoint::format_manifest({{.scores = {{"loss", 0.5}}}, {file}})};
  for (const auto& header : {wire::encode<FromAgent>(Arrival{.gpus = {"0"}, .node_rank = 1}),
                             wire::encode<FromAgent>(PartWritten{.part = {{file}}}),
                             wire::encode<FromAgent>(TaskExited{}),
                             wire::encode<ToAgent>(Configure{{.roles = {{"worker"}}}}),
                             wire::encode<ToAgent>(Start{.gang = {.cluster = {{"ps", {"a:1"}}}}}),
                             wire::encode<wire::FileMessage>(wire::Fetch{.names = {"a"}})}) {
    inputs.insert(inputs.end(),
                  {"h" + header, "f" + wire::pack(header, "payload") + wire::pack(header, "")});
  }
  std::string report = "r";
  wire::append_report(report, {},
                      {{"a", 1}, {"b", Value::List{0.5, "text"}}, {"c", Metrics{{"d", true}}}});
  inputs.push_back(report);

  const std::vector<float> numbers{1, 2, 3};
  const std::vector buffers{buffer("numbers", numbers), buffer("one", numbers[0])};
  const checkpoint::ImageLayout layout(
      buffers, {"{}", "", R"([{"of":"w","dtype":"F32","whole":[3],"name":"numbers","at":[0]}])"});
  const auto image = os::Mapping::anonymous(layout.size());
  layout.write(image.bytes(), layout.size());
  std::string tensors = "t";
  const WrittenPart part = checkpoint::write_tensor_file(
      image.text(), "", [&](std::string_view run) { tensors += run; });
  inputs.insert(inputs.end(), {tensors, "i" + std::string(image.text()), "p[" + part.index + "]"});
  return inputs;
}

}  // namespace
}  // namespace oarlock

/// Seeds the corpus, which is the last argument.
extern "C" int LLVMFuzzerInitialize(int* count,
                                    char*** arguments) {  // NOLINT(readability-non-const-parameter)
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  int serial = 0;
  for (const auto& input : std::filesystem::is_directory(corpus) ? oarlock::valid_inputs()
                                                                 : std::vector<std::string>()) {
    oarlock::os::replace_file(corpus / fmt::format("valid-{}", ++serial), input,
                              oarlock::os::Durability::cached);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  oarlock::read_any({bytes, size});
  return 0;
}
