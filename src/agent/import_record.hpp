#pragma once

#include "os/files.hpp"
#include "wire/warm_messages.hpp"

namespace oarlock::agent {

/// What a program's tasks on this host have imported, in this job and earlier ones. Warm
/// interpreters are built from it.
class ImportRecord {
 public:
  struct Entry {
    wire::Import import;
    /// The last launch found other variables here than the one before. The next may too, so it
    /// preloads only what comes earlier.
    bool unsteady = false;
    /// Whether a task of this job has made the import.
    bool seen = false;
    /// Whether it is left out of the plan until one has.
    bool withheld = false;
    OARLOCK_FIELDS(import, unsteady)
  };

  struct Stored {
    std::string digest;
    std::vector<Entry> entries;
    wire::Exclusions excluded;
    wire::ProgramsReasons programs_reasons;
    std::string source_version;
    OARLOCK_FIELDS(digest, entries, excluded, programs_reasons, source_version)
  };

  /// `secrets` are values that must never be written down.
  ImportRecord(Stored stored, std::vector<std::string> secrets);

  wire::ImportPlan plan() const;
  /// Whether starting again has failed so often that the tasks had better start cold.
  bool is_hopeless() const;

  /// Forgets everything if the program no longer begins as it did.
  void set_digest(const std::string& digest);
  /// After an edit, what was excluded because of the program's source gets another try.
  void set_source_version(const std::string& version);
  /// `previous` is the task's import before these, and is brought up to date.
  void add(const wire::Imported& news, std::string& previous);
  void add(const wire::ImportConflict& conflict, std::string& previous);
  void add(const wire::Stale& stale);

  /// What the next job should know. It has no secrets, and no import that has fallen out of use.
  Stored to_store() const;

 private:
  void merge(const wire::Import& import, std::string& previous);

  Stored stored_;
  std::vector<std::string> secrets_;
  /// What an interpreter could import in place of excluded modules.
  std::vector<wire::Import> replacements_;
  std::set<std::string> conflicting_;
  /// For each of the program's reasons that this job has met, whether any task set its variables.
  std::map<std::string, bool> still_holds_;
  int conflicts_ = 0;
  bool has_finished_ = false;
};

/// Records are a cache in Oarlock's home, so neither of these throws. `key` names the program.
ImportRecord::Stored read_import_record(const std::string& key);
void write_import_record(const std::string& key, const ImportRecord::Stored& record);

}  // namespace oarlock::agent
