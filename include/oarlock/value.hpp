#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace oarlock {

/// What a report may hold: nothing, a truth value, a number, text, or a list or dict of these.
struct Value {
  using List = std::vector<Value>;
  using Dict = std::vector<std::pair<std::string, Value>>;

  Value() = default;
  Value(bool truth) : data(truth) {}
  template <std::integral Integer>
  Value(Integer number) : data(static_cast<int64_t>(number)) {}
  template <std::floating_point Real>
  Value(Real number) : data(static_cast<double>(number)) {}
  Value(const char* text) : data(std::string(text)) {}
  Value(std::string text) : data(std::move(text)) {}
  Value(List list) : data(std::move(list)) {}
  Value(Dict dict) : data(std::move(dict)) {}

  std::variant<std::monostate, bool, int64_t, double, std::string, List, Dict> data;
};

using Metrics = Value::Dict;

}  // namespace oarlock
