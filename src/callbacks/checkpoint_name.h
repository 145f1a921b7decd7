#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// Fills the fields of ModelCheckpoint's `filename` as Python would: "epoch" and "step" as integers, and others as
/// floats. Throws if it is malformed.
std::string checkpoint_name(std::string_view pattern, bool insert_names,
                            const std::function<std::optional<double>(std::string_view)>& value_of);

inline constexpr std::string_view signal_stem = "interrupted";

/// Whether `file` has the name that a checkpoint gets when a signal comes, with or without a version counter.
bool is_name_for_signal(const std::filesystem::path& file);

/// `folder/stem.ckpt`, and from version 1 on `folder/stem-vN.ckpt`.
std::filesystem::path versioned_name(const std::filesystem::path& folder, std::string_view stem, int version);

}  // namespace fulgur::detail
