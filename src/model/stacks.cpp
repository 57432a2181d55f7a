#include "model/stacks.hpp"

namespace oarlock {

std::string describe(Activity activity, size_t tasks) {
  const std::string verb = tasks == 1 ? "is " : "are ";
  switch (activity) {
    case Activity::running:
      return verb + "running";
    case Activity::waiting:
      return verb + "waiting";
    case Activity::in_collective:
      return verb + "in a collective";
    case Activity::in_debugger:
      return verb + "in a debugger";
    case Activity::blocked:
      return verb + "held up by output that nobody reads";
    case Activity::stopped:
      return verb + "stopped by a signal such as SIGSTOP";
    case Activity::unknown:
      break;
  }
  return "did not answer";
}

std::string describe(const StackGroup& group) {
  const std::string frames = group.stack.main_thread + group.stack.other_threads;
  return fmt::format("{} {}{}\n{}", list_briefly(group.tasks),
                     describe(group.stack.activity, group.tasks.size()), frames.empty() ? "" : ":",
                     frames);
}

}  // namespace oarlock
