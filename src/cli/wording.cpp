#include "cli/wording.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/text.h"
#include "config/merge.h"

namespace fulgur::detail {
namespace {

struct Phrase {
  std::string_view in_cpp;
  std::string_view on_command_line;
};

/// tests/programs/test_command.py checks that the library still says each.
constexpr auto cpp_phrases = std::to_array<Phrase>({
    {"std::nullopt", "null"},
    {"Mode::Max", "the mode max"},
    {"Deterministic::Warn", "warn"},
    {"Convert it to torch::kLong", "Store it as integers"},
    {"with fulgur::load_model(path)", "with model.path"},
    {"for fulgur::load_model(path)", "for model.path"},
    {", or use fulgur::load_state_dict(model, fulgur::load_file(path))", ""},
    {"Register it with fulgur::cli_class, or name", "Name"},
    {", or use load_strings", ""},
    {", or read it with load_strings", ""},
    {" Read it with load_arrays.", ""},
    {"read the column as labels or strings", "empty the cell"},
    {"set the option missing", "set data.table.missing"},
    {"Correct it, or add it to them", "Correct it, or start a new fit whose data has that class"},
    {", or in a solver pass it after the inputs", ""},
    {R"(Pass {.monitor = "val_loss"} after it in configure_optimizers)", "Add --lr_scheduler.monitor val_loss"},
    {"configure_optimizers now returns", "the config now has"},
    {"configure_optimizers returns", "the config has"},
    {"Return the same", "Name the same"},
    {"Call fit first", "Run fit first"},
    {R"(fit with the ckpt_path "last")", "add --ckpt_path last to the same command"},
    {"Resize the images to fit", "Give the images the model's size with data.images.resize"},
    {"call withdraw_stop with that reason in on_fit_start",
     "set trainer.max_epochs if it had no limit, or else raise its patience or time limit"},
    {"Check for detach(), item(), NoGradGuard and frozen layers, or return {} to skip the batch",
     "Check that some layer isn't frozen, and that the model doesn't detach its output"},
    {"Register the layers with register_module", "Give a model that has weights"},
    {"List those of named_parameters()", "List those of its state_dict"},
    {"turn their requires_grad off", "freeze them"},
    {"lower the learning rate with set_lr", "lower --optimizer.lr"},
    {"call Tuner::lr_find from C++", "compare learning rates with fulgur sweep"},
    {"call Tuner::scale_batch_size from C++", "set data.batch_size"},
});

/// A class that starts a message with its name, though no config names it.
struct Speaker {
  std::string_view name;
  /// Where its options are.
  std::string_view route;
  /// What stands in its place.
  std::string_view lead{};
};

/// Only the first is sure to be set up by the config in a program of one's own.
constexpr auto speakers = std::to_array<Speaker>({
    {"Trainer", "trainer"},
    {"SupervisedModule", "model"},
    {"LoadedModel", "model", "--model.path: "},
    {"load_model", "model"},
    {"load_state_dict", "model"},
    {"FileDataModule", "data"},
    {"DataLoader", "data"},
    {"Table", "data.table"},
    {"ImageFolder", "data.images"},
    {"PredictionFile", "", "--output: "},
});

/// The options that a bare word may name.
struct OptionScope {
  std::string route;
  const Option* options;
};

const Option* option_under(const Option& root, std::string_view route) {
  const Option* option = &root;
  for (const std::string_view name : split(route, '.')) {
    if (option != nullptr && !name.empty()) option = find_part(*option, name);
  }
  return option;
}

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' || letter == '-' ||
         letter == '/';
}

/// The length of the quotation, bracket or word that `rest` starts with, or else 1.
std::size_t length_of_piece(std::string_view rest) {
  if (rest.front() == '[') return std::min(rest.find(']'), rest.size() - 1) + 1;
  std::size_t end = 1;
  if (rest.front() == '"') {
    while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
    return std::min(end + 1, rest.size());
  }
  while (is_in_word(rest.front()) && end < rest.size() && is_in_word(rest[end])) ++end;
  while (end > 1 && rest[end - 1] == '.') --end;
  return end;
}

/// Whether it starts with a flag, or as in "run.yaml:3: ".
bool says_where(std::string_view words) {
  const std::string_view place = words.substr(0, words.find(": "));
  const std::size_t colon = place.rfind(':');
  return words.starts_with("--") || (colon != std::string_view::npos && parse_number<int>(place.substr(colon + 1)));
}

class Rewording {
 public:
  Rewording(const Option& root, bool is_ready_made)
      : root_(root), speakers_(speakers.data(), is_ready_made ? speakers.size() : 1), scopes_{{"", &root}} {
    for (const Speaker& speaker : speakers_) scopes_.push_back(scope_of(speaker));
  }

  std::string of(std::string_view rest) && {
    while (!rest.empty()) {
      const std::string_view piece = rest.substr(0, length_of_piece(rest));
      rest.remove_prefix(piece.size());
      const bool starts_message = result_.empty() || result_.ends_with(": ");
      if (const auto lead = starts_message && rest.starts_with(": ") ? hear(piece) : std::nullopt) {
        result_ += *lead;
        rest.remove_prefix(2);
        continue;
      }
      const bool is_subject = starts_message && rest.starts_with(" is ");
      result_ += flag_for(piece, is_subject).value_or(std::string(piece));
      if (piece != " ") previous_ = lowercase(piece);
    }
    return std::move(result_);
  }

 private:
  OptionScope scope_of(const Speaker& speaker) const {
    return {std::string(speaker.route), option_under(root_, speaker.route)};
  }

  /// If `name` is that of a class, its options come first from now on. Returns what stands for it and its colon.
  std::optional<std::string> hear(std::string_view name) {
    if (const auto speaker = std::ranges::find(speakers_, name, &Speaker::name); speaker != speakers_.end()) {
      scopes_.insert(scopes_.begin(), scope_of(*speaker));
      return std::string(speaker->lead);
    }
    for (const char* route : {"optimizer", "lr_scheduler", "trainer.callbacks", "trainer.logger"}) {
      const Option* classes = option_under(root_, route);
      if (classes->kind == Option::Kind::List) classes = &classes->parts.front();
      if (const Option* chosen = find_part(*classes, name)) {
        scopes_.insert(scopes_.begin(), {route, chosen});
        return text("{}: ", name);
      }
    }
    return std::nullopt;
  }

  /// A name such as "devices" is plain English too, and so counts only where an option would stand.
  std::optional<std::string> flag_for(std::string_view word, bool is_subject) const {
    if (std::islower(static_cast<unsigned char>(word.front())) == 0 || previous_ == "call") return std::nullopt;
    if (word.find('.') != std::string_view::npos)
      return option_under(root_, word) ? std::optional(text("--{}", word)) : std::nullopt;
    constexpr std::array<std::string_view, 6> verbs{"leave", "lower", "raise", "set", "turn", "unset"};
    if (word.find('_') == std::string_view::npos && !is_subject && std::ranges::count(verbs, previous_) == 0)
      return std::nullopt;
    for (const auto& [route, options] : scopes_) {
      const Option* option = options ? find_part(*options, word) : nullptr;
      if (option && option->kind != Option::Kind::Struct)
        return text("--{}{}{}", route, route.empty() ? "" : ".", word);
    }
    return std::nullopt;
  }

  const Option& root_;
  std::span<const Speaker> speakers_;
  std::vector<OptionScope> scopes_;
  std::string result_;
  std::string previous_;
};

}  // namespace

std::string for_command_line(std::string message, const Option& root, bool is_ready_made) {
  for (const auto& [in_cpp, on_command_line] : cpp_phrases) {
    const std::size_t place = is_ready_made ? message.find(in_cpp) : std::string::npos;
    if (place != std::string::npos) message.replace(place, in_cpp.size(), on_command_line);
  }
  return says_where(message) ? message : Rewording(root, is_ready_made).of(message);
}

}  // namespace fulgur::detail
