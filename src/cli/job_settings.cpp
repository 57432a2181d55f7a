#include "cli/job_settings.hpp"

#include <algorithm>

#include "cli/job_file.hpp"
#include "cli/role_prompt.hpp"
#include "os/environment.hpp"
#include "spec/cloud.hpp"
#include "spec/slurm.hpp"
#include "wire/json.hpp"

namespace oarlock::cli {

std::vector<Option> with_job_options(std::vector<Option> own) {
  own.push_back(flag("file", 'f', "FILE",
                     "A job file in YAML or JSON, which flags override (also --config)"));
  own.push_back(flag("distributed", 'D', "", "Ask for the roles at a prompt"));
  for (const auto table : {job_options(), cloud_options()}) {
    for (Option option : table) {
      if (std::ranges::find(own, option.letter, &Option::letter) != own.end()) option.letter = 0;
      own.push_back(option);
    }
  }
  return own;
}

std::vector<Setting> overridden(std::vector<Setting> settings, std::span<const Setting> changes) {
  for (const auto* list : {"packages", "requirements"}) {
    if (has_setting(changes, list)) {
      std::erase_if(settings, [&](const Setting& setting) { return setting.option == list; });
    }
  }
  settings.insert(settings.end(), changes.begin(), changes.end());
  return settings;
}

std::vector<Setting> gather_settings(Parsed& parsed) {
  const auto environment = os::current_environment();
  std::vector<Setting> settings;
  if (environment.contains("PYTHON_EXEC")) {
    settings.push_back({"python", environment.at("PYTHON_EXEC")});
  }
  for (const auto& [name, value] : environment) {
    const Option* option =
        name.starts_with("PET_") ? find_option(lower_case(name.substr(4))) : nullptr;
    if (option == nullptr || option->origin != Origin::torchrun || value.empty()) continue;
    if (!option->value.empty() || value != "0") {
      settings.push_back({std::string(option->name), value, name});
    }
  }
  for (const auto& setting : parsed.settings) {
    if (setting.option == "file") {
      settings = overridden(std::move(settings), read_job_file(setting.value));
    }
  }
  parsed.take("file");
  const bool asks = parsed.take("distributed");
  settings = overridden(std::move(settings), parsed.settings);
  if (asks) settings = overridden(std::move(settings), ask_for_roles());
  return overridden(slurm_defaults(environment, settings), settings);
}

std::string ml_engine_members(const JobSpec& spec, std::span<const Setting> settings) {
  Json input{{"scale_tier", has_setting(settings, "master-machine-type") ? "CUSTOM" : "BASIC"},
             {"package_uris", spec.packages.given},
             {"python_module", spec.run.program.target},
             {"args", spec.run.program.arguments}};
  for (const auto& setting : settings) {
    std::string key = setting.option;
    std::string value = setting.value;
    std::ranges::replace(key, '-', '_');
    if (key == "scale_tier") {
      std::ranges::transform(value, value.begin(),
                             [](unsigned char c) { return c == '-' ? '_' : std::toupper(c); });
    }
    if (key.ends_with("_machine_type")) {
      input[key.substr(0, key.rfind("machine_")) + "type"] = value;
    } else if (key == "scale_tier" || key == "region" || key == "job_dir" ||
               key == "runtime_version" || key == "python_version") {
      input[key] = value;
    }
  }
  for (const auto& role : spec.roles) {
    if (!is_lead_role(role.name)) {
      input[(role.name == "ps" ? "parameter_server" : role.name) + "_count"] = role.count;
    }
  }
  return fmt::format(R"(,"job":{},"environment":"cloud")", to_text(input));
}

}  // namespace oarlock::cli
