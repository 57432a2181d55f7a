#include <cmath>

#include "support.hpp"
#include "wire/frame.hpp"
#include "wire/mailbox.hpp"
#include "wire/reports.hpp"

namespace oarlock::test {
namespace {

TEST(FrameReader, FindsTheFramesHoweverTheStreamIsCut) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::string> sent;
    std::string stream;
    for (int count = pick(0, 5); count > 0; --count) {
      sent.insert(sent.end(), {pick_bytes(), pick_bytes()});
      stream += wire::pack(sent[sent.size() - 2], sent.back());
    }
    wire::FrameReader reader;
    std::vector<std::string> received;
    while (!stream.empty()) {
      const int size = pick(1, 40);
      reader.add(stream.substr(0, size));
      stream.erase(0, size);
      while (auto frame = reader.next()) {
        received.insert(received.end(), {frame->header, frame->payload});
      }
    }
    RC_ASSERT(received == sent);
  }));
}

TEST(FrameReader, RefusesLengthsThatWouldWrapAround) {
  wire::FrameReader reader;
  reader.add(std::string_view("\xff\xff\xff\xff\x01\0\0\0", 8));
  EXPECT_THAT(refusal<std::length_error>([&] { reader.next(); }), HasSubstr("over the limit"));
}

TEST(Mailbox, KeepsRecordsWholeAsItWrapsAndFills) {
  const auto mailbox = std::make_unique<wire::Mailbox>();
  std::string record(10'007, ' ');
  for (int lap = 0; lap < 5; ++lap) {
    std::string expected;
    for (size_t at = 0; at < record.size(); ++at) record[at] = static_cast<char>((at % 251) + lap);
    while (mailbox->put(record)) expected += record;
    EXPECT_EQ(expected.size(), 26 * record.size());
    EXPECT_TRUE(mailbox->take() == expected) << "lap " << lap;
  }
}

TEST(Mailbox, WakesTheAgentOnceAndLosesNoRecord) {
  const auto mailbox = std::make_unique<wire::Mailbox>();
  mailbox->put("one");
  EXPECT_TRUE(mailbox->needs_waking());
  EXPECT_FALSE(mailbox->needs_waking());
  EXPECT_FALSE(mailbox->stop_looking());
  EXPECT_EQ(mailbox->take(), "one");
  EXPECT_TRUE(mailbox->stop_looking());
  EXPECT_TRUE(mailbox->needs_waking());
}

Value pick_value(int depth) {
  const int kind = pick(0, depth > 0 ? 6 : 4);
  if (kind == 0) return {};
  if (kind == 1) return pick(0, 1) == 1;
  if (kind == 2) return *rc::gen::arbitrary<int64_t>();
  if (kind == 3) return *rc::gen::element(0.0, -0.0, 0.1, std::nan(""), -HUGE_VAL);
  if (kind == 4) return pick_bytes();
  Value::List list;
  Value::Dict dict;
  for (int count = pick(0, 3); count > 0; --count) {
    list.push_back(pick_value(depth - 1));
    dict.emplace_back(pick_bytes(), list.back());
  }
  return kind == 5 ? Value(list) : Value(dict);
}

/// Text that differs wherever values do, in type or in bits.
std::string spelling(const Value& value) {
  std::string text = fmt::format("({}:", value.data.index());
  std::visit(Overloaded{[](std::monostate) {},
                        [&](const Value::List& list) {
                          for (const auto& item : list) text += spelling(item);
                        },
                        [&](const Value::Dict& dict) {
                          for (const auto& [key, item] : dict) text += key + spelling(item);
                        },
                        [&](const auto& plain) { text += fmt::format("{}", plain); }},
             value.data);
  return text + ")";
}

TEST(ReportEncoding, ReadsBackAllThatWasWrittenWhole) {
  EXPECT_TRUE(rc::check([] {
    const Metrics values{{pick_bytes(), pick_value(3)}, {"more", pick_value(0)}};
    std::string batch;
    wire::append_report(batch, Time(Seconds(1.5)), values, 7);
    const int whole = static_cast<int>(batch.size());
    batch += batch.substr(0, pick(0, whole - 1));
    std::vector<Report> read;
    wire::for_each_report(batch, [&](Report report) { read.push_back(std::move(report)); });
    RC_ASSERT(read.size() == 1U);
    RC_ASSERT(read[0].index == 7 && read[0].time.time_since_epoch().count() == 1.5);
    RC_ASSERT(spelling(read[0].values) == spelling(values));
  }));
}

TEST(ReportEncoding, RefusesEndlessNesting) {
  Metrics values{{"leaf", 1}};
  for (int depth = 0; depth < max_report_depth; ++depth) values = Metrics{{"inner", Value(values)}};
  std::string batch;
  EXPECT_THAT(refusal([&] { wire::append_report(batch, {}, values); }), HasSubstr("nested"));
}

}  // namespace
}  // namespace oarlock::test
