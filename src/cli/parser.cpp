#include "cli/parser.hpp"

#include <CLI/CLI.hpp>

#include "spec/cloud.hpp"
#include "store/job_folder.hpp"

namespace oarlock::cli {
namespace {

const Option& find_long(const Syntax& syntax, const std::string& typed) {
  std::string name = typed;
  std::ranges::replace(name, '_', '-');
  std::vector<std::string> known;
  std::vector<const Option*> abbreviated;
  for (const auto& option : syntax.options) {
    if (option.name == name || option.name == resolve_alias(name)) return option;
    if (!option.group.empty()) known.push_back(fmt::format("--{}", option.name));
    if (option.origin == Origin::torchrun && option.name.starts_with(name)) {
      abbreviated.push_back(&option);
    }
  }
  if (abbreviated.size() == 1) return *abbreviated[0];
  refuse("unknown option --{}{}; see `{} --help`", typed, suggestion("--" + name, known),
         syntax.command);
}

const Option& find_short(const Syntax& syntax, const std::string& word) {
  const auto found = std::ranges::find(syntax.options, word[1], &Option::letter);
  if (found == syntax.options.end()) {
    refuse("unknown option {}; see `{} --help`", word, syntax.command);
  }
  return *found;
}

/// Sets the words aside, and spells each option the one way that CLI11 is told of.
std::vector<std::string> separate(const Syntax& syntax, Arguments arguments, Parsed& parsed) {
  auto& words = parsed.words;
  std::vector<std::string> options;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& typed = *next++;
    const bool is_alias = typed.starts_with('-') && resolve_alias(typed) != typed;
    const std::string word = is_alias ? fmt::format("--{}", resolve_alias(typed)) : typed;
    if (word == "-h" || word == "--help") return {word};
    if (word.size() < 2 || word[0] != '-' || word == "--") {
      if (word != "--") words.push_back(word);
      if (word != "--" && !syntax.options_come_first) continue;
      auto& taker = syntax.options_come_first ? words : parsed.rest.emplace();
      taker.insert(taker.end(), next, arguments.end());
      break;
    }
    const bool is_long = word[1] == '-';
    const size_t name_end = is_long ? std::min(word.find('='), word.size()) : 2;
    const Option& option =
        is_long ? find_long(syntax, word.substr(2, name_end - 2)) : find_short(syntax, word);
    const bool attached = name_end < word.size();
    options.push_back(fmt::format("--{}", option.name));
    if (option.value.empty()) {
      if (!attached) continue;
      // Python's own way to name a module.
      if (option.letter != 'm' || is_long) refuse("--{} takes no value", option.name);
      words.push_back(word.substr(2));
      words.insert(words.end(), next, arguments.end());
      break;
    }
    if (!attached && next == arguments.end()) {
      refuse("--{} needs a value: {}", option.name, option.value);
    }
    options.push_back(attached ? word.substr(name_end + (word[name_end] == '=' ? 1 : 0)) : *next++);
  }
  return options;
}

void complete(const Syntax& syntax, const std::string& word) {
  std::vector<std::string> offers;
  for (const auto& option : syntax.options) {
    if (word.starts_with('-') && !option.group.empty()) {
      offers.push_back(fmt::format("--{}", option.name));
    }
  }
  if (!word.starts_with('-') && syntax.usage.find("JOB") != std::string::npos) {
    for (const auto& job : store::JobFolder::all()) offers.push_back(job.name());
  }
  for (const auto& offer : offers) {
    if (offer.starts_with(word)) fmt::print("{}\n", offer);
  }
  throw HelpShown();
}

class Help : public CLI::Formatter {
 public:
  explicit Help(const Syntax& syntax) : syntax_(syntax) { column_width(38); }
  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return fmt::format("\nUsage: {} {}\n", syntax_.command, syntax_.usage);
  }

 private:
  const Syntax& syntax_;
};

}  // namespace

std::optional<std::string> Parsed::value(std::string_view option) const {
  const auto found =
      std::ranges::find(settings.rbegin(), settings.rend(), option, &Setting::option);
  return found != settings.rend() ? std::optional(found->value) : std::nullopt;
}

bool Parsed::take(std::string_view option) {
  return std::erase_if(settings, [&](const Setting& setting) { return setting.option == option; }) >
         0;
}

Parsed parse(const Syntax& syntax, Arguments arguments) {
  if (arguments.size() == 2 && arguments[0] == complete_flag) complete(syntax, arguments[1]);
  Parsed parsed;
  CLI::App app(syntax.summary);
  app.formatter(std::make_shared<Help>(syntax));
  if (!syntax.examples.empty()) app.footer("Examples:\n" + syntax.examples);
  for (const auto& option : syntax.options) {
    const std::string name(option.name);
    const std::string names =
        (option.letter != 0 ? fmt::format("-{},--", option.letter) : "--") + name;
    const std::string help(option.help);
    const auto note = [&parsed, name](const std::string& value) {
      parsed.settings.push_back({name, value});
    };
    CLI::Option* added = option.value.empty()
                             ? app.add_flag_callback(
                                   names, [note] { note("true"); }, help)
                             : app.add_option_function<std::string>(names, note, help)
                                   ->type_name(std::string(option.value));
    added->group(std::string(option.group))->trigger_on_parse();
  }
  auto options = separate(syntax, arguments, parsed);
  std::ranges::reverse(options);
  try {
    app.parse(options);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    refuse("{}; see `{} --help`", error.what(), syntax.command);
  }
  return parsed;
}

}  // namespace oarlock::cli
