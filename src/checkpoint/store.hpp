#pragma once

#include <stop_token>

#include "checkpoint/format/manifest.hpp"
#include "checkpoint/format/tensor_file.hpp"

// The places that hold checkpoints. Names are relative, with '/' between their parts. Every call
// blocks, and a store is used by one thread at a time. Wrong or missing bytes throw Damage; any
// other error may pass, and the call may be repeated.
namespace oarlock::checkpoint {

/// Gives all of a file's bytes to a sink.
using Source = std::function<void(const Sink&)>;

/// What an agent needs of the place where its parts go.
class Store {
 public:
  virtual ~Store() = default;

  /// Both return once the bytes are durable.
  virtual void write(const std::string& name, const Source& source) = 0;
  virtual void upload(const fs::path& from, std::span<const std::string> names,
                      const std::string& to) = 0;
  /// The folders for the names exist already.
  virtual void download(const std::string& from, std::span<const std::string> names,
                        const fs::path& to) = 0;
};

/// How a save's staging folder becomes a checkpoint.
struct Publication {
  std::string staging;
  std::string name;
  Manifest manifest;
  /// Where each of the manifest's files lies in the staging folder, if not under its own name.
  std::map<std::string, std::string> sources;
};

/// A store that can also be listed and changed, as a catalog needs.
class CatalogStore : public Store {
 public:
  /// The path or URL, for records and messages.
  virtual std::string locate(const std::string& name) const = 0;
  /// Nothing unless it is a folder on this machine.
  virtual std::optional<fs::path> folder() const { return std::nullopt; }

  /// What is directly in a folder; nothing if there is no such folder.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  /// Both give nothing if there is no such file.
  virtual std::optional<std::string> read(const std::string& name) = 0;
  virtual std::optional<uint64_t> size(const std::string& name) = 0;
  /// Does nothing if it has been done already.
  virtual void move(const std::string& from, const std::string& to) = 0;
  /// A file, or a folder with all that it holds.
  virtual void remove(const std::string& name) = 0;

  /// Checks that a checkpoint's files have their sizes. If `thorough`, a store that need not
  /// download them also checks their checksums.
  virtual void check(const std::string& checkpoint, std::span<const FileEntry> files,
                     bool thorough);
  /// Moves the files into place and then writes the manifest, which is the commit.
  virtual void publish(const Publication& publication);
  /// Removes a checkpoint, so that no kill leaves it listed but torn. False if it is in use.
  virtual bool withdraw(const std::string& checkpoint);

  void write_text(const std::string& name, std::string_view text);
  /// Throws unless it can be listed and written, as a mistyped bucket cannot.
  void probe();
};

/// Names that begin so belong to no checkpoint, and are removed when a job resumes.
constexpr std::string_view pending_prefix = ".pending-";

/// Where a save's parts go. The name holds the save's id and only the controller publishes it, so
/// a stale or killed writer can never commit.
std::string staging_name(const SaveId& save);
bool is_staging_name(const std::string& name, int attempt);

/// Writes the image of a task's part into the save's staging folder.
WrittenPart write_part(Store& store, const SaveId& save, int task, std::string_view image,
                       const std::stop_token& stop = {});

/// Throws Damage unless `found` is the file's size.
void check_size(const FileEntry& file, std::optional<uint64_t> found);

/// The names of those that are not folders.
std::vector<std::string> file_names(std::span<const FileEntry> files);

/// Makes the folders that the files need, and downloads them.
void download_files(Store& store, const std::string& from, std::span<const FileEntry> files,
                    const fs::path& to);

}  // namespace oarlock::checkpoint
