#include "distributed/file_transfer.h"

#include <utility>

#include "storage/storage.h"

namespace fulgur::detail {

// An empty block ends the file.
void transfer_file(const Group& group, std::int64_t sender, const std::function<void(const Sink&)>& fill,
                   const std::optional<std::filesystem::path>& destination) {
  constexpr std::size_t block_size = 8U << 20U;
  if (group.rank() == sender) {
    std::string block;
    fill([&](std::string_view bytes) {
      while (!bytes.empty()) {
        const std::string_view part = bytes.substr(0, block_size - block.size());
        block += part;
        bytes.remove_prefix(part.size());
        if (block.size() == block_size) group.broadcast(std::exchange(block, {}), sender);
      }
    });
    if (!block.empty()) group.broadcast(std::move(block), sender);
    group.broadcast(std::string(), sender);
    return;
  }
  const auto receive = [&](const Sink& sink) {
    for (std::string block; !(block = group.broadcast(std::string(), sender)).empty();) sink(block);
  };
  if (!destination) return receive([](std::string_view) {});
  storage_of(*destination).replace(*destination, receive, Existing::Replace);
}

}  // namespace fulgur::detail
