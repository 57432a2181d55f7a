#include <cmath>

#include "checkpoint/listing.hpp"
#include "checkpoint/url_store.hpp"
#include "cli/commands.hpp"
#include "cli/text.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {
namespace {

struct Listing {
  int64_t number = 0;
  std::string path;
  std::optional<std::string> problem;
  std::optional<SaveForm> form;
  int64_t step = 0;
  int attempt = 0;
  Time time;
  uint64_t size = 0;
  Scores scores;
  std::string stage;
  OARLOCK_FIELDS(number, path, problem, form, step, attempt, time, size, scores, stage)
};

/// The program's `step`, saved or reported; else the count of its reports.
int64_t own_step(const CheckpointInfo& info) {
  const auto step = info.scores.find("step");
  const bool is_whole = step != info.scores.end() && std::abs(step->second) < 1e18 &&
                        step->second == std::floor(step->second);
  return is_whole ? static_cast<int64_t>(step->second) : info.step;
}

Listing look_at(checkpoint::CatalogStore& store, int64_t number, bool thorough) {
  const std::string name = checkpoint::checkpoint_name(number);
  const std::string path = store.locate(name);
  Listing listing{number, path};
  try {
    const auto [info, files] = checkpoint::verify(store, name, thorough);
    listing = {number,    path, std::nullopt, info.save.form, own_step(info), info.save.attempt,
               info.time, 0,    info.scores,  info.stage};
    for (const auto& file : files) listing.size += file.size;
  } catch (const CheckpointError& error) {
    listing.problem = error.what();
  }
  return listing;
}

Row listing_row(const Listing& listing) {
  const std::string name = fs::path(listing.path).filename();
  if (listing.problem) return {name, "unusable"};
  std::vector<std::string> scores;
  if (!listing.stage.empty()) scores.push_back(fmt::format("[{}]", listing.stage));
  for (const auto& [metric, score] : listing.scores) {
    if (scores.size() < 4 && !metric.starts_with('_')) {
      scores.push_back(fmt::format("{}={:.5g}", metric, score));
    }
  }
  return {name,
          std::string(name_of(*listing.form)),
          std::to_string(listing.step),
          std::to_string(listing.attempt),
          format_time(listing.time),
          format_bytes(listing.size),
          join(scores, " ")};
}

}  // namespace

int jobs_checkpoints(Arguments arguments) {
  const Parsed parsed = parse(
      {.command = "oarlock jobs checkpoints",
       .usage = "JOB [options]",
       .summary = "List a job's checkpoints, oldest first.",
       .options = {json_flag, flag("verify", 0, "", "Read every file; exit 1 if one is damaged"),
                   run_flag}},
      arguments);
  const auto job = store::JobFolder::open(job_name(parsed));
  const auto attempts = attempts_of_run(parsed, job);
  const std::string folder = job.checkpoints(attempts.empty() ? 0 : attempts.back().run);
  const auto store = checkpoint::open_store(folder);
  std::vector<Listing> listings;
  std::vector<Row> rows{{"CHECKPOINT", "FORM", "STEP", "ATTEMPT", "COMMITTED", "SIZE", "SCORES"}};
  std::string problems;
  for (const int64_t number : checkpoint::list_numbers(*store)) {
    const Listing listing = look_at(*store, number, parsed.has("verify"));
    // A running job may have pruned it meanwhile, or be about to commit it.
    if (listing.problem && !(checkpoint::list_numbers(*store).contains(number) &&
                             checkpoint::is_committed(*store, number))) {
      continue;
    }
    if (listing.problem) problems += fmt::format("oarlock: {}\n", *listing.problem);
    rows.push_back(listing_row(listing));
    listings.push_back(listing);
  }
  if (parsed.has("json")) {
    fmt::print("{}\n", to_text(listings, 2));
  } else if (listings.empty()) {
    fmt::print("job {} has no checkpoints\n", job.name());
  } else {
    fmt::print("In {}:\n{}", folder, format_table(rows));
  }
  std::fflush(stdout);
  fmt::print(stderr, "{}", problems);
  return parsed.has("verify") && !problems.empty() ? 1 : 0;
}

}  // namespace oarlock::cli
