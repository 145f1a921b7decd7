#include <fulgur/callbacks/on_exception_checkpoint.h>

#include <fulgur/launch/interrupted.h>
#include <fulgur/state/files.h>

#include "base/messages.h"
#include "checkpoint/format.h"
#include "core/features.h"
#include "runs/file_names.h"
#include "storage/storage.h"

namespace fulgur {
namespace {

constexpr std::string_view on_exception_checkpoint = "OnExceptionCheckpoint";

bool is_interruption(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Interrupted&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

OnExceptionCheckpoint::OnExceptionCheckpoint(Options options) : options_(std::move(options)) {
  detail::require_at_least(on_exception_checkpoint, "every_n_train_steps", options_.every_n_train_steps, 0);
  detail::require(!options_.filename.empty() && options_.filename.find('/') == std::string::npos,
                  "{}: filename is {:?}. Give a name without folders, and put those in dirpath.",
                  on_exception_checkpoint, options_.filename);
  if (!options_.dirpath.empty()) options_.dirpath = detail::resolve(options_.dirpath);
}

void OnExceptionCheckpoint::on_fit_start(Context& context, const Event&) {
  detail::Features(context).check(detail::Feature::ExceptionCheckpoint);
  step_ = context.global_step();
  if (is_left_out(detail::Feature::ExceptionCheckpoint, context.options())) return;
  const std::filesystem::path folder = files().folder_in(context.log_dir());
  // The file of another run stays, and so does that of an earlier exception unless this run goes on from it.
  for (int version = 0; context.is_global_zero(); ++version) {
    path_ = detail::versioned_name(folder, options_.filename, version);
    if ((path_ == context.ckpt_path() && !context.is_branch()) || !detail::storage_of(path_).exists(path_)) break;
  }
}

void OnExceptionCheckpoint::on_train_epoch_start(Context& context, const Event&) { request_copy(context); }

// With several optimizers, a batch may step over a multiple.
void OnExceptionCheckpoint::on_train_batch_end(Context& context, const Event&) {
  const std::int64_t every = options_.every_n_train_steps;
  if (every > 0 && context.global_step() / every > step_ / every) request_copy(context);
}

void OnExceptionCheckpoint::teardown(Context&, const Event&) { copy_ = {}; }

void OnExceptionCheckpoint::on_exception(Context&, const Event& event) {
  const State copy = std::exchange(copy_, {});
  if (copy.is_null() || is_interruption(event.exception)) return;
  save_file(copy, path_);
  detail::inform(R"({}: saved step {} as {:?}. To go on from there, fit with the ckpt_path "last".)",
                 on_exception_checkpoint, copy.at("global_step").as<std::int64_t>(), path_.string());
}

void OnExceptionCheckpoint::request_copy(Context& context) {
  step_ = context.global_step();
  if (is_left_out(detail::Feature::ExceptionCheckpoint, context.options())) return;
  context.request_snapshot([this](State copy) {
    if (detail::decode_origin(copy.at("fulgur").at("origin")).nonfinite.empty()) copy_ = std::move(copy);
  });
}

}  // namespace fulgur
