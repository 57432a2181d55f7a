#pragma once

#include "agent/group_desk.hpp"

namespace oarlock::agent {

/// Finds out where one host's tasks are, and tells the controller.
class StackTaker {
 public:
  StackTaker(link::Loop& loop, Uplink& uplink, const fs::path& code_folder)
      : loop_(loop),
        uplink_(uplink),
        code_folder_((code_folder / "").parent_path()),
        timer_(loop) {}

  /// The path that a Python task's start-up hook opens, for its faulthandler to write to.
  std::string make_file(const Task& task);
  /// Replaces a request that is still open.
  void take(const TakeStacks& request, const std::unordered_map<pid_t, TaskProcess*>& running,
            const Waits& waits);

 private:
  struct Asked {
    int task = 0;
    pid_t pid = 0;
    int signal = 0;
    bool busy = false;
    /// What the kernel shows, which stands unless Python answers.
    Stack stack;
    /// What the frames could not show.
    std::optional<Activity> known;
  };

  /// False if the task cannot answer.
  bool ask_python(Asked& asked) const;
  void collect();
  void answer(Asked& asked);

  link::Loop& loop_;
  Uplink& uplink_;
  std::string code_folder_;
  std::map<int, os::Fd> files_;
  TakeStacks request_;
  std::vector<Asked> asked_;
  Time deadline_;
  link::Timer timer_;
};

}  // namespace oarlock::agent
