#pragma once

#include "os/files.hpp"
#include "spec/job_spec.hpp"

namespace oarlock::package {

/// The user's code as it stands at submission. Links are followed, so the copy needs nothing else.
class CodeCopy {
 public:
  /// Chooses the folder, notes it in the spec, and lists its files. Refuses one that is too large.
  explicit CodeCopy(JobSpec& spec);

  /// For a job whose packages hold its code.
  static CodeCopy of_nothing(JobSpec& spec);

  /// Replaces whatever is there.
  void write(const fs::path& destination) const;

 private:
  struct File {
    /// A folder's ends in '/'.
    std::string name;
    uint64_t size = 0;
  };
  struct Walk;

  CodeCopy() = default;

  void list(Walk& walk, const fs::path& folder, const std::string& prefix);
  [[noreturn]] void refuse_size() const;

  fs::path root_;
  std::vector<File> files_;
  uint64_t size_ = 0;
};

/// Where things lie under the one folder that stands for the user's files on another host.
/// A relative path to a copied file then means there what it means at home.
struct Layout {
  /// The folder at home that it stands for.
  fs::path home;
  fs::path code;
  fs::path working;
};

Layout layout_of(const JobSpec& spec);

}  // namespace oarlock::package
