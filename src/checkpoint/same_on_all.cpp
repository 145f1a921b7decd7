#include "checkpoint/same_on_all.h"

#include <algorithm>
#include <cerrno>
#include <random>
#include <sys/stat.h>

#include "base/messages.h"
#include "base/scope.h"
#include "distributed/access.h"
#include "distributed/file_transfer.h"
#include "launch/environment.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// A temporary folder for the ranks of one machine. The one that has made it fills it, and removes it.
class Inbox : NonCopyable {
 public:
  explicit Inbox(const std::string& name)
      : path(fs::path(variable("TMPDIR").value_or("/tmp")) / name), is_own(::mkdir(path.c_str(), S_IRWXU) == 0) {
    require(is_own || errno == EEXIST, "Could not create the folder {:?}: {}.", path.string(),
            std::generic_category().message(errno));
  }
  ~Inbox() {
    std::error_code only_a_leftover;
    if (is_own) fs::remove_all(path, only_a_leftover);
  }

  const fs::path path;
  const bool is_own;
};

/// One attempt to give all ranks the checkpoint that rank 0 has read. All its methods are collective.
class Handover {
 public:
  struct Offer {
    fs::path path;
    /// As they were before rank 0 read them.
    std::vector<SourceFile> files;
    std::int64_t saved_at = 0;
  };

  Handover(const Group& group, Offer offer, ReadCheckpoint read, std::optional<Checkpoint> found)
      : group_(group), offer_(std::move(offer)), read_(read), own_(std::move(found)) {}

  /// Nothing if rank 0's files have changed meanwhile.
  std::optional<Checkpoint> run() && {
    look_at_own_disk();
    if (is_true_on_all(is_proven_)) return std::move(own_);
    if (!is_true_on_all(is_proven_ || !own_)) compare_digests();
    const std::vector<int> proven = from_all(group_, purpose, is_proven_ ? 1 : 0);
    const std::vector<int> others = from_all(group_, purpose, !is_proven_ && has_file_ ? 1 : 0);
    if (!(std::ranges::min(proven) == 1 ? is_unchanged_on_rank_zero() : send())) return std::nullopt;
    if (const auto first = std::ranges::find(others, 1); first != others.end()) {
      warn("rank {} has another file at {:?} than rank 0, so rank 0 has sent its own.", first - others.begin(),
           offer_.path.string());
    }
    return std::move(own_);
  }

 private:
  static constexpr std::string_view purpose = "reading a checkpoint";

  bool is_true_on_all(bool claim) const { return std::ranges::min(from_all(group_, purpose, claim ? 1 : 0)) == 1; }
  bool is_unchanged() const { return !own_->sources().empty() && source_files(offer_.path) == own_->sources(); }
  bool is_unchanged_on_rank_zero() const { return is_true_on_all(group_.rank() != 0 || is_unchanged()); }

  // Files that are still as they were before rank 0 read them have given both the same.
  void look_at_own_disk() {
    is_proven_ = group_.rank() == 0;
    has_file_ = storage_of(offer_.path).exists(offer_.path);
    if (is_proven_ || !has_file_) return;
    try {
      own_ = read_(offer_.path, Contents::All);
    } catch (const Error&) {
      return;  // Rank 0's may be whole.
    }
    is_proven_ = own_->sources() == offer_.files && own_->saved_at() == offer_.saved_at && is_unchanged();
  }

  // Of the ranks that have read the very same files, such as those of one node, only the first hashes them.
  void compare_digests() {
    std::string identity = own_ ? std::to_string(own_->saved_at()) : "";
    for (std::size_t i = 0; own_ && i < own_->sources().size(); ++i) identity += ' ' + own_->sources()[i].revision;
    const std::vector<std::size_t> identities = from_all(group_, purpose, std::hash<std::string>()(identity));
    const auto first = std::ranges::find(identities, identities[group_.rank()]) - identities.begin();
    const bool hashes = own_ && first == group_.rank();
    const auto digests = from_all(group_, purpose, hashes ? digest_of(offer_.path, own_->sources()) : 0);
    is_proven_ = is_proven_ || (own_ && digests[first] == digests[0] && is_unchanged());
  }

  bool send() {
    const std::string name =
        from_rank_zero(group_, purpose, text("fulgur-{:08x}{:08x}", std::random_device()(), std::random_device()()));
    std::optional<Inbox> inbox;
    if (!is_proven_) {
      own_.reset();
      receiving([&] { inbox.emplace(name); });
    }
    for (const SourceFile& file : offer_.files) {
      const auto fill = [&](const Sink& sink) { read_in_blocks(offer_.path, file, sink); };
      const auto destination = inbox && inbox->is_own ? std::optional(inbox->path / file.name) : std::nullopt;
      const auto transfer = [&] { transfer_file(group_, 0, fill, destination); };
      destination ? receiving(transfer) : transfer();
    }
    if (!is_unchanged_on_rank_zero()) return false;
    std::string damage;
    try {
      if (inbox) own_ = read_(inbox->path / offer_.path.filename(), Contents::All).as_copy_of(offer_.path);
    } catch (const Unreadable&) {
      throw;
    } catch (const Error& error) {
      damage = text("Rank {} can't read its part of {:?}. {}", group_.rank(), offer_.path.string(), error.what());
    }
    for (const std::string& message : from_all(group_, purpose, damage)) {
      if (!message.empty()) throw DamagedPart(offer_.path, message);
    }
    return true;
  }

  void receiving(const std::function<void()>& code) const {
    try {
      code();
    } catch (const Error& error) {
      fail("Trainer: rank {} lacks {:?}, and failed to receive it. {} TMPDIR says where it is put meanwhile.",
           group_.rank(), offer_.path.string(), error.what());
    }
  }

  const Group& group_;
  const Offer offer_;
  const ReadCheckpoint read_;
  std::optional<Checkpoint> own_;
  bool has_file_ = false;
  /// Whether `own_` is known to be what rank 0 has.
  bool is_proven_ = false;
};

}  // namespace

// If a run is under way there, it may delete or replace the file at any time. All then try again.
std::optional<Checkpoint> same_on_all(const Group& group, const std::function<std::optional<Checkpoint>()>& find,
                                      ReadCheckpoint read) {
  if (group.size() == 1) return find();
  constexpr int most_attempts = 100;
  for (int attempt = 1;; ++attempt) {
    std::optional<Checkpoint> found = group.rank() == 0 ? find() : std::nullopt;
    Handover::Offer offer;
    if (found) offer = {found->path(), found->sources(), found->saved_at()};
    offer = from_rank_zero(group, "choosing a checkpoint", std::move(offer));
    if (offer.path.empty()) return std::nullopt;
    if (auto checkpoint = Handover(group, offer, read, std::move(found)).run()) return checkpoint;
    require(attempt < most_attempts, "Trainer: {:?} is replaced faster than all ranks can read it. Use a copy of it.",
            offer.path.string());
  }
}

}  // namespace fulgur::detail
