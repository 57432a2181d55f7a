#include "store/line_merger.hpp"

#include "support.hpp"

namespace oarlock::test {
namespace {

TEST(LineMerger, EndsAPartialLineWhenAnotherWrites) {
  store::LineMerger merger;
  EXPECT_EQ(merger.add("[a] ", 0, "one\n\ntw"), "[a] one\n[a] \n[a] tw");
  EXPECT_EQ(merger.add("[a] ", 0, "o"), "o");
  EXPECT_EQ(merger.add("[a] ", 1, "error"), "\n[a] error");
  EXPECT_EQ(merger.add("[b] ", 1, "10%\r20%\r\n"), "\n[b] 10%\r[b] 20%\r\n");
  EXPECT_EQ(merger.end_line(), "");
}

TEST(LineMerger, ShowsTheSameHoweverTheTextIsCut) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::container<std::string>(rc::gen::element('x', '\r', '\n'));
    const int cut = pick(0, static_cast<int>(text.size()));
    store::LineMerger merger;
    std::string shown = merger.add("[a] ", 0, text.substr(0, cut));
    shown += merger.add("[a] ", 0, text.substr(cut));
    RC_ASSERT(shown == store::LineMerger().add("[a] ", 0, text));
  }));
}

}  // namespace
}  // namespace oarlock::test
