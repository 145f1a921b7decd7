#include "checkpoint/saver.h"

#include <algorithm>
#include <ranges>

#include "base/messages.h"
#include "checkpoint/format.h"
#include "checkpoint/trained_only.h"
#include "state/formats.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

fs::path common_folder(const fs::path& file, const fs::path& other) {
  fs::path folder = file.parent_path();
  while (folder.has_relative_path() && !is_within(other, folder)) folder = folder.parent_path();
  return folder;
}

State content_for(const SaveRequest& request, const State& checkpoint, const State& frozen) {
  const State whole = request.trained_only ? trained_only(checkpoint, frozen) : checkpoint;
  return request.weights_only ? weights_only(whole) : whole;
}

void write_one(const State& content, const fs::path& path, Existing existing, const std::optional<DcpWriter>& writer) {
  writer ? write_dcp(content, path, existing, *writer) : write_torch_file(content, path, existing);
}

}  // namespace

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
    std::ranges::copy(request.replaces, std::back_inserter(paths));
    if (!stopgap_.empty() && !spares_stopgap_ && !request.weights_only &&
        is_within(request.path, stopgap_.parent_path()))
      paths.push_back(stopgap_);
  }
  std::erase_if(paths, [&](const fs::path& path) {
    const auto is_it = [&](const fs::path& other) { return storage_of(path).is_same_file(path, other); };
    return std::ranges::any_of(protected_, is_it) || (deletes_only_own_ && !written_.contains(path)) ||
           std::ranges::count(requests_, path, &SaveRequest::path) > 0;
  });
  return paths;
}

std::vector<fs::path> Saver::spare(const std::function<bool(const fs::path&)>& is_sound) {
  wait();
  std::vector<fs::path> dropped;
  std::vector<SaveRequest> left;
  for (SaveRequest& request : requests_) {
    std::erase_if(request.replaces, is_sound);
    is_sound(request.path) ? dropped.push_back(request.path) : left.push_back(std::move(request));
  }
  requests_ = std::move(left);
  spares_stopgap_ = !requests_.empty();
  return dropped;
}

void Saver::drop_stopgap() {
  wait();
  if (writes_ && !stopgap_.empty()) remove_files({std::exchange(stopgap_, {})});
}

void Saver::protect(const fs::path& path) { protected_.push_back(resolve(path)); }

bool Saver::is_taken(const fs::path& path) {
  wait();
  if (storage_of(path).exists(path) || std::ranges::count(requests_, resolve(path), &SaveRequest::path) > 0)
    return true;
  free_names_.insert(resolve(path));
  return false;
}

bool Saver::save(const State& checkpoint, const State& frozen, const std::optional<DcpWriter>& writer, bool at_once) {
  if (!writes_) snapshot_takers_.clear();
  for (const auto& take : std::exchange(snapshot_takers_, {})) take(snapshot(checkpoint));
  if (requests_.empty()) return true;
  wait();  // First, so that there is never more than one copy of the state.
  std::vector<std::pair<fs::path, Existing>> paths;
  State::List contents;
  for (const SaveRequest& request : requests_) {
    paths.emplace_back(request.path, free_names_.erase(request.path) > 0 ? Existing::Refuse : Existing::Replace);
    contents.push_back(content_for(request, checkpoint, frozen));
  }
  free_names_.clear();
  std::vector<fs::path> old = obsolete();
  spares_stopgap_ = false;
  if (std::ranges::count(old, stopgap_) + std::ranges::count(requests_, stopgap_, &SaveRequest::path) > 0)
    stopgap_.clear();
  if (deletes_only_own_) std::ranges::copy(std::views::keys(paths), std::inserter(written_, written_.end()));
  if (!writes_) old.clear();
  if (!writes_ && !writer) paths.clear();
  const bool needs_other_ranks = writer.has_value() && !writer->remote.empty();
  const bool in_background = in_background_ && !at_once && !paths.empty() && !needs_other_ranks;
  State files = in_background ? snapshot(std::move(contents)) : std::move(contents);
  auto write = [paths, old, writer, files = std::move(files)]() mutable {
    const State released_when_done = std::move(files);
    for (std::size_t i = 0; i < paths.size(); ++i)
      write_one(released_when_done.items()[i], paths[i].first, paths[i].second, writer);
    for (const fs::path& file : old) remove_files({file}, common_folder(file, paths.front().first));
  };
  if (agree_ && !writer && (at_once || !in_background_)) return attempt(std::ref(write));
  writing_ = std::async(in_background ? std::launch::async : std::launch::deferred, std::move(write));
  under_way_ = std::exchange(requests_, {});
  while_waiting_ = writer.value_or(DcpWriter()).while_waiting;
  if (!in_background) wait();
  return true;
}

bool Saver::attempt(const std::function<void()>& write) {
  const std::vector<SaveRequest> requests = std::exchange(requests_, {});
  std::string cause;
  try {
    write();
  } catch (const std::runtime_error& error) {
    cause = error.what();
  }
  cause = agree_(std::move(cause));
  if (!cause.empty()) return failure_ = cause, false;
  for (const SaveRequest& request : requests) {
    if (request.on_saved) request.on_saved();
  }
  return true;
}

void Saver::wait() {
  if (!writing_.valid()) return;
  const std::vector<SaveRequest> done = std::exchange(under_way_, {});
  try {
    while (while_waiting_ && writing_.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout)
      while_waiting_(0);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the writer knows now, and throws if it lacks a rank's part
  }
  writing_.get();
  for (const SaveRequest& request : done) {
    if (request.on_saved) request.on_saved();
  }
}

void Saver::poll() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) wait();
}

}  // namespace fulgur::detail
