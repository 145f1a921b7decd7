#include "checkpoint/old_head.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/messages.h"
#include "checkpoint/format.h"
#include "state/other_weights.h"

namespace fulgur::detail {
namespace {

void forget_classes(State meaning, const std::vector<OtherShape>& left_out, DataModuleBase& data) {
  const auto* classes = meaning.find("classes") ? meaning.at("classes").get_if<State::List>() : nullptr;
  const auto is_head = [&](const OtherShape& one) {
    // One score tells two classes apart.
    return !one.given.empty() && !one.wanted.empty() && one.given[0] != one.wanted[0] &&
           std::max<std::int64_t>(one.given[0], 2) == std::ssize(*classes);
  };
  if (classes == nullptr || std::ranges::none_of(left_out, is_head)) return;
  meaning["classes"] = State::List();
  try {
    data.load_state_dict(meaning);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has refused this file before, with a warning
  }
}

}  // namespace

void leave_out_old_head(Checkpoint& checkpoint, const torch::nn::Module& module, DataModuleBase* data) {
  const std::vector<OtherShape> left_out = leave_out_other_shapes(checkpoint.state()["state_dict"], module);
  if (left_out.empty()) return;
  std::vector<std::string> listed;
  listed.reserve(left_out.size());
  for (const auto& [key, given, wanted] : left_out)
    listed.push_back(text("{} is {} rather than {}", key, given, wanted));
  warn("these weights of {:?} have another shape than the module's, and are left out: {}.", checkpoint.path().string(),
       some_of(listed, 10, "; "));
  if (data != nullptr && data->describes_weights() && checkpoint.origin().meaning == key_of_data_module(*data))
    forget_classes(checkpoint.meaning(), left_out, *data);
}

}  // namespace fulgur::detail
