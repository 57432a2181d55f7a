#include "model/failure.hpp"

#include <algorithm>
#include <cstring>

namespace oarlock {
namespace {

std::string first_line(const std::string& text) {
  constexpr size_t longest = 300;
  size_t end = std::min(text.find('\n'), text.size());
  if (end <= longest) return text.substr(0, end);
  end = text.rfind(' ', longest);
  return text.substr(0, end) + " ...";
}

// Tasks with the same story share a line, so that a thousand victims do not bury the cause.
std::string describe_effects(const Failure& failure) {
  constexpr size_t most_lines = 10;
  std::vector<std::pair<std::string, std::vector<std::string>>> stories;
  for (const auto& effect : failure.effects) {
    if (effect.kind == FailureKind::mismatch) continue;
    std::string story = first_line(effect.summary);
    if (effect.summary == failure.cause.summary && effect.kind != FailureKind::lost_host) {
      story = "failed in the same way";
    } else if (effect.kind == FailureKind::lost_peer) {
      story = "lost contact with a peer";
    }
    auto found = std::ranges::find(stories, story, [](const auto& entry) { return entry.first; });
    if (found == stories.end()) {
      if (stories.size() < most_lines) stories.push_back({story, {}});
      found = stories.end() - 1;
      if (found->first != story) found->first = "failed in other ways";
    }
    found->second.push_back(effect.task.empty() ? "host " + effect.host : effect.task);
  }
  if (!failure.stopped.empty()) stories.emplace_back("stopped by Oarlock", failure.stopped);
  std::string text;
  for (const auto& [story, names] : stories) {
    text += fmt::format("  {}: {}\n", list_briefly(names), story);
  }
  return text.empty() ? text : "Effects:\n" + text;
}

}  // namespace

std::string signal_name(int number) {
  const char* name = sigabbrev_np(number);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", number);
}

std::string headline(const Symptom& symptom) {
  // Only a task's own words can be of any length.
  const std::string summary = symptom.task.empty() ? symptom.summary : first_line(symptom.summary);
  if (symptom.task.empty()) {
    return symptom.host.empty() ? summary : fmt::format("host {} {}", symptom.host, summary);
  }
  const std::string rank = symptom.rank >= 0 ? fmt::format("rank {} ", symptom.rank) : "";
  return fmt::format("{} ({}on {}) {}", symptom.task, rank, symptom.host, summary);
}

std::string describe(const Failure& failure) {
  std::string text = headline(failure.cause) + "\n";
  for (const auto& line : split(failure.cause.detail, '\n')) text += fmt::format("    {}\n", line);
  return text + describe_effects(failure);
}

}  // namespace oarlock
