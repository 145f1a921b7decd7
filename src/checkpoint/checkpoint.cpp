#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "base/location.h"
#include "base/messages.h"
#include "checkpoint/lightning_loops.h"
#include "checkpoint/migration.h"
#include "config/interpolation.h"
#include "config/json.h"
#include "state/dcp.h"
#include "state/deferred.h"
#include "state/tree.h"
#include "storage/mapped_file.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

constexpr const char* metadata_key = "fulgur";
constexpr int max_metadata_depth = 32;

/// Of the large weights and optimizer states, it reads only this rank's rows.
State read_own_rows(const fs::path& path, Split split) {
  MappedFile mapping(path);
  State state = read_state_file(path, Contents::All, &mapping);
  const bool is_checkpoint = state.find("state_dict") != nullptr;
  const auto own_part = [&](const std::string& name, const at::Tensor& tensor) {
    const auto* stored = Deferred::of<StoredChunks>(tensor);
    // All ranks must use a sharded tensor together, and only its owner uses what a rank has saved for itself.
    const bool is_of_all = stored || !is_checkpoint || name.starts_with("state_dict/") ||
                           name.starts_with("optimizer_states/") || name.starts_with("current_model_state/");
    const bool is_large = tensor.layout() == at::kStrided && tensor.numel() >= ShardedStorage::large_elements;
    // Half-accumulated gradients go on as they were.
    if (!(is_of_all && is_large) && !(stored && name.starts_with("fulgur/")))
      return stored ? fetched(tensor) : tensor.clone();
    if (stored) return Deferred::make<ShardedStorage>(name, stored->layout, split, stored->fetch(split));
    mapping.has_read(tensor.nbytes());
    return ShardedStorage::cut(name, tensor, split);
  };
  replace_tensors_once(state, path, own_part);
  check_mapped_files();
  return state;
}

}  // namespace

Checkpoint Checkpoint::read_unchecked(const fs::path& path, Contents contents) {
  fs::path name = resolve(path);
  if (!name.has_filename()) name = name.parent_path();  // A shell completes a folder's name with a slash.
  std::vector<SourceFile> sources = contents == Contents::All ? source_files(name) : std::vector<SourceFile>();
  const ShardedStorage::Gatherer* sharding = contents == Contents::All ? ShardedStorage::Gatherer::current : nullptr;
  State state = sharding ? read_own_rows(path, sharding->split()) : read_state_file(path, contents);
  return {std::move(name), std::move(state), std::move(sources)};
}

Checkpoint Checkpoint::read(const fs::path& path, Contents contents) {
  Checkpoint checkpoint = read_unchecked(path, contents);
  checkpoint.interpret();
  return checkpoint;
}

Checkpoint Checkpoint::read_weights(const fs::path& path, Contents contents) {
  return read_unchecked(path, contents).as_weights();
}

Checkpoint Checkpoint::of_weights(const fs::path& path, State state) {
  return Checkpoint(resolve(path / "").parent_path(), std::move(state), {}).as_weights();
}

Checkpoint Checkpoint::as_weights() && {
  const bool is_bare = state_.find("state_dict") == nullptr && state_.find("fulgur") == nullptr;
  if (is_bare) state_ = State::Dict{{"state_dict", std::move(state_)}};
  interpret();
  const Value metadata = is_bare ? safetensors_metadata(path_) : Value();
  if (const Value* noted = metadata.find(metadata_key)) {
    restoring([&] {
      const State carried(parse_json(State(*noted).as<std::string>(), max_metadata_depth));
      origin_ = decode_origin(carried.at("origin"));
      meaning_ = carried.at("meaning");
    });
  }
  return std::move(*this);
}

Value::Dict Checkpoint::metadata_for_weights() const {
  if (meaning_.is_null()) return {};
  const Origin origin{.experiment = origin_.experiment, .meaning = origin_.meaning};
  const State carried = State::Dict{{"origin", encode(origin)}, {"meaning", meaning_}};
  return {{metadata_key, to_json(carried.as<Value>())}};
}

State Checkpoint::with_meaning() const {
  State whole = state_;
  whole[origin_.meaning] = meaning_;
  if (!own("format")) whole["fulgur"] = State::Dict{{"format", checkpoint_format}, {"origin", encode(origin_)}};
  return whole;
}

Checkpoint Checkpoint::as_copy_of(fs::path original) && {
  path_ = std::move(original);
  sources_.clear();
  return std::move(*this);
}

void Checkpoint::interpret() {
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
  restoring([&] {
    origin_ = own("origin") ? decode_origin(*own("origin")) : migrate(*this);
    if (const State* meaning = state_.find(origin_.meaning)) meaning_ = *meaning;
  });
}

const State* Checkpoint::own(std::string_view key) const {
  const State* entry = state_.find("fulgur");
  return entry ? entry->find(key) : nullptr;
}

std::optional<std::int64_t> Checkpoint::own_number(std::string_view key) const {
  return own(key) ? std::optional(own(key)->as<std::int64_t>()) : std::nullopt;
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

std::string Checkpoint::description() const {
  std::vector<std::string> facts;
  if (const State* step = state_.find("global_step"); step && step->get_if<std::int64_t>())
    facts.push_back(text("step {}", step->as<std::int64_t>()));
  for (const auto& [key, score] : origin_.scores) facts.push_back(text("{} {:.6g}", key, score));
  return text("{:?}{}", path_.string(), facts.empty() ? "" : text(" ({})", join(facts)));
}

State Checkpoint::logger_states() const { return own("training") ? own("training")->at("loggers") : State::Dict(); }

std::vector<fs::path> Checkpoint::log_dirs() const {
  std::vector<fs::path> folders;
  const State loggers = logger_states();
  for (const auto& [key, state] : loggers.entries()) {
    if (const State* folder = state.find("folder"); folder && folder->get_if<std::string>())
      folders.push_back(folder->as<fs::path>());
  }
  return folders;
}

void Checkpoint::move_run(const fs::path& from, const fs::path& to) {
  const auto follow = [&](fs::path& path) {
    if (is_within(path, from)) path = normalized(to / path.lexically_relative(from));
  };
  std::ranges::for_each(origin_.configs, follow);
  for (KeeperRecord& keeper : origin_.keepers) follow(keeper.folder);
  const State loggers = logger_states();
  for (const auto& [key, state] : loggers.entries()) {
    if (const State* folder = state.find("folder"); folder != nullptr && folder->as<Value>() == from.string())
      state_["fulgur"]["training"]["loggers"][key_text(key)]["folder"] = to.string();
  }
}

Value Checkpoint::hparams() const {
  const State* saved = state_.find("hyper_parameters");
  Value values = saved ? saved->as<Value>() : Value::Dict();
  for (const std::string& key : origin_.references) entry(values, key) = with_variables(entry(values, key), key);
  return values;
}

bool Checkpoint::has_moved() const {
  const std::vector<SaveRequest> files = companions();
  return std::ranges::count(files, path_, &SaveRequest::path) == 0;
}

std::int64_t Checkpoint::saved_at() const {
  if (const auto time = own_number("saved_at")) return *time;
  return storage_of(path_).modified_at(path_);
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
