#pragma once

#include "model/report.hpp"
#include "os/files.hpp"

namespace oarlock::store {

/// Writes one TensorBoard event file: numbers as scalars, and lists of numbers as histograms.
class EventFile {
 public:
  /// TensorBoard reads a folder's files in the order of their names, so `serial` must grow.
  EventFile(const fs::path& folder, Time now, int serial);

  /// Makes TensorBoard drop what earlier files hold from this step on.
  void restart_at(Time time, int64_t step);
  void add(Time time, int64_t step, const Metrics& metrics);
  void flush();

 private:
  void add_record(const std::string& event);

  os::Fd file_;
  std::string pending_;
};

}  // namespace oarlock::store
