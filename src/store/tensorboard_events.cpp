#include "store/tensorboard_events.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <protozero/pbf_writer.hpp>

namespace oarlock::store {
namespace {

using protozero::pbf_writer;

// Field numbers from TensorBoard's event.proto and summary.proto.
enum EventField : uint32_t {
  wall_time = 1,
  event_step = 2,
  file_version = 3,
  summary = 5,
  session_log = 7
};
enum ValueField : uint32_t { tag = 1, simple_value = 2, histogram = 5 };
enum HistogramField : uint32_t {
  least = 1,
  most,
  total_count,
  sum,
  sum_squares,
  bucket_limit,
  bucket
};
constexpr uint32_t summary_value = 1;
constexpr uint32_t session_status = 1;
constexpr int32_t session_start = 1;

constexpr auto crc32c_table = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit) {
      table[byte] = (table[byte] >> 1) ^ ((table[byte] & 1) * 0x82f63b78);
    }
  }
  return table;
}();

void append_with_checksum(std::string& file, std::string_view bytes) {
  uint32_t crc = ~uint32_t{0};
  for (const unsigned char byte : bytes) crc = crc32c_table[(crc ^ byte) & 255] ^ (crc >> 8);
  const uint32_t masked = std::rotr(~crc, 15) + 0xa282ead8;
  file.append(bytes).append(reinterpret_cast<const char*>(&masked), sizeof masked);
}

void collect_finite(const Value& value, std::vector<double>& numbers) {
  if (const auto* list = std::get_if<Value::List>(&value.data)) {
    for (const auto& element : *list) collect_finite(element, numbers);
  } else if (const auto number = as_number(value); number && std::isfinite(*number)) {
    numbers.push_back(*number);
  }
}

void write_histogram(pbf_writer& entry, const std::vector<double>& numbers) {
  const auto [low, high] = std::ranges::minmax(numbers);
  const double width = (high / 30) - (low / 30);
  std::vector<double> counts(width > 0 ? 30 : 1);
  std::vector<double> limits(counts.size(), high);
  for (size_t index = 0; index + 1 < limits.size(); ++index) {
    limits[index] = low + (width * static_cast<double>(index + 1));
  }
  for (const double number : numbers) {
    ++counts[std::lower_bound(limits.begin(), limits.end() - 1, number) - limits.begin()];
  }
  pbf_writer message(entry, histogram);
  message.add_double(least, low);
  message.add_double(most, high);
  message.add_double(total_count, static_cast<double>(numbers.size()));
  message.add_double(sum, std::reduce(numbers.begin(), numbers.end()));
  message.add_double(sum_squares,
                     std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0.0));
  message.add_packed_double(bucket_limit, limits.begin(), limits.end());
  message.add_packed_double(bucket, counts.begin(), counts.end());
}

template <class Fill>
std::string make_event(Time time, int64_t step, Fill fill) {
  std::string bytes;
  pbf_writer event(bytes);
  event.add_double(wall_time, time.time_since_epoch().count());
  event.add_int64(event_step, step);
  fill(event);
  return bytes;
}

}  // namespace

EventFile::EventFile(const fs::path& folder, Time now, int serial)
    : file_(
          os::open_log(folder / fmt::format("events.out.tfevents.{:.0f}.oarlock.{:06}",
                                            std::floor(now.time_since_epoch().count()), serial))) {
  add_record(make_event(
      now, 0, [](pbf_writer& event) { event.add_string(file_version, "brain.Event:2"); }));
}

void EventFile::restart_at(Time time, int64_t step) {
  add_record(make_event(time, step, [](pbf_writer& event) {
    pbf_writer(event, session_log).add_enum(session_status, session_start);
  }));
}

void EventFile::add(Time time, int64_t step, const Metrics& metrics) {
  add_record(make_event(time, step, [&](pbf_writer& event) {
    pbf_writer values(event, summary);
    for_each_metric(metrics, [&](const std::string& name, const Value& value) {
      const auto number = as_number(value);
      std::vector<double> numbers;
      if (!number) collect_finite(value, numbers);
      if (!number && numbers.empty()) return;
      pbf_writer entry(values, summary_value);
      entry.add_string(tag, name);
      if (number) return entry.add_float(simple_value, static_cast<float>(*number));
      write_histogram(entry, numbers);
    });
  }));
}

void EventFile::add_record(const std::string& event) {
  const uint64_t size = event.size();
  append_with_checksum(pending_, {reinterpret_cast<const char*>(&size), sizeof size});
  append_with_checksum(pending_, event);
}

void EventFile::flush() { os::write_all(file_.get(), std::exchange(pending_, {})); }

}  // namespace oarlock::store
