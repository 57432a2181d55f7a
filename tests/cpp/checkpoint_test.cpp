#include <numeric>

#include "checkpoint/format/checksum.hpp"
#include "checkpoint/format/image.hpp"
#include "checkpoint/format/manifest.hpp"
#include "checkpoint/format/part.hpp"
#include "checkpoint/format/tensor_file.hpp"
#include "os/memory.hpp"
#include "support.hpp"

namespace oarlock::test {
namespace {

std::string manifest_naming(const std::string& file) {
  return checkpoint::format_manifest(
      {{.job = "job", .number = 3, .save = {1, SaveForm::shards, 0, 2}, .scores = {{"loss", 0.1}}},
       {{file, uint64_t{5} << 32, "0123456789abcdef"}}});
}

std::string manifest_refusal(const std::string& text) {
  return refusal<CheckpointError>([&] { checkpoint::parse_manifest(text); });
}

TEST(Manifest, ReadsBackWhatWasWritten) {
  const std::string text = manifest_naming("files/a..b");
  const auto manifest = checkpoint::parse_manifest(text);
  EXPECT_EQ(manifest.checkpoint.scores.at("loss"), 0.1);
  EXPECT_EQ(manifest.files.at(0).size, uint64_t{5} << 32);
  EXPECT_EQ(checkpoint::format_manifest(manifest), text);
}

TEST(Manifest, NoticesAnyDamage) {
  const std::string text = manifest_naming("state.safetensors");
  for (size_t at = 0; at < text.size(); ++at) {
    std::string changed = text;
    changed[at] ^= 1;
    EXPECT_NE(manifest_refusal(changed), "") << "changed at " << at;
    EXPECT_NE(manifest_refusal(text.substr(0, at)), "") << "cut at " << at;
  }
}

TEST(Manifest, RefusesNamesOutsideItsFolder) {
  for (const char* name : {"", "/absolute", "..", "files/../../up"}) {
    EXPECT_THAT(manifest_refusal(manifest_naming(name)), HasSubstr("outside its folder")) << name;
  }
}

TEST(Manifest, ANewerFormatIsNotDamage) {
  EXPECT_THROW(checkpoint::parse_manifest(R"({"format": 999})"), checkpoint::NewerFormat);
  const std::string body = R"({"format": 3)";
  EXPECT_THROW(checkpoint::parse_manifest(body + ",\n \"manifest_xxh3\": \"" +
                                          checkpoint::checksum(body) + "\"\n}\n"),
               checkpoint::NewerFormat);
}

std::string image_of(const std::vector<Buffer>& buffers) {
  checkpoint::check_names(buffers);
  const checkpoint::ImageLayout layout(buffers, {"structure"});
  std::string bytes(layout.size(), '\0');
  layout.write(std::as_writable_bytes(std::span(bytes)), bytes.size());
  return bytes;
}

std::string tensor_file_of(const std::vector<Buffer>& buffers) {
  std::string bytes;
  const WrittenPart part = checkpoint::write_tensor_file(
      image_of(buffers), "file", [&](std::string_view run) { bytes += run; });
  EXPECT_EQ(part.files.at(0).xxh3, checkpoint::checksum(bytes));
  return bytes;
}

os::Fd file_of(const std::string& bytes) {
  os::Fd file = os::make_shared_memory("tensors", bytes.size());
  os::write_all(file.get(), bytes);
  return file;
}

checkpoint::Part read_tensor_file(const std::string& bytes, const std::string& xxh3) {
  return checkpoint::Part::read_file(file_of(bytes).get(), bytes.size(), xxh3);
}

TEST(TensorFile, StoresAnyViewInRowMajorOrder) {
  std::vector<int32_t> memory(400);
  std::iota(memory.begin(), memory.end(), -200);
  EXPECT_TRUE(rc::check([&] {
    Buffer view{"view", DType::i32, {}, &memory[200]};
    // Each element holds its own offset.
    std::vector<int32_t> expected{0};
    for (int dimensions = pick(0, 4); dimensions > 0; --dimensions) {
      const int length = pick(0, 4);
      const int stride = pick(-4, 12);
      view.shape.push_back(length);
      view.strides.push_back(stride);
      for (const int32_t start : std::exchange(expected, {})) {
        for (int index = 0; index < length; ++index) expected.push_back(start + (index * stride));
      }
    }
    const uint8_t odd_size = 9;
    const std::vector buffers{buffer("byte", odd_size), view};
    const std::string bytes = tensor_file_of(buffers);
    const std::string image = image_of(buffers);
    std::array parts{read_tensor_file(bytes, checkpoint::checksum(bytes)),
                     checkpoint::Part::map_image(file_of(image).get(), image.size())};
    for (auto& part : parts) {
      const auto elements = part.load("view", {}).as<int32_t>();
      RC_ASSERT(std::vector<int32_t>(elements.begin(), elements.end()) == expected);
      RC_ASSERT(part.describe("view").shape == view.shape);
      RC_ASSERT(part.load("byte", {}).as<uint8_t>()[0] == odd_size);
      RC_ASSERT(part.documents().structure == "structure");
    }
  }));
}

TEST(TensorFile, NoticesDamage) {
  const std::vector<double> weights{1, 2, 3};
  const std::string bytes = tensor_file_of({buffer("weights", weights)});
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 1;
    EXPECT_THROW(read_tensor_file(changed, checkpoint::checksum(bytes)), CheckpointError) << at;
    const std::string cut = bytes.substr(0, at);
    EXPECT_THROW(read_tensor_file(cut, checkpoint::checksum(cut)), checkpoint::Damage) << at;
  }
}

TEST(TensorFile, RefusesBuffersThatMakeNoSense) {
  const int number = 1;
  const std::vector<std::pair<std::vector<Buffer>, const char*>> cases{
      {{buffer("a", number), buffer("a", number)}, "two buffers"},
      {{{"a", DType::i32, {-1}, &number}}, "impossible shape"},
      {{{"a", DType::i32, {1, 1}, &number, {1}}}, "one stride for each"},
      {{{"a", DType::i32, {1}}}, "no data"}};
  for (const auto& one : cases) {
    EXPECT_THAT(refusal([&] { tensor_file_of(one.first); }), HasSubstr(one.second));
  }
}

}  // namespace
}  // namespace oarlock::test
