#include "diagnostics/audit.h"

#include "base/terminal.h"
#include "base/text.h"
#include "device/random_state.h"
#include "distributed/access.h"
#include "libtorch/dispatcher.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

std::string fingerprint(const std::vector<at::Tensor>& tensors) {
  const auto unrecorded = unobserved();
  return text("{:08x}", checksum_of(tensors));
}

/// Each start of a run has files of its own, since it may have another number of processes.
fs::path new_file(Context& context) {
  const fs::path folder = context.log_dir() / "audit";
  make_folder(folder);
  std::int64_t start = 0;
  while (fs::exists(folder / text("{}.0.tsv", start))) ++start;
  return folder /
         text("{}.{}.tsv", from_rank_zero(context.group(), "starting the audit", start), context.global_rank());
}

}  // namespace

Audit::Audit(Context& context, const Cursor& cursor, NamedTensors parameters)
    : context_(context),
      cursor_(cursor),
      parameters_(std::move(parameters)),
      file_(new_file(context), OutputFile::Start::Empty),
      step_(context.global_step()) {
  if (!context.is_global_zero()) return;
  std::vector<std::string> names;
  for (const auto& [name, parameter] : parameters_) names.push_back(printable(name));
  write("start", names);
  if (cursor.total_batches == 0) weights_have_changed();
}

void Audit::step_begins(const AnyBatch& batch) {
  step_ = context_.global_step();
  write("data", {fingerprint(batch.tensors())});
  write("random", {fingerprint(RandomState(context_.device()).upcoming())});
  record_ops();
}

void Audit::loss_is(const at::Tensor& loss) { write("loss", {fingerprint({loss})}); }

void Audit::gradients_are_ready() {
  if (!context_.is_global_zero()) return;
  std::vector<std::string> prints;
  for (const auto& [name, parameter] : parameters_) prints.push_back(fingerprint({parameter.grad()}));
  write("gradients", prints);
  record_ops();
}

void Audit::weights_have_changed() {
  if (!context_.is_global_zero()) return;
  std::vector<std::string> prints;
  for (const auto& [name, parameter] : parameters_) prints.push_back(fingerprint({parameter}));
  write("weights", prints);
}

void Audit::record_ops() {
  if (!ops_ && context_.options().audit_step == step_) ops_ = std::make_unique<OpLog>(fingerprint);
}

void Audit::pause() {
  if (std::exchange(ops_, nullptr)) write("ops", OpLog::take());
}

void Audit::write(std::string_view what, const std::vector<std::string>& fields) {
  file_.put_back();
  file_.write(
      text("{}\t{}\t{}\t{}\t{}\n", cursor_.total_batches, step_, context_.virtual_rank(), what, join(fields, "\t")));
}

}  // namespace fulgur::detail
