#include "cli/commands.hpp"

namespace oarlock::cli {
namespace {

constexpr std::string_view bash_script = R"(_oarlock() {
  mapfile -t COMPREPLY < <(oarlock complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _oarlock oarlock
)";

constexpr std::string_view zsh_script = R"zsh(_oarlock() {
  local -a offers=(${(f)"$(oarlock complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  compadd -a offers || _files
}
compdef _oarlock oarlock
)zsh";

constexpr std::string_view fish_script =
    "complete -c oarlock -a '(oarlock complete (commandline -opc)[2..] (commandline -ct | string "
    "collect -a) 2>/dev/null)'\n";

}  // namespace

int completion(Arguments arguments) {
  const Parsed parsed =
      parse({.command = "oarlock completion",
             .usage = "bash|zsh|fish",
             .summary = "Print a script that completes commands, options and job names.",
             .examples = "  source <(oarlock completion bash)"},
            arguments);
  const std::string shell = parsed.words.size() == 1 ? parsed.words[0] : "";
  if (shell != "bash" && shell != "zsh" && shell != "fish") {
    refuse("name a shell: bash, zsh or fish");
  }
  fmt::print("{}", shell == "bash" ? bash_script : shell == "zsh" ? zsh_script : fish_script);
  return 0;
}

}  // namespace oarlock::cli
