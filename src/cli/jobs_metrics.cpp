#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "checkpoint/format/tensor_file.hpp"
#include "cli/commands.hpp"
#include "cli/text.hpp"
#include "store/report_log.hpp"

namespace oarlock::cli {
namespace {

using store::StoredReport;
/// Goes through the chosen reports. They are read afresh each time, and never all held at once.
using Reader = std::function<void(const std::function<void(const StoredReport&)>&)>;

void append_real(std::string& text, double real) {
  // JSON has no such numbers, and null would hide which it was.
  if (!std::isfinite(real)) {
    text += std::isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity";
    return;
  }
  std::array<char, 32> room{};
  const std::string_view digits(room.data(), fmt::format_to(room.data(), FMT_COMPILE("{}"), real));
  text += digits;
  if (digits.find('.') == digits.npos && digits.find('e') == digits.npos) text += ".0";
}

// Building a tree of Json for each report would take most of the time.
void append_json(std::string& text, const Value& value);

void append_json(std::string& text, const Value::Dict& dict) {
  text += '{';
  for (const auto& [name, element] : dict) {
    if (&name != &dict.front().first) text += ',';
    checkpoint::append_quoted(text, name);
    append_json(text += ':', element);
  }
  text += '}';
}

void append_json(std::string& text, const Value& value) {
  std::visit(Overloaded{[&](std::monostate) { text += "null"; },
                        [&](bool truth) { text += truth ? "true" : "false"; },
                        [&](int64_t integer) { text += std::to_string(integer); },
                        [&](double real) {
                          if (std::isfinite(real)) return append_real(text, real);
                          append_real(text += '"', real);
                          text += '"';
                        },
                        [&](const std::string& held) { checkpoint::append_quoted(text, held); },
                        [&](const Value::List& list) {
                          text += '[';
                          for (const auto& element : list) {
                            if (&element != list.data()) text += ',';
                            append_json(text, element);
                          }
                          text += ']';
                        },
                        [&](const Value::Dict& dict) { append_json(text, dict); }},
             value.data);
}

void append_plain(std::string& text, const Value& value) {
  std::visit(Overloaded{[](std::monostate) {}, [&](double real) { append_real(text, real); },
                        [&](const std::string& held) { text += held; },
                        [&](const auto&) { append_json(text, value); }},
             value.data);
}

std::string seconds_text(Time time) {
  const int64_t micros = std::llround(time.time_since_epoch().count() * 1e6);
  return fmt::format(FMT_COMPILE("{}.{:06}"), micros / 1'000'000, micros % 1'000'000);
}

void print_json(const Reader& read) {
  char separator = '[';
  std::string line;
  read([&](const StoredReport& stored) {
    line = fmt::format(
        FMT_COMPILE("{}\n"
                    R"({{"task":"{}","rank":{},"attempt":{},"step":{},"time":{},"superseded":{},)"
                    R"("values":)"),
        std::exchange(separator, ','), stored.task.name,
        stored.task.rank ? std::to_string(*stored.task.rank) : "null", stored.attempt.number,
        step_of(stored.report), seconds_text(stored.report.time), stored.superseded);
    append_json(line, stored.report.values);
    fmt::print("{}", line += '}');
  });
  fmt::print("{}", separator == '[' ? "[\n]\n" : "\n]\n");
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
    // Most reports have the same metrics as the one before, in the same order.
    if (++latest_ >= names.size()) latest_ = 0;
    if (latest_ < names.size() && names[latest_] == name) return latest_;
    const auto [entry, added] = indexes_.try_emplace(name, names.size());
    if (added) names.push_back(name);
    return latest_ = entry->second;
  }
  std::vector<std::string> names;

 private:
  std::map<std::string, size_t> indexes_;
  size_t latest_ = 0;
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
  Row cells(columns.names.size());
  std::string line;
  read([&](const StoredReport& stored) {
    for_each_shown(stored, [&](const std::string& name, const Value& value) {
      // A running job may have reported a new metric since the header was made.
      const size_t column = columns[name];
      if (column >= cells.size()) return;
      cells[column].clear();
      append_plain(cells[column], value);
      if (!as_number(value)) cells[column] = csv_cell(cells[column]);
    });
    line = fmt::format(FMT_COMPILE("{},{},{},{},{}"), stored.task.name,
                       stored.task.rank ? std::to_string(*stored.task.rank) : "",
                       stored.attempt.number, step_of(stored.report),
                       seconds_text(stored.report.time));
    for (auto& cell : cells) {
      (line += ',') += cell;
      cell.clear();
    }
    fmt::print("{}", line += '\n');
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
  std::string last;
  append_plain(last, series.last);
  Row row{name, std::to_string(series.count), std::to_string(series.last_step),
          real != nullptr ? brief(*real) : fmt::format("{:.24}", last)};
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
    const int64_t step = step_of(stored.report);
    for_each_shown(stored, [&](const std::string& name, const Value& value) {
      const size_t column = columns[name];
      Series& series = column < all.size() ? all[column] : all.emplace_back();
      if (const auto number = as_number(value)) series.numbers.push_back(*number);
      ++series.count;
      series.last_step = step;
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
