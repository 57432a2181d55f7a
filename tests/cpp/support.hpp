#pragma once

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "model/placement.hpp"
#include "spec/options.hpp"

namespace oarlock::test {

using testing::ElementsAre;
using testing::HasSubstr;

inline JobSpec spec_of(const std::vector<Setting>& settings, MachineFacts machine = {8, 0}) {
  return make_spec(settings, {.target = "train.py"}, machine);
}

/// The message that `work` throws; empty if it does not.
template <class Error = std::invalid_argument, class Work>
std::string refusal(Work work) {
  try {
    work();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

/// For a property: from `least` to `most`, whatever the size of the case.
inline int pick(int least, int most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

inline std::string pick_bytes() { return *rc::gen::arbitrary<std::string>(); }

}  // namespace oarlock::test
