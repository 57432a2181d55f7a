#include "agent/import_record.hpp"

#include <algorithm>
#include <array>

#include "checkpoint/format/checksum.hpp"
#include "store/job_folder.hpp"
#include "wire/json.hpp"

namespace oarlock::agent {
namespace {

constexpr size_t most_recorded_imports = 10'000;
constexpr int most_conflicts = 8;
constexpr std::chrono::days longest_unused_record{30};

std::set<std::string> differing(const wire::VariableChanges& one,
                                const wire::VariableChanges& other) {
  wire::VariableChanges different;
  std::ranges::set_symmetric_difference(one, other, std::inserter(different, different.end()));
  std::set<std::string> names;
  for (const auto& [name, value] : different) {
    if (!one.contains(name) || one.at(name) != wire::unrecorded_value) names.insert(name);
  }
  return names;
}

/// Keys, tokens and the paths of webhooks have a long run of letters and digits.
bool looks_random(std::string_view value) {
  constexpr ptrdiff_t shortest = 16;
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  const auto is_alphanumeric = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  for (const auto* start = value.begin(); start != value.end();) {
    const auto* end = std::find_if_not(start, value.end(), is_alphanumeric);
    if (end - start >= shortest && std::any_of(start, end, is_digit)) return true;
    start = std::find_if(end, value.end(), is_alphanumeric);
  }
  return false;
}

bool may_be_secret(const std::string& name, const std::string& value,
                   std::span<const std::string> secrets) {
  constexpr std::array endings{"key",         "token",  "secret",     "password", "passwd",
                               "pass",        "pwd",    "passphrase", "auth",     "credential",
                               "credentials", "cookie", "webhook",    "dsn",      "connection"};
  const auto is_telling = [&](const std::string& word) {
    return std::ranges::any_of(endings, [&](auto ending) { return word.ends_with(ending); });
  };
  const auto holds = [&](std::string_view text) { return value.find(text) != value.npos; };
  // The folders and arguments that stand among the variables are in the job's record anyway.
  return (!name.starts_with('/') &&
          (std::ranges::any_of(split(lower_case(name), '_'), is_telling) || looks_random(value) ||
           (holds("://") && holds("@")))) ||
         std::ranges::any_of(secrets, holds);
}

fs::path records_folder() { return store::home() / "imports"; }
fs::path record_file(const std::string& key) {
  return records_folder() / (checkpoint::checksum(key) + ".json");
}

}  // namespace

ImportRecord::ImportRecord(Stored stored, std::vector<std::string> secrets)
    : stored_(std::move(stored)), secrets_(std::move(secrets)) {
  std::erase(secrets_, "");
  bool withheld = false;
  for (auto& entry : stored_.entries) entry.withheld = withheld |= entry.unsteady;
}

wire::ImportPlan ImportRecord::plan() const {
  wire::ImportPlan plan{.digest = stored_.digest, .excluded = stored_.excluded};
  for (const auto& entry : stored_.entries) {
    if (!entry.withheld) plan.imports.push_back(entry.import);
    plan.is_limit |= entry.withheld;
  }
  if (!plan.is_limit) {
    plan.imports.insert(plan.imports.end(), replacements_.begin(), replacements_.end());
  }
  return plan;
}

bool ImportRecord::is_hopeless() const { return conflicts_ >= most_conflicts; }

void ImportRecord::set_digest(const std::string& digest) {
  if (digest == stored_.digest) return;
  stored_ = {.digest = digest};
  replacements_.clear();
}

void ImportRecord::merge(const wire::Import& import, std::string& previous) {
  auto& entries = stored_.entries;
  const auto find = [&](const std::string& module) {
    return std::ranges::find_if(entries,
                                [&](const Entry& at) { return at.import.module == module; });
  };
  auto entry = find(import.module);
  if (entry == entries.end()) {
    const auto before = find(previous);
    entry = entries.insert(before == entries.end() ? entries.begin() : before + 1, {import});
  }
  auto changed = differing(entry->import.variables, import.variables);
  if (entry->seen) {
    entry->import.varying.merge(changed);
  } else {
    entry->unsteady &= !changed.empty();
    entry->import.variables = import.variables;
  }
  entry->import.by_statement = import.by_statement;
  entry->seen = true;
  entry->withheld = false;
  previous = import.module;
}

void ImportRecord::add(const wire::Imported& news, std::string& previous) {
  if (stored_.entries.size() >= most_recorded_imports) return;
  for (const auto& import : news.imports) merge(import, previous);
  has_finished_ |= news.finished;
}

void ImportRecord::add(const wire::ImportConflict& conflict, std::string& previous) {
  if (conflict.imports.empty()) return;
  ++conflicts_;
  auto& entries = stored_.entries;
  const std::string& module = conflict.imports.back().module;
  const auto is_it = [&](const Entry& entry) { return entry.import.module == module; };
  const auto known = std::ranges::find_if(entries, is_it);
  const bool is_from_earlier_job = known != entries.end() && !known->seen;
  for (const auto& import : conflict.imports) merge(import, previous);

  const auto entry = std::ranges::find_if(entries, is_it);
  if (conflict.variables.empty()) {
    stored_.excluded[conflict.module] = conflict.reason;
  } else if (!conflicting_.insert(module).second) {
    entry->import.varying.insert(conflict.variables.begin(), conflict.variables.end());
  } else {
    entry->unsteady |= is_from_earlier_job;
  }
  // What the program does from here on is known only from a run that went differently.
  for (auto later = entry; later != entries.end(); ++later) later->withheld = true;
}

void ImportRecord::add(const wire::Stale& stale) {
  set_digest(stale.digest);
  stored_.excluded.insert(stale.excluded.begin(), stale.excluded.end());
  replacements_.insert(replacements_.end(), stale.instead.begin(), stale.instead.end());
}

ImportRecord::Stored ImportRecord::to_store() const {
  Stored stored = stored_;
  std::erase_if(stored.entries, [&](const Entry& entry) { return has_finished_ && !entry.seen; });
  for (auto& entry : stored.entries) {
    wire::Import& import = entry.import;
    for (auto& [name, value] : import.variables) {
      if (value && may_be_secret(name, *value, secrets_)) value = wire::unrecorded_value;
    }
  }
  return stored;
}

ImportRecord::Stored read_import_record(const std::string& key) {
  try {
    return parse_json(os::read_file(record_file(key))).get<ImportRecord::Stored>();
  } catch (const std::exception&) {
    return {};
  }
}

void write_import_record(const std::string& key, const ImportRecord::Stored& record) {
  try {
    const auto oldest = fs::file_time_type::clock::now() - longest_unused_record;
    for (const auto& file : fs::directory_iterator(store::make_private_folder(records_folder()))) {
      if (file.last_write_time() < oldest) fs::remove(file);
    }
    os::replace_file(record_file(key), to_text(record), os::Durability::cached);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The next launch is then as slow as a first one.
  }
}

}  // namespace oarlock::agent
