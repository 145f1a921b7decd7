#include "loops/audit.h"

#include <mutex>

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include "base/messages.h"
#include "base/terminal.h"
#include "device/random_state.h"
#include "distributed/access.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

std::string fingerprint(const std::vector<at::Tensor>& tensors) {
  const at::DisableRecordFunctionGuard unrecorded;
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

/// Notes the outermost ops of this thread, and of the threads that run its backward pass. What an op calls in turn may
/// return memory that is yet to be written.
class Audit::OpRecorder {
 public:
  OpRecorder()
      : handle_(
            at::addThreadLocalCallback(at::RecordFunctionCallback(enter, leave)
                                           .needsOutputs(true)
                                           .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}))) {
    take();
  }
  OpRecorder(const OpRecorder&) = delete;
  OpRecorder& operator=(const OpRecorder&) = delete;
  ~OpRecorder() { at::removeCallback(handle_); }

  /// A name and a fingerprint for each op so far.
  static std::vector<std::string> take() {
    const std::scoped_lock lock(mutex);
    return std::exchange(fields, {});
  }

 private:
  static bool is_op(const at::RecordFunction& call) { return std::string_view(call.name()).starts_with("aten::"); }

  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) node = call.name();
    if (is_op(call)) ++depth;
    return nullptr;
  }

  static void leave(const at::RecordFunction& call, at::ObserverContext* /*unused*/) {
    if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) node.clear();
    const std::string_view name = call.name();
    if (!is_op(call) || --depth > 0 || name.find("empty") != std::string_view::npos || name == "aten::resize_") return;
    std::vector<at::Tensor> outputs;
    for (const c10::IValue& output : call.outputs()) {
      if (output.isTensorList()) std::ranges::copy(output.toTensorVector(), std::back_inserter(outputs));
      if (output.isTensor()) outputs.push_back(output.toTensor());
    }
    std::erase_if(outputs, [](const at::Tensor& output) { return !output.defined(); });
    if (outputs.empty()) return;
    std::string print = fingerprint(outputs);
    const std::scoped_lock lock(mutex);
    fields.push_back(node.empty() ? std::string(name) : text("{} in {}", name, printable(node)));
    fields.push_back(std::move(print));
  }

  // LibTorch's callbacks are plain functions.
  inline static thread_local int depth = 0;
  inline static thread_local std::string node;
  inline static std::mutex mutex;
  inline static std::vector<std::string> fields;

  at::CallbackHandle handle_;
};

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

Audit::~Audit() = default;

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
  if (!ops_ && context_.options().audit_step == step_) ops_ = std::make_unique<OpRecorder>();
}

void Audit::pause() {
  if (std::exchange(ops_, nullptr)) write("ops", OpRecorder::take());
}

void Audit::write(std::string_view what, const std::vector<std::string>& fields) {
  file_.put_back();
  file_.write(
      text("{}\t{}\t{}\t{}\t{}\n", cursor_.total_batches, step_, context_.virtual_rank(), what, join(fields, "\t")));
}

}  // namespace fulgur::detail
