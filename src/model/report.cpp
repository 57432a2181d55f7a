#include "model/report.hpp"

#include <cmath>

namespace oarlock {

int64_t step_of(const Report& report) {
  for (const auto& [name, value] : report.values) {
    if (const auto* step = std::get_if<int64_t>(&value.data); step != nullptr && name == "step") {
      return *step;
    }
  }
  return report.index;
}

std::optional<double> as_number(const Value& value) {
  return std::visit(
      []<class Held>(const Held& held) -> std::optional<double> {
        if constexpr (std::is_arithmetic_v<Held>) return static_cast<double>(held);
        return std::nullopt;
      },
      value.data);
}

void for_each_metric(const Metrics& metrics,
                     const std::function<void(const std::string&, const Value&)>& visit) {
  for (const auto& entry : metrics) {
    if (const auto* nested = std::get_if<Value::Dict>(&entry.second.data)) {
      for_each_metric(*nested, [&](const std::string& name, const Value& value) {
        visit(entry.first + "/" + name, value);
      });
    } else {
      visit(entry.first, entry.second);
    }
  }
}

void update_scores(Scores& scores, const Metrics& metrics) {
  for_each_metric(metrics, [&](const std::string& name, const Value& value) {
    const auto number = as_number(value);
    if (!number || !std::isfinite(*number)) {
      scores.erase(name);
    } else if (scores.size() < max_scores || scores.contains(name)) {
      scores[name] = *number;
    }
  });
}

}  // namespace oarlock
