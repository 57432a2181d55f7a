#pragma once

#include "link/loop.hpp"
#include "os/held_port.hpp"
#include "os/process.hpp"
#include "store/job_folder.hpp"

namespace oarlock::control {

/// The folder that TensorBoard serves for a job, and the one under it where a run's reports go.
fs::path tensorboard_root(const store::JobFolder& job, const JobSpec& spec);
fs::path tensorboard_folder(const JobSpec& spec, const RunSpec& run);

std::vector<std::string> tensorboard_command(const JobSpec& spec, const fs::path& root, int port);

/// A TensorBoard that lasts as long as this object. Its failure is told, and fails nothing else.
class TensorBoard {
 public:
  using OnFailure = std::function<void(const std::string&)>;

  TensorBoard(link::Loop& loop, const store::JobFolder& job, const JobSpec& spec,
              OnFailure on_failure);
  TensorBoard(const TensorBoard&) = delete;
  TensorBoard& operator=(const TensorBoard&) = delete;
  ~TensorBoard();

  const std::string& url() const { return url_; }

 private:
  void await_output();

  os::HeldPort port_;
  std::string url_;
  OnFailure on_failure_;
  std::optional<link::Watch> output_;
  std::string last_words_;
  pid_t pid_ = 0;
};

}  // namespace oarlock::control
