#include "checkpoint/saver.h"

#include <algorithm>

#include "base/messages.h"
#include "checkpoint/format.h"
#include "state/formats.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

void Saver::request(SaveRequest request) {
  require(request.path.has_filename(), "Can't save a checkpoint as {:?}. Give it a file name.", request.path.string());
  request.path = resolve(request.path);
  std::erase(request.replaces, fs::path());
  for (fs::path& replaced : request.replaces) replaced = resolve(replaced);
  requests_.push_back(std::move(request));
}

std::vector<fs::path> Saver::obsolete() const {
  std::vector<fs::path> paths;
  for (const SaveRequest& request : requests_) {
    for (const fs::path& path : request.replaces) {
      const bool kept = storage_of(path).is_same_file(path, protected_) ||
                        std::ranges::count(requests_, path, &SaveRequest::path) > 0;
      if (!kept) paths.push_back(path);
    }
  }
  return paths;
}

void Saver::protect(const fs::path& path) { protected_ = resolve(path); }

bool Saver::is_taken(const fs::path& path) {
  wait();
  return storage_of(path).exists(path) || std::ranges::count(requests_, resolve(path), &SaveRequest::path) > 0;
}

void Saver::save(const State& checkpoint) {
  for (const auto& take : std::exchange(snapshot_takers_, {})) {
    if (writes_) take(snapshot(checkpoint));
  }
  if (requests_.empty()) return;
  wait();  // First, so that there is never more than one copy of the state.
  std::vector<fs::path> paths;
  State::List contents;
  for (const SaveRequest& request : requests_) {
    paths.push_back(request.path);
    contents.push_back(request.weights_only ? weights_only(checkpoint) : checkpoint);
  }
  State files = in_background_ ? snapshot(std::move(contents)) : std::move(contents);
  auto write = [paths, old = obsolete(), files = std::move(files)]() mutable {
    const State released_when_done = std::move(files);
    for (std::size_t i = 0; i < paths.size(); ++i) write_torch_file(released_when_done.items()[i], paths[i]);
    remove_files(old);
  };
  const auto when = in_background_ ? std::launch::async : std::launch::deferred;
  writing_ = writes_ ? std::async(when, std::move(write)) : std::async(when, [] {});
  under_way_ = std::exchange(requests_, {});
  if (!in_background_) wait();
}

void Saver::wait() {
  if (!writing_.valid()) return;
  const std::vector<SaveRequest> done = std::exchange(under_way_, {});
  writing_.get();
  for (const SaveRequest& request : done) {
    if (request.on_saved) request.on_saved();
  }
}

void Saver::poll() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) wait();
}

}  // namespace fulgur::detail
