#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "link/file_link.hpp"
#include "store/job_folder.hpp"

namespace oarlock::control {

/// Serves the job's files to its other hosts, and takes theirs. Each connection has a thread, which
/// owns that connection and reads only copies of what is set here.
class FileService {
 public:
  FileService(store::JobFolder folder, const JobRecord& job);

  /// From now on, only this attempt's parts and results are taken.
  void begin_attempt(int attempt, const RunSpec& run);
  void serve(std::unique_ptr<link::TlsSession> session);

 private:
  struct Current {
    int attempt = -1;
    RunSpec run;
  };
  struct Transfer {
    std::atomic<bool> over = false;
    std::stop_source stop;
    std::jthread thread;
    ~Transfer() { stop.request_stop(); }
  };

  Current current();
  fs::path folder_of(wire::Area area);
  void answer(link::FileLink& link, const wire::FileMessage& request);
  void show_marker(link::FileLink& link, wire::Area area);
  void send_files(link::FileLink& link, const wire::Fetch& fetch);

  store::JobFolder folder_;
  wire::JobBrief brief_;
  std::mutex mutex_;
  Current current_;
  std::list<Transfer> transfers_;
};

}  // namespace oarlock::control
