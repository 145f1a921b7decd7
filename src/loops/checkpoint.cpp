#include "loops/checkpoint.h"

#include <sys/stat.h>

#include "base/messages.h"
#include "state/tree.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

Checkpoint Checkpoint::read(const fs::path& path, Contents contents) {
  Checkpoint checkpoint(fs::absolute(path).lexically_normal(), read_state_file(path, contents));
  std::int64_t format = 0;
  checkpoint.restoring([&] {
    if (const State* entry = checkpoint.state_.find("fulgur")) format = entry->at("format").as<std::int64_t>();
  });
  if (format > checkpoint_format) {
    throw NewerFormat(
        text("Can't load {:?}: it has checkpoint format {}, and this Fulgur knows those up to {}. Upgrade Fulgur.",
             path.string(), format, checkpoint_format));
  }
  require(checkpoint.state_.find("state_dict") != nullptr,
          R"(Can't load {:?} as a checkpoint: it has no "state_dict". For a file of weights alone, use )"
          "fulgur::load_state_dict(model, fulgur::load_file(path)).",
          path.string());
  return checkpoint;
}

const State* Checkpoint::own(std::string_view key) const {
  const State* entry = state_.find("fulgur");
  return entry ? entry->find(key) : nullptr;
}

const State* Checkpoint::training() const { return own("training"); }

std::int64_t Checkpoint::saved_at() const {
  if (const State* time = own("saved_at")) return time->as<std::int64_t>();
  struct stat status = {};
  ::stat(path_.c_str(), &status);
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

std::vector<SaveRequest> Checkpoint::companions() const {
  std::vector<SaveRequest> files;
  if (const State* listed = own("files")) {
    for (const State& file : listed->items()) {
      files.push_back({.path = file.at("path").as<fs::path>(),
                       .weights_only = file.at("weights_only").as<bool>(),
                       .epoch = state_.at("epoch").as<std::int64_t>()});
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

State own_entry(std::int64_t saved_at, const Saver& saver, State training) {
  State::List files;
  for (const SaveRequest& request : saver.requests()) {
    files.emplace_back(State::Dict{{"path", request.path.string()}, {"weights_only", request.weights_only}});
  }
  State entry = State::Dict{{"format", checkpoint_format},
                            {"saved_at", saved_at},
                            {"files", files},
                            {"obsolete", State::of(saver.obsolete())}};
  if (!training.is_null()) entry["training"] = std::move(training);
  return entry;
}

State weights_only(State checkpoint) {
  for (const char* key : {"callbacks", "lr_schedulers", "optimizer_states"}) checkpoint.erase(key);
  checkpoint["fulgur"].erase("training");
  return checkpoint;
}

}  // namespace fulgur::detail
