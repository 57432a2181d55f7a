#include "control/tensorboard.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "os/installation.hpp"

namespace oarlock::control {
namespace {

constexpr const char* not_installed =
    "TensorBoard is not installed; `pip install 'oarlock[tensorboard]'`";

}  // namespace

fs::path tensorboard_root(const store::JobFolder& job, const JobSpec& spec) {
  if (!spec.tensorboard.folder.empty()) {
    return fs::path(spec.working_folder) / spec.tensorboard.folder;
  }
  return spec.owned ? job.logdir_link() : job.path() / "tensorboard";
}

fs::path tensorboard_folder(const JobSpec& spec, const RunSpec& run) {
  if (spec.tensorboard.folder.empty()) return fs::path(run.folder) / "tensorboard";
  const fs::path own = fs::path(spec.working_folder) / spec.tensorboard.folder / spec.name;
  return spec.owned ? own / fs::path(run.folder).filename() : own;
}

std::vector<std::string> tensorboard_command(const JobSpec& spec, const fs::path& root, int port) {
  if (!os::installation().has_tensorboard) refuse("{}", not_installed);
  // -P keeps a folder named tensorboard, where programs often write their events, from being
  // imported.
  return {os::installation().python,
          "-P",
          "-m",
          "tensorboard.main",
          "--logdir=" + root.string(),
          "--host=" + spec.tensorboard.host,
          fmt::format("--port={}", port)};
}

TensorBoard::TensorBoard(link::Loop& loop, const store::JobFolder& job, const JobSpec& spec,
                         OnFailure on_failure)
    : port_(spec.tensorboard.port),
      url_(fmt::format("http://{}:{}/", spec.tensorboard.host, port_.number())),
      on_failure_(std::move(on_failure)) {
  if (!os::installation().has_tensorboard) throw std::runtime_error(not_installed);
  const fs::path root = tensorboard_root(job, spec);
  fs::create_directories(root);
  os::Pipe pipe = os::make_pipe();
  pid_ = os::spawn({.arguments = tensorboard_command(spec, root, port_.number()),
                    .environment = os::assignments(os::current_environment()),
                    .output = pipe.write.get(),
                    .errors = pipe.write.get(),
                    .own_session = false});
  output_.emplace(loop, std::move(pipe.read));
  await_output();
}

TensorBoard::~TensorBoard() {
  // The whole group, since TensorBoard has a server process of its own.
  kill(-pid_, SIGKILL);
  while (os::retry([&] { return waitpid(-pid_, nullptr, 0); }) > 0) {
  }
}

void TensorBoard::await_output() {
  output_->when_readable([this] {
    std::array<char, 4096> block;
    const auto count = read(output_->fd(), block.data(), block.size());
    if (count > 0) {
      last_words_.append(block.data(), count);
      last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), block.size()));
    }
    if (count != 0) return await_output();
    const auto lines = split(last_words_, '\n');
    on_failure_(lines.empty() ? "it ended" : lines.back());
  });
}

}  // namespace oarlock::control
