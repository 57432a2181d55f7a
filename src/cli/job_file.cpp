#include "cli/job_file.hpp"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "os/environment.hpp"
#include "spec/cloud.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

constexpr size_t largest_job_file = size_t{1} << 20;

/// ML Engine's keys, as paths below trainingInput, and the options that they stand for.
constexpr auto training_input = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"scaleTier", "scale-tier"},
    {"masterType", "master-machine-type"},
    {"workerType", "worker-machine-type"},
    {"parameterServerType", "parameter-server-machine-type"},
    {"evaluatorType", "evaluator-machine-type"},
    {"workerCount", "workers"},
    {"parameterServerCount", "ps"},
    {"evaluatorCount", "evaluator-count"},
    {"pythonModule", "module-name"},
    {"args", "args"},
    {"packageUris", "packages"},
    {"jobDir", "job-dir"},
    {"region", "region"},
    {"runtimeVersion", "runtime-version"},
    {"pythonVersion", "python-version"},
    {"useChiefInTfConfig", "lead"},
    {"scheduling.maxRunningTime", "time-limit"},
    {"scheduling.maxWaitTime", "reserve-timeout"},
    {"scheduling.priority", "priority-class"},
    {"masterConfig.acceleratorConfig", "master-accelerator"},
    {"workerConfig.acceleratorConfig", "worker-accelerator"},
    {"parameterServerConfig.acceleratorConfig", "parameter-server-accelerator"},
    {"evaluatorConfig.acceleratorConfig", "evaluator-accelerator"},
    {"masterConfig.imageUri", "master-image-uri"},
    {"workerConfig.imageUri", "worker-image-uri"},
    {"parameterServerConfig.imageUri", "parameter-server-image-uri"},
    {"evaluatorConfig.imageUri", "evaluator-image-uri"},
    {"hyperparameters", "hyperparameters"},
    {"serviceAccount", "service-account"},
    {"network", "network"},
    {"encryptionConfig", "kms-key"},
});

/// Spellings that differ only in case, hyphens and underscores are one key.
std::string folded(std::string_view key) {
  std::string text = lower_case(trimmed(key));
  std::erase_if(text, [](char c) { return c == '-' || c == '_'; });
  return text;
}

bool is_repeatable(std::string_view option) {
  constexpr std::array names{"env",          "role",   "resource", "preload",       "packages",
                             "requirements", "labels", "dataset",  "checkpoint-dir"};
  return std::ranges::find(names, option) != names.end();
}

/// JSON escapes a character past U+FFFF as two halves, which yaml-cpp takes for two bad characters.
std::string join_surrogate_pairs(const std::string& text) {
  if (!Json::accept(text)) return text;
  std::string joined;
  for (size_t at = 0; at < text.size();) {
    const std::string start = text[at] == '\\' ? lower_case(text.substr(at, 4)) : "";
    const bool is_pair = start >= "\\ud8" && start <= "\\udb";
    const size_t length = is_pair ? 12 : start.empty() ? 1 : 2;
    joined += is_pair ? parse_json('"' + text.substr(at, length) + '"').get<std::string>()
                      : text.substr(at, length);
    at += length;
  }
  return joined;
}

/// YAML lets a lone CR end a line, but yaml-cpp does not. In UTF-16 a CR is more than this byte.
std::string with_line_feeds(std::string text) {
  if (text.find('\0') != text.npos) return text;
  for (size_t at = text.find('\r'); at != text.npos; at = text.find('\r', at + 1)) {
    if (text[at + 1] != '\n') text[at] = '\n';
  }
  return text;
}

/// yaml-cpp blames whatever follows a tab, and seldom the tab.
std::string explain(const YAML::Exception& error, const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  for (int number = 0; number <= error.mark.line; ++number) std::getline(lines, line);
  const bool has_tab = line.find('\t') < line.find_first_not_of(" \t");
  const bool is_json = trimmed(text).starts_with('{');
  return has_tab && !is_json ? "the line is indented with a tab; use spaces" : error.msg;
}

/// yaml-cpp lets the end of the file close a quote, but not the end of a document.
bool ends_inside_quotes(const std::string& text) {
  try {
    YAML::LoadAll(text + "\n...\n");
    return false;
  } catch (const YAML::Exception& error) {
    return error.msg == YAML::ErrorMsg::DOC_IN_SCALAR;
  }
}

/// As a shell would have done for the flag.
std::string with_home(std::string_view option, std::string value) {
  constexpr std::array paths{"script",         "program",     "python",          "job-dir",
                             "working-folder", "code",        "package-path",    "packages",
                             "requirements",   "secret-file", "from-checkpoint", "log-dir",
                             "dataset"};
  const size_t start = option == "dataset" ? value.find('=') + 1 : 0;
  const auto home = os::variable("HOME");
  const bool has_tilde = (value.substr(start) + "/").starts_with("~/");
  const bool is_path = std::ranges::find(paths, option) != paths.end();
  return home && has_tilde && is_path ? value.replace(start, 1, *home) : value;
}

class JobFileReader {
 public:
  explicit JobFileReader(fs::path path) : path_(std::move(path)) {}

  std::vector<Setting> read(const YAML::Node& document) {
    for_each_entry(document, "a job file", [&](const std::string& key, const YAML::Node& value) {
      const std::string name = folded(key);
      if (name == "traininginput") {
        settings_.insert(settings_.begin(), {"ml-engine", "true"});
        read_training_input(value, "");
      } else if (name == "roles") {
        read_roles(value);
      } else {
        read_option(name == "jobid" ? *find_option("name") : option_for(key), value);
      }
    });
    return std::move(settings_);
  }

 private:
  template <class... Values>
  [[noreturn]] void fail(fmt::format_string<Values...> format, Values&&... values) const {
    refuse("{}: {}", place(), fmt::format(format, std::forward<Values>(values)...));
  }
  std::string place() const { return fmt::format("{}:{}", path_.string(), line_); }

  void for_each_entry(const YAML::Node& map, std::string_view subject,
                      const std::function<void(const std::string&, const YAML::Node&)>& visit,
                      bool case_matters = false) {
    if (!map.IsMap()) fail("{} must hold 'key: value' lines", subject);
    std::set<std::string> seen;
    for (const auto& entry : map) {
      line_ = entry.first.Mark().line + 1;
      const std::string key = text_of(entry.first);
      if (!seen.insert(case_matters ? key : folded(key)).second) fail("'{}' is given twice", key);
      if (case_matters || !entry.second.IsNull()) visit(key, entry.second);
    }
  }

  // Counted, because YAML's aliases can make a small file stand for a huge one.
  std::string text_of(const YAML::Node& node) {
    if (!node.IsScalar()) {
      fail("expected a single value here, not {}",
           node.IsNull() ? "nothing (put quotes around null and ~)" : "a list or a map");
    }
    if ((bytes_read_ += node.Scalar().size() + 1) > 2 * largest_job_file) {
      fail("the file expands to more than 2 MiB");
    }
    if (node.Scalar().find('\0') != std::string::npos) fail("a value holds a NUL character");
    return node.Scalar();
  }

  bool truth_of(const YAML::Node& node) {
    const std::string word = lower_case(text_of(node));
    if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
    if (word != "false" && word != "no" && word != "off" && word != "0") {
      fail("'{}' is not true or false", word);
    }
    return false;
  }

  void add(std::string_view option, std::string value) {
    settings_.push_back({std::string(option), with_home(option, std::move(value)), place()});
  }

  const Option& option_for(const std::string& key) const {
    if (const Option* option = find_option(lower_case(trimmed(key)))) return *option;
    std::vector<std::string> known{"args", "module", "roles", "trainingInput"};
    for (const auto table : {job_options(), cloud_options()}) {
      for (const auto& option : table) {
        if (folded(option.name) == folded(key)) return option;
        if (!option.group.empty()) known.emplace_back(option.name);
      }
    }
    fail("unknown key '{:.80}'; the nearest valid one is '{}'", key, nearest(key, known));
  }

  void read_option(const Option& option, const YAML::Node& value) {
    if (option.name == "args" && value.IsSequence()) {
      std::vector<std::string> words;
      for (const auto& word : value) words.push_back(text_of(word));
      settings_.push_back(arguments_setting(words));
    } else if (option.name == "args") {
      add("job-args", text_of(value));
    } else if (option.value.empty()) {
      if (truth_of(value)) add(option.name, "true");
    } else if (value.IsSequence() && is_repeatable(option.name)) {
      for (const auto& item : value) add(option.name, text_of(item));
    } else if (value.IsMap() && is_repeatable(option.name)) {
      const auto add_pair = [&](const std::string& key, const YAML::Node& item) {
        add(option.name, item.IsNull() ? key : key + "=" + text_of(item));
      };
      for_each_entry(value, option.name, add_pair, true);
    } else if (value.IsMap() && option.name.ends_with("accelerator")) {
      add(option.name, pairs_of(value, option.name));
    } else if (!value.IsScalar() && option.group.empty()) {
      add(option.name, "");
    } else if (const std::string text = text_of(value); !text.empty()) {
      add(option.name, text);
    }
  }

  /// "a=1,b=2".
  std::string pairs_of(const YAML::Node& map, std::string_view subject) {
    std::vector<std::string> pairs;
    for_each_entry(map, subject, [&](const std::string& key, const YAML::Node& item) {
      pairs.push_back(lower_case(key) + "=" + text_of(item));
    });
    return join(pairs, ",");
  }

  void read_roles(const YAML::Node& roles) {
    for_each_entry(roles, "roles", [&](const std::string& name, const YAML::Node& role) {
      std::string count = role.IsMap() ? "1" : text_of(role);
      std::string resources;
      const auto read_key = [&](const std::string& key, const YAML::Node& item) {
        const std::vector<std::string> known{"count", "cpus", "memory", "gpus"};
        if (std::ranges::find(known, folded(key)) == known.end()) {
          fail("unknown key '{:.80}'; the nearest valid one is '{}'", key, nearest(key, known));
        }
        if (folded(key) == "count") {
          count = text_of(item);
        } else {
          resources += fmt::format(",{}={}", folded(key), text_of(item));
        }
      };
      if (role.IsMap()) for_each_entry(role, name, read_key);
      add("role", fmt::format("{}={}{}", name, count, resources));
    });
  }

  void read_training_input(const YAML::Node& map, const std::string& prefix) {
    for_each_entry(map, prefix.empty() ? "trainingInput" : prefix,
                   [&](const std::string& key, const YAML::Node& value) {
                     const std::string path = folded(prefix + key);
                     std::vector<std::string> known;
                     for (const auto& [whole, option] : training_input) {
                       if (folded(whole).starts_with(path + ".")) {
                         return read_training_input(value, prefix + key + ".");
                       }
                       if (folded(whole) == path) return read_training_key(option, value);
                       if (!folded(whole).starts_with(folded(prefix))) continue;
                       const auto rest = prefix.empty() ? whole : whole.substr(whole.find('.') + 1);
                       known.emplace_back(rest.substr(0, rest.find('.')));
                     }
                     fail("unknown key '{:.80}'; the nearest valid one is '{}'", key,
                          nearest(key, known));
                   });
  }

  void read_training_key(std::string_view option, const YAML::Node& value) {
    if (option == "lead") {
      if (truth_of(value)) add(option, "chief");
    } else if (option == "workers") {
      add("role", "worker=" + text_of(value));
    } else {
      read_option(*find_option(option), value);
    }
  }

  fs::path path_;
  int line_ = 1;
  size_t bytes_read_ = 0;
  std::vector<Setting> settings_;
};

}  // namespace

std::vector<Setting> read_job_file(const fs::path& path) {
  std::string text;
  try {
    text = join_surrogate_pairs(with_line_feeds(os::read_file(path, largest_job_file)));
    auto documents = YAML::LoadAll(text);
    if (ends_inside_quotes(text)) refuse("{} has a quote that is never closed", path.string());
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() != 1) {
      refuse("{} holds {}, and a job file holds one job", path.string(),
             documents.empty() ? "nothing" : "several documents");
    }
    return JobFileReader(path).read(documents[0]);
  } catch (const YAML::DeepRecursion& error) {
    refuse("{}:{}: it is nested far too deeply for a job file", path.string(), error.mark.line + 1);
  } catch (const YAML::Exception& error) {
    refuse("{}:{}: this is not valid YAML or JSON: {}", path.string(), error.mark.line + 1,
           explain(error, text));
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_too_large) {
      refuse("{} is over 1 MiB, the limit for a job file", path.string());
    }
    refuse("{}", error.what());
  }
}

std::string format_job_file(std::span<const Setting> settings) {
  YAML::Emitter file;
  file << YAML::BeginMap;
  // Each where it was last given, since of two options that set one thing the later wins.
  for (auto setting = settings.begin(); setting != settings.end(); ++setting) {
    const std::string& option = setting->option;
    if (std::ranges::find(setting + 1, settings.end(), option, &Setting::option) !=
        settings.end()) {
      continue;
    }
    std::vector<std::string> values;
    for (const auto& other : settings) {
      if (other.option == option) values.push_back(other.value);
    }
    file << option;
    if (option == "args") {
      file << YAML::Flow << YAML::DoubleQuoted << split(setting->value, '\0');
    } else if (is_repeatable(option)) {
      file << values;
    } else {
      file << setting->value;
    }
  }
  file << YAML::EndMap;
  return std::string(file.c_str()) + "\n";
}

}  // namespace oarlock::cli
