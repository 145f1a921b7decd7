#include "diff_audits.h"

#include <algorithm>

#include "base/text.h"

namespace fulgur::tool {
namespace {

using detail::text;
using What = AuditLog::What;

std::string parameters_that_differ(const AuditLog& log, const AuditLog::Record& a, const AuditLog::Record& b) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::min(a.prints.size(), b.prints.size()); ++i) {
    if (a.prints[i] != b.prints[i]) names.push_back(text("{:?}", log.parameters.at(i % log.parameters.size())));
  }
  constexpr std::size_t shown = 5;
  const std::size_t count = names.size();
  names.resize(std::min(count, shown));
  return detail::join(names) + (count > shown ? text(" and {} more", count - shown) : "");
}

std::string what_differs(const AuditLog& log, const AuditLog::Place& place, const AuditLog::Record& a,
                         const AuditLog::Record& b) {
  switch (place.what) {
    case What::Data:
      return text("the data of rank {}. Look for a data set that draws from anything but its Draw.", place.rank);
    case What::Random:
      return text("the random state of rank {}. Look for another seed, or a hook that draws random numbers.",
                  place.rank);
    case What::Loss:
      return text("the forward pass of rank {}, which gave another loss for the same batch and weights.", place.rank);
    case What::Gradients:
      return text("the gradient of {}, after the same loss.", parameters_that_differ(log, a, b));
    case What::Weights:
      break;
  }
  if (place.batch == 0)
    return text("the initial weights of {}. Seed before constructing the model.", parameters_that_differ(log, a, b));
  return text("the optimizer, which gave {} other values from the same gradients.", parameters_that_differ(log, a, b));
}

std::string op_that_differs(const AuditLog& a, const AuditLog& b, std::int64_t step) {
  bool recorded = false;
  for (const auto& [where, ours] : a.ops) {
    const auto theirs = b.ops.find(where);
    const auto record = a.records.find({where.first, What::Data, where.second});
    if (theirs == b.ops.end() || record == a.records.end() || record->second.step != step) continue;
    recorded = true;
    const auto [left, right] = std::ranges::mismatch(ours, theirs->second);
    if (left == ours.end() || right == theirs->second.end()) continue;
    const std::string which = text("op {} of rank {}", left - ours.begin() + 1, where.second);
    if (left->name == right->name)
      return text("The first output that differs is that of {} ({}).\n", left->name, which);
    return text("A ran {} where B ran {} ({}).\n", left->name, right->name, which);
  }
  return recorded ? "No recorded op gave another output.\n"
                  : text("To find the op, run both again with audit_step = {}.\n", step);
}

std::int64_t last_step(const AuditLog& log) { return log.records.empty() ? 0 : log.records.rbegin()->second.step; }

}  // namespace

Comparison diff_audits(const AuditLog& a, const AuditLog& b) {
  if (a.parameters != b.parameters)
    return {false, "The runs have different models: their parameters have other names.\n"};
  // One of them may have been resumed from a run that is elsewhere.
  const auto first_batch = [](const AuditLog& log) {
    return log.records.empty() ? 0 : log.records.begin()->first.batch;
  };
  const AuditLog::Place start{std::max(first_batch(a), first_batch(b)), What::Data, 0};
  const auto same = [](const auto& left, const auto& right) {
    return left.first == right.first && left.second.prints == right.second.prints;
  };
  const auto [left, right] =
      std::mismatch(a.records.lower_bound(start), a.records.end(), b.records.lower_bound(start), b.records.end(), same);

  const bool a_ended = left == a.records.end();
  const bool b_ended = right == b.records.end();
  if (a_ended && b_ended) {
    return {true, text("The runs are identical{} to step {}.\n",
                       start.batch > 0 ? text(" from batch {}", start.batch) : "", last_step(a))};
  }
  if (a_ended || b_ended) {
    return {false, text("The runs agree as far as both go, but A ends at step {} and B at step {}.\n", last_step(a),
                        last_step(b))};
  }
  const auto& [place, record] = left->first < right->first ? *left : *right;
  std::string report = text("The runs part at step {}.\nWhat differs first: ", record.step);
  if (left->first != right->first) {
    return {false, report + "their shape. One has more ranks, or accumulates other batches.\n"};
  }
  report += what_differs(a, place, left->second, right->second) + '\n';
  if (place.batch > 0 && place.what > What::Random) report += op_that_differs(a, b, record.step);
  return {false, report};
}

}  // namespace fulgur::tool
