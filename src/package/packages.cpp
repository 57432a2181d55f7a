#include "package/packages.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "checkpoint/format/checksum.hpp"
#include "checkpoint/url_store.hpp"
#include "os/installation.hpp"
#include "os/process.hpp"
#include "package/code_copy.hpp"
#include "wire/json.hpp"

namespace oarlock::package {
namespace {

constexpr size_t largest_requirements = size_t{4} << 20;
constexpr int deepest_include = 16;

bool is_version_control(std::string_view source) {
  return source.starts_with("git+") || source.starts_with("hg+") || source.starts_with("svn+");
}

/// The project beside --package-path, if it declares one.
std::optional<fs::path> own_project(const JobSpec& spec) {
  if (!spec.packages.of_code) return std::nullopt;
  const fs::path root = spec.code.root;
  const std::string settings = os::try_read_file(root / "pyproject.toml").value_or("");
  const bool declares = fs::exists(root / "setup.py") ||
                        settings.find("[project]") != settings.npos ||
                        settings.find("[tool.poetry") != settings.npos;
  return declares ? std::optional(root) : std::nullopt;
}

std::string digest_of(const fs::path& folder) {
  std::vector<std::string> lines;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    lines.push_back(entry.path().lexically_relative(folder).string() +
                    checkpoint::checksum_of_file(os::open_file(entry.path(), O_RDONLY).get()));
  }
  std::ranges::sort(lines);
  return checkpoint::checksum(join(lines, "\n"));
}

/// A requirements file's lines as pip sees them: continued ones joined, and comments left out.
std::vector<std::string> logical_lines(std::string text) {
  std::ranges::replace(text, '\r', '\n');
  std::ranges::replace(text, '\t', ' ');
  std::vector<std::string> lines(1);
  for (const auto& line : split(without_byte_order_mark(text), '\n')) {
    // Between the two halves of a Windows line end.
    if (line.empty()) continue;
    const bool is_comment = trimmed(line).starts_with('#');
    if (!is_comment) lines.back() += line;
    if (!is_comment && line.ends_with('\\')) {
      lines.back().pop_back();
    } else {
      lines.emplace_back();
    }
  }
  for (auto& line : lines) line = std::string(trimmed(line.substr(0, line.find(" #"))));
  std::erase(lines, "");
  return lines;
}

class Gatherer {
 public:
  Gatherer(fs::path folder, fs::path stored)
      : folder_(std::move(folder)), stored_(std::move(stored)) {}

  /// Each returns what stands for its argument in a requirements file.
  std::string add_package(const std::string& source) {
    if (is_version_control(source)) return source;
    const bool is_remote = is_url(source);
    if (!is_remote && !fs::exists(source)) refuse("there is no package at {}", source);
    const bool is_folder = !is_remote && fs::is_directory(source);
    // A wheel's name is part of it, so each gets a folder of its own.
    std::string leaf =
        is_folder
            ? "project"
            : fs::path(source.substr(0, is_remote ? source.find('?') : source.npos)).filename();
    std::ranges::replace_if(
        leaf,
        [](unsigned char c) {
          return std::isalnum(c) == 0 && std::string_view("._+-").find(c) == std::string::npos;
        },
        '_');
    const fs::path name = fs::path(std::to_string(++entries_)) / leaf;
    fs::create_directory(folder_ / name.parent_path());
    if (is_remote) {
      download(source, folder_ / name);
    } else if (is_folder) {
      JobSpec project{.run = {.program = {ProgramKind::module}},
                      .working_folder = fs::current_path(),
                      .code = {.root = source}};
      CodeCopy(project).write(folder_ / name);
    } else {
      fs::copy_file(source, folder_ / name);
    }
    sources_.emplace_back(source, folder_ / name);
    return "./" + name.string();
  }

  std::string add_requirements(const fs::path& path, int depth) {
    if (depth > deepest_include) {
      refuse("{} is included more than {} deep, or includes itself", path.string(),
             deepest_include);
    }
    std::string text;
    try {
      text = os::read_file(path, largest_requirements);
    } catch (const std::system_error& error) {
      refuse("--requirements: {}", error.what());
    }
    std::string name = fmt::format("{}.txt", ++entries_);
    // pip reads UTF-16 itself, and such a file comes from `pip freeze`, which names no other.
    if (text.find('\0') == text.npos) {
      std::vector<std::string> lines;
      for (const auto& line : logical_lines(text)) {
        lines.push_back(rewrite(line, path.parent_path(), depth));
      }
      text = join(lines, "\n");
    }
    os::replace_file(folder_ / name, text, os::Durability::cached);
    return name;
  }

  /// Only the files that say what it depends on, so that an edit to its code installs nothing
  /// again.
  void add_declarations(const fs::path& project) {
    fs::create_directory(folder_ / "declared");
    for (const auto& entry : fs::directory_iterator(project)) {
      const std::string name = entry.path().filename();
      const bool declares = name == "setup.py" || name == "setup.cfg" || name == "pyproject.toml" ||
                            name.starts_with("requirements");
      if (declares && entry.is_regular_file()) {
        fs::copy_file(entry.path(), folder_ / "declared" / name);
      }
    }
    sources_.emplace_back(project, folder_ / "declared");
  }

  /// Refuses what pip would mishandle. Returns whether one of the packages holds the module.
  bool inspect(const std::string& module) const {
    if (sources_.empty()) return false;
    os::Command command{.arguments = {os::installation().python, "-I",
                                      os::installation().package / "_packages/contents.py"},
                        .environment = os::assignments(os::current_environment()),
                        .errors = STDERR_FILENO};
    for (const auto& [source, copy] : sources_) command.arguments.push_back(copy);
    const Json findings = parse_json(os::output_of(command));
    bool supplied = false;
    for (size_t index = 0; index < sources_.size(); ++index) {
      const Json& finding = findings.at(index);
      if (finding.contains("problem")) {
        refuse("cannot install {}: {}", sources_[index].first,
               finding["problem"].get<std::string>());
      }
      for (const auto& entry : finding.at("modules")) {
        supplied |= entry == module || entry == module + ".__main__";
      }
    }
    return supplied;
  }

 private:
  void download(const std::string& url, const fs::path& destination) {
    try {
      if (!storage_.download_file(url, destination))
        throw std::runtime_error("there is no such file");
    } catch (const std::runtime_error& error) {
      refuse("cannot fetch {}: {}", url, error.what());
    }
  }

  // Lines that name the user's files are made to name the copies.
  std::string rewrite(const std::string& line, const fs::path& beside, int depth) {
    const auto value_of = [&](std::string_view brief,
                              std::string_view full) -> std::optional<std::string> {
      if (!line.starts_with(brief) && !line.starts_with(full)) return std::nullopt;
      const auto rest = trimmed(
          std::string_view(line).substr(line.starts_with(full) ? full.size() : brief.size()));
      const auto value = rest.substr(rest.starts_with('=') ? 1 : 0);
      const bool quoted =
          value.size() > 1 && (value[0] == '"' || value[0] == '\'') && value.back() == value[0];
      return std::string(quoted ? value.substr(1, value.size() - 2) : value);
    };
    if (line.starts_with("--require-hashes")) return line;
    if (const auto file = value_of("-r", "--requirement"); file && !is_url(*file)) {
      return "-r " + add_requirements(beside / *file, depth + 1);
    }
    if (const auto file = value_of("-c", "--constraint"); file && !is_url(*file)) {
      return "-c " + add_requirements(beside / *file, depth + 1);
    }
    if (const auto links = value_of("-f", "--find-links"); links && !is_url(*links)) {
      return fmt::format(
          "-f {:?}",
          fs::absolute(fs::exists(beside / *links) ? beside / *links : fs::path(*links)).string());
    }
    // A copy is installed whole: there is nothing to edit on another host.
    std::string requirement = value_of("-e", "--editable").value_or(line);
    const std::string path(trimmed(
        requirement.substr(0, std::min(requirement.find_first_of("[;"), requirement.find(" --")))));
    const bool is_path = !is_url(path) && (path.starts_with('.') || path.find('/') != path.npos ||
                                           fs::is_regular_file(path));
    if (!is_path || path.starts_with('-')) return requirement;
    // pip looks for it from the current folder, but our own copies name what lies beside them.
    const bool is_copy = !stored_.empty() && beside == stored_;
    return add_package(is_copy ? (beside / path).string() : path) + requirement.substr(path.size());
  }

  fs::path folder_;
  fs::path stored_;
  int entries_ = 0;
  checkpoint::UrlStore storage_{""};
  /// What the user named, and its copy.
  std::vector<std::pair<std::string, fs::path>> sources_;
};

}  // namespace

bool needs_packages(const JobSpec& spec) {
  return !spec.packages.given.empty() || !spec.packages.requirements.empty() || own_project(spec);
}

PackagesSpec stored_packages(const PackagesSpec& submitted, const fs::path& folder) {
  PackagesSpec stored;
  if (submitted.digest.empty()) return stored;
  for (const auto& line : split(os::read_file(folder / requirements_name), '\n')) {
    if (line.starts_with("-r ")) {
      stored.requirements.push_back(folder / line.substr(3));
    } else {
      stored.given.push_back(line.starts_with("./") ? (folder / line).string() : line);
    }
  }
  return stored;
}

bool gather_packages(JobSpec& spec, const fs::path& folder, const fs::path& stored) {
  fs::create_directories(folder);
  Gatherer gatherer(folder, stored);
  std::vector<std::string> lines;
  for (const auto& source : spec.packages.given) lines.push_back(gatherer.add_package(source));
  const bool may_supply = !lines.empty() && spec.run.program.kind == ProgramKind::module;
  for (const auto& file : spec.packages.requirements) {
    lines.push_back("-r " + gatherer.add_requirements(file, 0));
  }
  const auto project = own_project(spec);
  if (project) gatherer.add_declarations(*project);
  os::replace_file(folder / requirements_name, join(lines, "\n"), os::Durability::cached);
  const bool supplied = gatherer.inspect(spec.run.program.target);
  spec.packages.of_code = project.has_value();
  spec.packages.digest = digest_of(folder);
  return may_supply && supplied;
}

}  // namespace oarlock::package
