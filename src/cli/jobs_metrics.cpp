#include <algorithm>
#include <array>
#include <cmath>

#include "cli/commands.hpp"
#include "cli/text.hpp"
#include "store/report_log.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

using store::StoredReport;
/// Goes through the chosen reports. They are read afresh each time, and never all held at once.
using Reader = std::function<void(const std::function<void(const StoredReport&)>&)>;

Json value_json(const Value& value) {
  return std::visit(Overloaded{[](std::monostate) { return Json(); },
                               [](double real) {
                                 // JSON has no such numbers, and null would hide which it was.
                                 if (std::isnan(real)) return Json("NaN");
                                 return std::isinf(real) ? Json(real > 0 ? "Infinity" : "-Infinity")
                                                         : Json(real);
                               },
                               [](const Value::List& list) {
                                 Json array = Json::array();
                                 for (const auto& element : list) {
                                   array.push_back(value_json(element));
                                 }
                                 return array;
                               },
                               [](const Value::Dict& dict) {
                                 // Keys are distinct already, and looking each up would take
                                 // quadratic time.
                                 Json::object_t object;
                                 for (const auto& [name, element] : dict) {
                                   object.push_back({name, value_json(element)});
                                 }
                                 return Json(std::move(object));
                               },
                               [](const auto& plain) { return Json(plain); }},
                    value.data);
}

std::string plain_text(const Value& value) {
  const Json json = value_json(value);
  return json.is_string() ? json.get<std::string>() : json.is_null() ? "" : to_text(json);
}

void print_json(const Reader& read) {
  const char* separator = "[";
  read([&](const StoredReport& stored) {
    fmt::print(
        R"({}{}{{"task":"{}","rank":{},"attempt":{},"step":{},"time":{:.6f},"superseded":{},"values":{}}})",
        std::exchange(separator, ","), '\n', stored.task.name, to_text(stored.task.rank),
        stored.attempt.number, step_of(stored.report),
        stored.report.time.time_since_epoch().count(), stored.superseded,
        to_text(value_json(stored.report.values)));
  });
  fmt::print("{}\n]\n", *separator == '[' ? "[" : "");
}

std::string csv_cell(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == text.npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

/// Numbers metrics in the order in which they first appear.
class Columns {
 public:
  size_t operator[](const std::string& name) {
    const auto [entry, added] = indexes_.try_emplace(name, names.size());
    if (added) names.push_back(name);
    return entry->second;
  }
  std::vector<std::string> names;

 private:
  std::map<std::string, size_t> indexes_;
};

void for_each_shown(const StoredReport& stored,
                    const std::function<void(const std::string&, const Value&)>& visit) {
  for_each_metric(stored.report.values, [&](const std::string& name, const Value& value) {
    if (name != "step" || !std::holds_alternative<int64_t>(value.data)) visit(name, value);
  });
}

void print_csv(const Reader& read) {
  Columns columns;
  read([&](const StoredReport& stored) {
    for_each_shown(stored, [&](const std::string& name, const Value&) { columns[name]; });
  });
  const Row own{"task", "rank", "attempt", "step", "time"};
  Row header = own;
  for (const auto& name : columns.names) {
    header.push_back(csv_cell(std::ranges::find(own, name) != own.end() ? "values/" + name : name));
  }
  fmt::print("{}\n", join(header, ","));
  read([&](const StoredReport& stored) {
    Row row{stored.task.name, stored.task.rank ? std::to_string(*stored.task.rank) : "",
            std::to_string(stored.attempt.number), std::to_string(step_of(stored.report)),
            fmt::format("{:.6f}", stored.report.time.time_since_epoch().count())};
    row.resize(header.size());
    for_each_shown(stored, [&](const std::string& name, const Value& value) {
      // A running job may have reported a new metric since the header was made.
      if (const size_t column = own.size() + columns[name]; column < row.size()) {
        row[column] = csv_cell(plain_text(value));
      }
    });
    fmt::print("{}\n", join(row, ","));
  });
}

struct Series {
  std::vector<double> numbers;
  size_t count = 0;
  int64_t last_step = 0;
  Value last;
};

// Each bar is one report, picked at even intervals, so nothing is averaged.
std::string plot(const std::vector<double>& numbers, double low, double high) {
  constexpr std::array<std::string_view, 8> bars{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const size_t width = std::min<size_t>(numbers.size(), 32);
  std::string line;
  for (size_t column = 0; column < width; ++column) {
    const double number = numbers[width > 1 ? column * (numbers.size() - 1) / (width - 1) : 0];
    const double height = high > low ? ((number / 2) - (low / 2)) / ((high / 2) - (low / 2)) : 0;
    line += std::isfinite(number) && std::isfinite(height) ? bars.at(std::lround(height * 7)) : "?";
  }
  return line;
}

Row series_row(const std::string& name, const Series& series) {
  const auto brief = [](double number) { return fmt::format("{:.6g}", number); };
  const auto* real = std::get_if<double>(&series.last.data);
  Row row{name, std::to_string(series.count), std::to_string(series.last_step),
          real != nullptr ? brief(*real) : fmt::format("{:.24}", plain_text(series.last))};
  std::ranges::replace_if(row.back(), [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
  std::vector<double> finite;
  std::ranges::copy_if(series.numbers, std::back_inserter(finite),
                       [](double number) { return std::isfinite(number); });
  if (finite.empty()) return row;
  const auto [low, high] = std::ranges::minmax(finite);
  row.insert(row.end(), {brief(low), brief(high), plot(series.numbers, low, high)});
  return row;
}

void print_table(const std::string& task, const Reader& read) {
  Columns columns;
  std::deque<Series> all;
  read([&](const StoredReport& stored) {
    for_each_shown(stored, [&](const std::string& name, const Value& value) {
      const size_t column = columns[name];
      Series& series = column < all.size() ? all[column] : all.emplace_back();
      if (const auto number = as_number(value)) series.numbers.push_back(*number);
      ++series.count;
      series.last_step = step_of(stored.report);
      series.last = value;
    });
  });
  std::vector<Row> rows{{"METRIC", "REPORTS", "STEP", "LAST", "MIN", "MAX", "PLOT"}};
  for (size_t column = 0; column < all.size(); ++column) {
    rows.push_back(series_row(columns.names[column], all[column]));
  }
  fmt::print("{}{}", task, all.empty() ? " has reported nothing\n" : ":\n" + format_table(rows));
}

std::vector<std::string> choose_tasks(const Parsed& parsed, const store::JobFolder& job,
                                      std::span<const AttemptRecord> attempts) {
  std::vector<std::string> names;
  std::vector<std::string> reporters;
  for (const auto& task : attempts.empty() ? std::vector<TaskRecord>() : attempts.back().tasks) {
    names.push_back(task.name);
    if (task.name == parsed.value("task") ||
        (task.rank && std::to_string(*task.rank) == parsed.value("rank"))) {
      return {task.name};
    }
    const auto reported = [&](const AttemptRecord& attempt) {
      return fs::exists(job.reports(attempt.number, task.name));
    };
    if (std::ranges::any_of(attempts, reported)) reporters.push_back(task.name);
  }
  if (parsed.has("task") || parsed.has("rank")) {
    refuse("job {} has no such task; it has {}", job.name(), list_briefly(names));
  }
  if (!parsed.has("all") && reporters.size() > 1) reporters.resize(1);
  return reporters;
}

}  // namespace

int jobs_metrics(Arguments arguments) {
  const Parsed parsed = parse(
      {.command = "oarlock jobs metrics",
       .usage = "JOB [options]",
       .summary = "Show what rank 0 has reported, or else the first task that reports.",
       .examples =
           "  oarlock jobs metrics digits\n  oarlock jobs metrics digits --all --csv > digits.csv",
       .options = {json_flag, flag("csv", 0, "", "Print CSV, a row for each report"),
                   flag("rank", 0, "N", "This rank's reports"),
                   flag("task", 0, "NAME", "This task's, such as evaluator-0"),
                   flag("all", 0, "", "Every task's"),
                   flag("superseded", 0, "", "Include reports that a restart went over again"),
                   run_flag}},
      arguments);
  if (parsed.has("json") && parsed.has("csv")) refuse("--json and --csv cannot be used together");
  const auto job = store::JobFolder::open(job_name(parsed));
  const auto attempts = attempts_of_run(parsed, job);
  const auto tasks = choose_tasks(parsed, job, attempts);
  const auto reader = [&](std::span<const std::string> names) -> Reader {
    return [&, names, everything = parsed.has("superseded")](const auto& visit) {
      for (const auto& name : names) {
        store::read_reports(job, attempts, name, [&](const StoredReport& stored) {
          if (everything || !stored.superseded) visit(stored);
        });
      }
    };
  };
  if (parsed.has("json")) {
    print_json(reader(tasks));
  } else if (parsed.has("csv")) {
    print_csv(reader(tasks));
  } else {
    if (tasks.empty()) {
      fmt::print("job {} has reported nothing; a program does so with oarlock.report()\n",
                 job.name());
    }
    for (const auto& task : tasks) print_table(task, reader({&task, 1}));
  }
  return 0;
}

}  // namespace oarlock::cli
