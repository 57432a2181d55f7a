#include "wire/reports.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace oarlock::wire {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;
using protozero::pbf_writer;
using protozero::tag_and_type;

constexpr uint32_t report_field = 1;
enum ReportField : uint32_t { time_field = 1, index_field, values_field };
enum EntryField : uint32_t { key = 1, none, truth, integer, real, text, list, dict, item };

void check_depth(int depth) {
  if (depth > max_report_depth) refuse("a report may be nested at most {} deep", max_report_depth);
}

void write_entry(pbf_writer& parent, uint32_t field, const std::string* name, const Value& value,
                 int depth) {
  check_depth(depth);
  pbf_writer entry(parent, field);
  if (name != nullptr) entry.add_string(key, *name);
  std::visit(Overloaded{[&](std::monostate) { entry.add_bool(none, true); },
                        [&](bool held) { entry.add_bool(truth, held); },
                        [&](int64_t held) { entry.add_sint64(integer, held); },
                        [&](double held) { entry.add_double(real, held); },
                        [&](const std::string& held) { entry.add_string(text, held); },
                        [&](const Value::List& held) {
                          entry.add_bool(list, true);
                          for (const auto& element : held) {
                            write_entry(entry, item, nullptr, element, depth + 1);
                          }
                        },
                        [&](const Value::Dict& held) {
                          entry.add_bool(dict, true);
                          for (const auto& [inner, element] : held) {
                            write_entry(entry, item, &inner, element, depth + 1);
                          }
                        }},
             value.data);
}

constexpr uint32_t varint(uint32_t field) { return tag_and_type(field, pbf_wire_type::varint); }
constexpr uint32_t fixed64(uint32_t field) { return tag_and_type(field, pbf_wire_type::fixed64); }
constexpr uint32_t delimited(uint32_t field) {
  return tag_and_type(field, pbf_wire_type::length_delimited);
}

std::pair<std::string, Value> read_entry(pbf_reader entry, int depth) {
  check_depth(depth);
  std::pair<std::string, Value> read;
  auto& data = read.second.data;
  while (entry.next()) {
    switch (entry.tag_and_type()) {
      case delimited(key):
        read.first = entry.get_string();
        break;
      case varint(truth):
        data = entry.get_uint32() != 0;
        break;
      case varint(integer):
        data = entry.get_sint64();
        break;
      case fixed64(real):
        data = entry.get_double();
        break;
      case delimited(text):
        data = entry.get_string();
        break;
      case varint(list):
        data = Value::List();
        entry.skip();
        break;
      case varint(dict):
        data = Value::Dict();
        entry.skip();
        break;
      case delimited(item): {
        auto inner = read_entry(entry.get_message(), depth + 1);
        if (auto* elements = std::get_if<Value::List>(&data)) {
          elements->push_back(std::move(inner.second));
        }
        if (auto* entries = std::get_if<Value::Dict>(&data)) entries->push_back(std::move(inner));
        break;
      }
      default:
        entry.skip();
    }
  }
  return read;
}

Report read_report(pbf_reader record) {
  Report report;
  while (record.next()) {
    switch (record.tag_and_type()) {
      case fixed64(time_field):
        report.time = Time(Seconds(record.get_double()));
        break;
      case varint(index_field):
        report.index = record.get_int64();
        break;
      case delimited(values_field):
        report.values.push_back(read_entry(record.get_message(), 1));
        break;
      default:
        record.skip();
    }
  }
  return report;
}

}  // namespace

void append_report(std::string& batch, Time time, const Metrics& values, int64_t index) {
  const size_t start = batch.size();
  {
    pbf_writer records(batch);
    pbf_writer record(records, report_field);
    record.add_double(time_field, time.time_since_epoch().count());
    if (index != 0) record.add_int64(index_field, index);
    for (const auto& [name, value] : values) {
      write_entry(record, values_field, &name, value, 1);
      // One that has an index passed this test when its task made it.
      if (index == 0 && batch.size() - start > max_report_size) {
        refuse("cannot report '{}': the report is over the limit of {}", name,
               format_bytes(max_report_size));
      }
    }
  }
}

void for_each_report(std::string_view batch, const std::function<void(Report)>& visit) {
  pbf_reader records(batch.data(), batch.size());
  while (true) {
    Report report;
    try {
      if (!records.next(report_field, pbf_wire_type::length_delimited)) return;
      report = read_report(records.get_message());
    } catch (const std::exception&) {
      return;
    }
    visit(std::move(report));
  }
}

}  // namespace oarlock::wire
