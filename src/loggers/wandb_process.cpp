#include "loggers/wandb_process.h"

#include <cmath>

#include "base/clock.h"
#include "base/messages.h"
#include "base/terminal.h"
#include "config/json.h"

namespace fulgur::detail {
namespace {

constexpr const char* wandb_script =
#include <wandb_child.inc>  // cmake/wandb_child.cmake makes it.
    ;

constexpr double check_seconds = 10;

/// JSON as Python reads it, which has NaN and infinities.
std::string python_json(const Value& value) {
  if (const auto* number = value.get_if<double>(); number && !std::isfinite(*number))
    return std::isnan(*number) ? "NaN" : text("{}Infinity", *number < 0 ? "-" : "");
  std::vector<std::string> parts;
  if (const auto* items = value.get_if<Value::List>()) {
    for (const Value& item : *items) parts.push_back(python_json(item));
    return text("[{}]", join(parts, ","));
  }
  if (const auto* entries = value.get_if<Value::Dict>()) {
    for (const auto& [key, item] : *entries) parts.push_back(text("{}:{}", to_json(key), python_json(item)));
    return text("{{{}}}", join(parts, ","));
  }
  return to_json(value);
}

}  // namespace

ChildCommand wandb_command(const std::string& python, double seconds_after_parent) {
  return {.words = {python, "-c", wandb_script, decimal(seconds_after_parent)}, .environment = port::environment()};
}

void require_wandb(const ChildCommand& command) {
  const double deadline = now() + check_seconds;
  std::optional<std::string> answer;
  try {
    ChildProcess child(command);
    answer = child.ask(wandb_request({{"call", "check"}}), [&] { return now() > deadline; });
    if (!answer && now() > deadline) return;
    if (!answer) fail("{:?} {}", command.words.front(), child.end(wandb_exit_seconds));
  } catch (const Error& error) {
    fail("WandbLogger: {}. Set the option python to a Python, 3.9 or later, that has the wandb package.", error.what());
  }
  require(*answer == "done",
          "WandbLogger: {0} has no wandb package. Run `{0} -m pip install wandb`, or set the option python to a Python "
          "that has it.",
          printable(answer->substr(answer->find(' ') + 1)));
}

std::string wandb_request(Value::Dict fields, std::string_view payload) {
  if (!payload.empty()) fields.emplace_back("bytes", payload.size());
  return python_json(std::move(fields)).append("\n").append(payload);
}

WandbAnswer ask_wandb(ChildProcess& child, std::string_view request, const std::function<bool()>& give_up) {
  const std::optional<std::string> line = child.ask(request, give_up);
  if (!line) fail("its process {}", child.end(give_up() ? 0 : wandb_exit_seconds));
  const std::size_t space = line->find(' ');
  std::string rest = space == std::string::npos ? "" : printable(line->substr(space + 1));
  if (rest.ends_with('.')) rest.pop_back();
  if (line->starts_with("failed")) {
    child.end(wandb_exit_seconds);
    throw Error(rest);
  }
  return {.is_refusal = line->starts_with("refused"), .text = std::move(rest)};
}

}  // namespace fulgur::detail
