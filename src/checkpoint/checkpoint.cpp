#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "base/messages.h"
#include "checkpoint/lightning_loops.h"
#include "checkpoint/own_rows.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

State read_for_this_rank(const fs::path& path, Contents contents) {
  const ShardedStorage::Gatherer* sharding = ShardedStorage::Gatherer::current;
  return sharding && contents == Contents::All ? read_own_rows(path, sharding->split())
                                               : read_state_file(path, contents);
}

}  // namespace

Checkpoint Checkpoint::read_unchecked(const fs::path& path, Contents contents) {
  fs::path name = resolve(path);
  if (!name.has_filename()) name = name.parent_path();  // A shell completes a folder's name with a slash.
  std::vector<SourceFile> sources = contents == Contents::All ? source_files(name) : std::vector<SourceFile>();
  return {std::move(name), read_for_this_rank(path, contents), std::move(sources)};
}

Checkpoint Checkpoint::read(const fs::path& path, Contents contents) {
  Checkpoint checkpoint = read_unchecked(path, contents);
  checkpoint.check();
  return checkpoint;
}

Checkpoint Checkpoint::read_weights(const fs::path& path, Contents contents) {
  Checkpoint checkpoint = read_unchecked(path, contents);
  State& state = checkpoint.state_;
  if (!state.find("state_dict") && !state.find("fulgur")) state = State::Dict{{"state_dict", std::move(state)}};
  checkpoint.check();
  return checkpoint;
}

void Checkpoint::check() const {
  std::int64_t format = 0;
  restoring([&] {
    if (const State* entry = state_.find("fulgur")) format = entry->at("format").as<std::int64_t>();
  });
  if (format > checkpoint_format) {
    throw NewerFormat(
        text("Can't load {:?}: it has checkpoint format {}, and this Fulgur knows those up to {}. Upgrade Fulgur.",
             path_.string(), format, checkpoint_format));
  }
  require(
      state_.find("state_dict") != nullptr,
      R"(Can't load {:?} as a checkpoint: it has no "state_dict". Give a file of weights alone as weights_path, or )"
      "use fulgur::load_state_dict(model, fulgur::load_file(path)).",
      path_.string());
}

const State* Checkpoint::own(std::string_view key) const {
  const State* entry = state_.find("fulgur");
  return entry ? entry->find(key) : nullptr;
}

std::optional<FitState> Checkpoint::fit_state() const {
  const State* training = own("training");
  return training ? std::optional(decode_fit_state(*training)) : std::nullopt;
}

std::optional<std::uint64_t> Checkpoint::seed() const {
  const State* training = own("training");
  return training ? std::optional(training->at("seed").as<std::uint64_t>()) : std::nullopt;
}

Cursor Checkpoint::cursor() const {
  const std::optional<FitState> fit = fit_state();
  Cursor cursor = fit ? fit->cursor : cursor_from_lightning(state_);
  require(std::min({cursor.epoch, cursor.batches, cursor.accumulate_grad_batches - 1}) >= 0 &&
              (!fit || cursor.sample_shift + cursor.batches * fit->samples_per_batch.value_or(0) >= 0),
          "its position is damaged.");
  return cursor;
}

std::optional<std::int64_t> Checkpoint::total_batches() const {
  const State* entry = &state_;
  for (const char* key : {"loops", "fit_loop", "epoch_loop.batch_progress", "total", "processed"})
    entry = entry ? entry->find(key) : nullptr;
  return entry ? std::optional(entry->as<std::int64_t>()) : std::nullopt;
}

std::vector<Checkpoint::Ranking> Checkpoint::rankings() const {
  std::vector<Ranking> found;
  const State* states = own("best") ? own("best") : state_.find("callbacks");
  if (!states) return found;
  for (const auto& [key, state] : states->entries()) {
    const auto path_at = [&](const char* name) {
      return state.find(name) ? state.at(name).as<std::optional<fs::path>>().value_or("") : "";
    };
    if (is_model_checkpoint(key_text(key)))
      found.push_back({key_text(key), path_at("dirpath"), path_at("best_model_path")});
  }
  return found;
}

bool Checkpoint::has_moved() const {
  const std::vector<SaveRequest> files = companions();
  return std::ranges::count(files, path_, &SaveRequest::path) == 0;
}

std::int64_t Checkpoint::saved_at() const {
  if (const State* time = own("saved_at")) return time->as<std::int64_t>();
  return storage_of(path_).modified_at(path_);
}

std::optional<std::int64_t> Checkpoint::run_id() const {
  return own("run_id") ? std::optional(own("run_id")->as<std::int64_t>()) : std::nullopt;
}

std::optional<std::int64_t> Checkpoint::array_task() const {
  return own("array_task") ? std::optional(own("array_task")->as<std::int64_t>()) : std::nullopt;
}

std::vector<SaveRequest> Checkpoint::companions() const {
  std::vector<SaveRequest> files;
  if (const State* listed = own("files")) {
    for (const State& file : listed->items()) {
      files.push_back({{.path = file.at("path").as<fs::path>(),
                        .trained_only = file.find("trained_only") != nullptr && file.at("trained_only").as<bool>(),
                        .weights_only = file.at("weights_only").as<bool>()},
                       state_.at("epoch").as<std::int64_t>()});
    }
  }
  return files;
}

std::vector<fs::path> Checkpoint::obsolete() const {
  const State* listed = own("obsolete");
  return listed ? listed->as<std::vector<fs::path>>() : std::vector<fs::path>();
}

void Checkpoint::restoring(const std::function<void()>& code) const {
  try {
    code();
  } catch (const Error& error) {
    fail("Can't restore from {:?}: {}", path_.string(), error.what());
  } catch (const c10::Error& error) {
    fail("Can't restore from {:?}: {}", path_.string(), error.msg());
  }
}

}  // namespace fulgur::detail
