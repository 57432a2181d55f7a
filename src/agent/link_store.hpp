#pragma once

#include "agent/outpost.hpp"

namespace oarlock::agent {

/// The last resort: a folder on the controller's machine, whose bytes pass through the controller.
/// Files can be put only into the staging folders of the attempt.
class LinkStore : public checkpoint::Store {
 public:
  LinkStore(const Outpost& outpost, int attempt, wire::Area area, std::stop_token stop)
      : outpost_(outpost), attempt_(attempt), area_(area), stop_(std::move(stop)) {}

  void write(const std::string& name, const checkpoint::Source& source) override;
  void upload(const fs::path& from, std::span<const std::string> names,
              const std::string& to) override;
  void download(const std::string& from, std::span<const std::string> names,
                const fs::path& to) override;

 private:
  void exchange(const std::function<void(link::FileLink&)>& talk) const;

  const Outpost& outpost_;
  int attempt_;
  wire::Area area_;
  std::stop_token stop_;
};

}  // namespace oarlock::agent
