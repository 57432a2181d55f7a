#include "package/code_copy.hpp"

#include <algorithm>
#include <set>

#include "os/environment.hpp"
#include "package/ignore_list.hpp"
#include "store/job_folder.hpp"
#include "wire/json.hpp"

namespace oarlock::package {
namespace {

constexpr uint64_t largest_copy = uint64_t{100} << 20;
constexpr size_t most_files = 100'000;
constexpr size_t largest_ignore_file = size_t{1} << 20;

std::optional<fs::path> relative_within(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return os::is_contained(relative) ? std::optional(relative) : std::nullopt;
}

fs::path real(const JobSpec& spec, const fs::path& path) {
  std::error_code error;
  return fs::canonical(fs::path(spec.working_folder) / path, error);
}

bool is_environment(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / "pyvenv.cfg", ignored) || fs::exists(folder / "conda-meta", ignored);
}

/// The script or executable, if it is a file that the user named by its path.
fs::path program_file(const JobSpec& spec) {
  const Program& program = spec.run.program;
  const bool is_path =
      program.kind == ProgramKind::script ||
      (program.kind == ProgramKind::executable && program.target.find('/') != std::string::npos);
  const fs::path file = is_path ? real(spec, program.target) : fs::path();
  // A program such as /bin/sh belongs to the machine, and is on every host.
  return program.kind == ProgramKind::executable && fs::path(program.target).is_absolute() &&
                 !relative_within(file, real(spec, "."))
             ? fs::path()
             : file;
}

void choose_root(JobSpec& spec) {
  CodeSpec& code = spec.code;
  const fs::path file = program_file(spec);
  fs::path root = !code.root.empty() ? real(spec, code.root)
                  : !file.empty()    ? file.parent_path()
                                     : real(spec, ".");
  if (!fs::is_directory(root)) refuse("cannot copy the code: {} is not a folder", code.root);
  const auto own = spec.environment.find("PYTHONPATH");
  std::vector<fs::path> search_path;
  for (const auto& entry :
       split(own != spec.environment.end() ? own->second : os::variable("PYTHONPATH").value_or(""),
             ':')) {
    const fs::path& folder = search_path.emplace_back(real(spec, entry));
    // As with PYTHONPATH=. and a script in scripts/: the project is wider than the script's folder.
    const bool widens =
        relative_within(root, folder) ||
        (relative_within(folder, real(spec, ".")) && relative_within(root, real(spec, ".")));
    if (code.root.empty() && !folder.empty() && widens && !relative_within(folder, root)) {
      root = relative_within(root, folder) ? folder : real(spec, ".");
    }
  }
  code = {.root = root, .copied = true};
  if (const auto entry = relative_within(file, root)) code.entry = *entry;
  if (!file.empty() && code.entry.empty()) {
    refuse("{} is outside {}, the folder of code that is copied", file.string(), code.root);
  }
  if (spec.run.program.kind == ProgramKind::module) code.python_path.emplace_back(".");
  for (const auto& folder : search_path) {
    if (const auto relative = relative_within(folder, root)) code.python_path.push_back(*relative);
  }
}

}  // namespace

struct CodeCopy::Walk {
  IgnoreList ignored;
  /// Outputs, and the folders that are being walked, to which a link may lead back.
  std::set<fs::path> skipped;
  fs::path secret_file;
};

CodeCopy::CodeCopy(JobSpec& spec) {
  choose_root(spec);
  root_ = spec.code.root;
  const fs::path ignore_file = root_ / ".oarlockignore";
  Walk walk{
      IgnoreList(fs::exists(ignore_file) ? os::read_file(ignore_file, largest_ignore_file) : "")};
  for (const std::string& folder :
       {store::home().string(), spec.job_dir, spec.output.log_dir, spec.tensorboard.folder,
        spec.logdir, spec.run.checkpoint_dir}) {
    if (!folder.empty()) walk.skipped.insert(real(spec, folder));
  }
  walk.skipped.insert(root_);
  if (!spec.cluster.secret_file.empty()) walk.secret_file = real(spec, spec.cluster.secret_file);
  list(walk, root_, "");
  if (size_ > largest_copy) refuse_size();
  const std::string& entry = spec.code.entry;
  if (!entry.empty() && std::ranges::none_of(files_, [&](const File& file) {
        return file.name == entry || file.name == entry + "/";
      })) {
    refuse("the program itself, {}, is left out by .oarlockignore", entry);
  }
}

CodeCopy CodeCopy::of_nothing(JobSpec& spec) {
  spec.code = {.root = spec.working_folder, .copied = true};
  return {};
}

void CodeCopy::list(Walk& walk, const fs::path& folder, const std::string& prefix) {
  for (const auto& entry :
       fs::directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    const std::string leaf = entry.path().filename();
    std::error_code dangling;
    const bool is_folder = entry.is_directory(dangling);
    if (leaf == ".git" || leaf == "__pycache__" || walk.ignored.ignores(prefix + leaf, is_folder)) {
      continue;
    }
    if (!is_utf8(leaf)) {
      refuse("the name of {} is not UTF-8; rename it, or list it in .oarlockignore",
             entry.path().string());
    }
    if (files_.size() >= most_files) refuse_size();
    if (!is_folder) {
      if (!walk.secret_file.empty() && fs::equivalent(entry.path(), walk.secret_file, dangling)) {
        continue;
      }
      if (entry.is_regular_file(dangling)) {
        size_ += files_.emplace_back(File{prefix + leaf, entry.file_size()}).size;
      }
      continue;
    }
    if (is_environment(entry.path())) continue;
    const auto [visit, is_new] = walk.skipped.insert(fs::canonical(entry.path()));
    if (!is_new) continue;
    files_.push_back({prefix + leaf + "/"});
    list(walk, entry.path(), prefix + leaf + "/");
    walk.skipped.erase(visit);
  }
}

void CodeCopy::refuse_size() const {
  const bool too_many = size_ <= largest_copy;
  std::map<std::string, uint64_t> by_top_folder;
  for (const auto& file : files_) {
    const auto slash = file.name.find('/');
    if (slash != std::string::npos) {
      by_top_folder[file.name.substr(0, slash + 1)] += too_many ? 1 : file.size;
    }
  }
  std::vector<File> largest = too_many ? std::vector<File>() : files_;
  for (const auto& [name, size] : by_top_folder) largest.push_back({name, size});
  std::ranges::stable_sort(largest, std::greater{}, &File::size);
  std::vector<std::string> names;
  for (const auto& file : std::span(largest).first(std::min<size_t>(5, largest.size()))) {
    names.push_back(fmt::format("{} ({})", file.name,
                                too_many ? counted(file.size, "file") : format_bytes(file.size)));
  }
  refuse(
      "the code in {} is over the limit of {} for a copy; the largest are {}.\nList what the job "
      "does not need in {}",
      root_.string(), too_many ? "100,000 files" : "100 MiB", join(names, ", "),
      (root_ / ".oarlockignore").string());
}

void CodeCopy::write(const fs::path& destination) const {
  const fs::path draft = destination.string() + ".new";
  fs::remove_all(draft);
  fs::create_directory(draft);
  for (const auto& file : files_) {
    std::error_code error;
    file.name.ends_with('/') ? fs::create_directory(draft / file.name, error)
                             : fs::copy_file(root_ / file.name, draft / file.name, error);
    // An editor's swap file may have gone since the listing.
    if (error && error != std::errc::no_such_file_or_directory) {
      refuse("cannot copy {}: {}", (root_ / file.name).string(), error.message());
    }
  }
  fs::remove_all(destination);
  fs::rename(draft, destination);
}

Layout layout_of(const JobSpec& spec) {
  if (const auto code = relative_within(spec.code.root, spec.working_folder)) {
    return {spec.working_folder, *code, "."};
  }
  if (const auto working = relative_within(spec.working_folder, spec.code.root)) {
    return {spec.code.root, ".", *working};
  }
  return {spec.working_folder, ".", "."};
}

}  // namespace oarlock::package
