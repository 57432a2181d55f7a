#include "frameworks/stacks.hpp"

#include <algorithm>
#include <array>
#include <set>

namespace oarlock::frameworks {
namespace {

using Frames = std::vector<std::string>;

// Where the innermost frame is, when a rank waits for its peers.
constexpr std::array collective_places{"/torch/distributed/", "/torch/nn/parallel/distributed.py",
                                       "/oarlock/_collectives/", "/jax/_src/distributed.py",
                                       "/jax/experimental/multihost_utils.py"};
// These compute too, so they are waiting for peers only if the process has nothing to do.
constexpr std::array computing_places{"/torch/autograd/", "/tensorflow/python/eager/",
                                      "/tensorflow/python/framework/ops.py",
                                      "/tensorflow/python/ops/", "/jax/_src/"};
// A wait in the standard library says nothing, and the frame that called it does.
constexpr std::array plumbing_places{"/threading.py", "/queue.py", "/concurrent/futures/",
                                     "/_oarlock_startup/"};
constexpr std::array debugger_places{"/bdb.py", "/pdb.py", "/pydevd.py"};

bool lies_in(const std::string& frame, std::span<const char* const> places) {
  return std::ranges::any_of(places,
                             [&](const char* place) { return frame.find(place) != frame.npos; });
}

Activity activity_in(const Frames& innermost_first, bool busy) {
  const auto is_debuggers = [](const std::string& frame) {
    return lies_in(frame, debugger_places);
  };
  const auto telling = std::ranges::find_if_not(
      innermost_first, [](const std::string& frame) { return lies_in(frame, plumbing_places); });
  if (!busy && std::ranges::any_of(innermost_first, is_debuggers)) return Activity::in_debugger;
  if (telling != innermost_first.end() &&
      (lies_in(*telling, collective_places) || (!busy && lies_in(*telling, computing_places)))) {
    return Activity::in_collective;
  }
  return busy ? Activity::running : Activity::waiting;
}

std::string as_traceback(Frames frames) {
  std::ranges::reverse(frames);
  return frames.empty() ? "" : join(frames, "\n") + "\n";
}

}  // namespace

Stack read_python_stack(std::string_view dump, bool busy, const std::string& code_folder) {
  const std::string prefix = fmt::format("  File \"{}/", code_folder);
  Frames main;
  std::vector<Frames> others;
  Frames* thread = &main;
  for (auto& line : split(dump, '\n')) {
    if (line.starts_with("Thread ")) thread = &others.emplace_back();
    if (line.starts_with("Current thread ")) thread = &main;
    if (!code_folder.empty() && line.starts_with(prefix))
      line.replace(0, prefix.size(), "  File \"");
    if (line.starts_with("  ")) thread->push_back(std::move(line));
  }
  Stack stack{activity_in(main, busy), as_traceback(main)};
  // Sorted, and without their ids, so that they are the same in tasks that are alike.
  for (const auto& frames : std::set(others.begin(), others.end())) {
    stack.other_threads += " and in another thread:\n" + as_traceback(frames);
  }
  return stack;
}

}  // namespace oarlock::frameworks
