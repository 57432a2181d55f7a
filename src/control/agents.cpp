#include "control/agents.hpp"

#include <ranges>

namespace oarlock::control {

void Agents::add(int agent, const Host& host, std::unique_ptr<engines::AgentLink> link) {
  entries_[agent] = {is_valid_name(host.name) ? host.name.substr(0, 64) : "host", std::move(link)};
}

void Agents::remove(int agent) {
  entries_.erase(agent);
  retiring_.erase(agent);
  call_back_if_gone();
}

void Agents::send(int agent, const ToAgent& message) {
  if (const auto found = entries_.find(agent); found != entries_.end()) {
    found->second.link->tell(message);
  }
}

void Agents::send_to_all(const ToAgent& message) {
  const auto bytes = link::packed(message);
  for (auto& [id, entry] : entries_) entry.link->send(bytes);
}

std::optional<uint64_t> Agents::count(int agent, size_t size) {
  const auto found = entries_.find(agent);
  if (found == entries_.end() ||
      (found->second.unconfirmed += window_cost(size)) < output_window / 4) {
    return std::nullopt;
  }
  return std::exchange(found->second.unconfirmed, 0);
}

void Agents::retire(int exit_code, const std::string& summary, link::Handler then) {
  for (auto& [agent, entry] : entries_) {
    if (!entry.link->is_remote() || labels_.contains(agent)) continue;
    const bool is_free = taken_labels_.insert(entry.host_name).second;
    labels_[agent] = is_free ? entry.host_name : fmt::format("{}-{}", entry.host_name, agent);
    retiring_.insert(agent);
    entry.link->tell(Retire{labels_[agent], exit_code, summary});
  }
  when_gone_ = std::move(then);
  call_back_if_gone();
}

void Agents::call_back_if_gone() {
  if (retiring_.empty() && when_gone_) std::exchange(when_gone_, nullptr)();
}

std::vector<std::string> Agents::labels(int first) const {
  std::vector<std::string> names;
  if (labels_.contains(first)) names.push_back(labels_.at(first));
  for (const auto& [agent, label] : std::views::reverse(labels_)) {
    if (agent != first) names.push_back(label);
  }
  return names;
}

}  // namespace oarlock::control
