#include "checkpoint/catalog.hpp"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "checkpoint/checksum.hpp"
#include "checkpoint/tensor_file.hpp"
#include "os/memory.hpp"
#include "store/job_folder.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr std::string_view name_prefix = "checkpoint_";

/// Runs `read`, and says in any error which checkpoint it was about.
template <class Read>
auto about(const fs::path& checkpoint, Read read) {
  try {
    return read();
  } catch (const NewerFormat& error) {
    throw NewerFormat(
        fmt::format("cannot use the checkpoint {}: {}", checkpoint.string(), error.what()));
  } catch (const std::runtime_error& error) {
    throw CheckpointError(
        fmt::format("the checkpoint {} is damaged: {}", checkpoint.string(), error.what()));
  }
}

os::Fd open_listed(const fs::path& checkpoint, const FileEntry& file) {
  if (!fs::is_regular_file(checkpoint / file.name)) {
    throw CheckpointError(file.name + " is missing");
  }
  os::Fd opened = os::open_file(checkpoint / file.name, O_RDONLY);
  if (const uint64_t size = os::file_size(opened.get()); size != file.size) {
    throw CheckpointError(fmt::format("{} {}: it has {} bytes, not {}", file.name,
                                      size < file.size ? "is truncated" : "has grown", size,
                                      file.size));
  }
  return opened;
}

bool lies_within(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  return !error && os::is_contained(fs::canonical(path, error).lexically_relative(real)) && !error;
}

}  // namespace

std::string checkpoint_name(int64_t number) { return fmt::format("{}{:06}", name_prefix, number); }

std::optional<int64_t> checkpoint_number(const std::string& name) {
  int64_t number = 0;
  if (name.starts_with(name_prefix)) {
    std::from_chars(name.data() + name_prefix.size(), name.data() + name.size(), number);
  }
  return name == checkpoint_name(number) ? std::optional(number) : std::nullopt;
}

std::map<int64_t, fs::path> list_checkpoints(const fs::path& checkpoints) {
  std::map<int64_t, fs::path> found;
  if (!fs::is_directory(checkpoints)) return found;
  for (const auto& entry : fs::directory_iterator(checkpoints)) {
    if (const auto number = checkpoint_number(entry.path().filename())) {
      found[*number] = entry.path();
    }
  }
  return found;
}

Manifest verify(const fs::path& checkpoint, bool thorough) {
  return about(checkpoint, [&] {
    Manifest manifest = read_manifest(checkpoint);
    size_t bytes = 0;
    for (const auto& file : manifest.files) bytes += thorough ? file.size : 0;
    os::in_parallel(manifest.files.size(), bytes, [&](size_t index) {
      const FileEntry& file = manifest.files[index];
      if (file.name.ends_with('/')) return;
      const os::Fd opened = open_listed(checkpoint, file);
      if (thorough && checksum_of_file(opened.get()) != file.xxh3) {
        throw CheckpointError(fmt::format("the checksum of {} does not match", file.name));
      }
    });
    return manifest;
  });
}

std::optional<CheckpointRef> newest_whole(const fs::path& checkpoints,
                                          std::vector<std::string>& complaints) {
  const auto listed = list_checkpoints(checkpoints);
  for (const auto& [number, path] : std::views::reverse(listed)) {
    try {
      return CheckpointRef{path, verify(path, true).checkpoint, true,
                           fs::exists(path / downloaded_marker)};
    } catch (const NewerFormat&) {
      throw;
    } catch (const CheckpointError& error) {
      complaints.push_back(fmt::format("{}; skipping it", error.what()));
    }
  }
  if (listed.empty()) return std::nullopt;
  throw CheckpointError(fmt::format(
      "every checkpoint in {} is damaged; move them away to start afresh", checkpoints.string()));
}

CheckpointRef resolve(const fs::path& path, std::vector<std::string>& complaints) {
  if (!fs::exists(path)) {
    throw CheckpointError(fmt::format("there is no checkpoint at {}", path.string()));
  }
  const fs::path real = fs::canonical(path);
  if (fs::exists(real / manifest_name)) return {real, verify(real, false).checkpoint, false};
  auto newest =
      newest_whole(fs::exists(real / "checkpoints") ? real / "checkpoints" : real, complaints);
  if (!newest) {
    throw CheckpointError(fmt::format("{} holds no Oarlock checkpoint: name a folder such as {}",
                                      path.string(), checkpoint_name(1)));
  }
  newest->own = false;
  return std::move(*newest);
}

void settle_given(RunSpec& run, std::vector<std::string>& complaints) {
  if (run.from_checkpoint.empty()) return;
  fs::path path = run.from_checkpoint;
  if (const auto job = store::JobFolder::find(run.from_checkpoint)) {
    if (fs::exists(path / manifest_name) || fs::exists(path / "checkpoints")) {
      refuse("{0} is both a job and a folder of checkpoints; write ./{0} or {1}", path.string(),
             job->path().string());
    }
    const auto attempts = job->read_attempts();
    path = job->run_folder(attempts.empty() ? 0 : attempts.back().run);
  } else if (!fs::exists(path)) {
    refuse("there is no checkpoint at {}, and no job of that name", path.string());
  }
  try {
    const CheckpointRef given = resolve(path, complaints);
    run.from_checkpoint = given.path;
    run.trust |= is_own(given);
    if (given.info.pickled && !run.trust) throw CheckpointError(untrusted(given.path));
  } catch (const CheckpointError& error) {
    refuse("{}", error.what());
  }
}

std::string untrusted(std::string_view subject) {
  return fmt::format(
      "{} holds pickled objects, which can run any code when loaded, and does not come from one of "
      "your own jobs; "
      "if you trust its source, pass --trust or trust=True",
      subject);
}

bool is_own(const CheckpointRef& checkpoint) {
  const auto job = store::JobFolder::find(checkpoint.info.job);
  return job && !fs::exists(fs::path(checkpoint.path) / downloaded_marker) &&
         (lies_within(checkpoint.path, job->path() / "checkpoints") ||
          lies_within(checkpoint.path, job->logdir_link()));
}

void require_form(const CheckpointRef& checkpoint, SaveForm form) {
  const SaveForm saved = checkpoint.info.save.form;
  if (saved == form || (is_folder(saved) && is_folder(form))) return;
  const auto* suffix = is_folder(saved) ? "_dir" : saved == SaveForm::shards ? "_shard" : "";
  throw CheckpointError(fmt::format(
      "the checkpoint {} was saved with {}checkpoint{}(); load it with load_checkpoint{}()",
      checkpoint.path, is_folder(saved) ? "" : "save_", suffix, suffix));
}

Checkpoint read_part(const CheckpointRef& checkpoint, int rank) {
  return about(checkpoint.path, [&] {
    const Manifest manifest = read_manifest(checkpoint.path);
    const std::string name = tensor_file_name(manifest.checkpoint.save.form, rank);
    const auto file = std::ranges::find(manifest.files, name, &FileEntry::name);
    if (file == manifest.files.end()) throw CheckpointError("it does not list " + name);
    const os::Fd opened = open_listed(checkpoint.path, *file);
    try {
      return read_tensors(opened.get(), file->size, file->xxh3);
    } catch (const CheckpointError& error) {
      throw CheckpointError(fmt::format("{}: {}", name, error.what()));
    }
  });
}

}  // namespace oarlock::checkpoint
