#pragma once

#include <filesystem>
#include <string_view>

#include <fulgur/core/context.h>

namespace fulgur::detail {

inline constexpr std::string_view signal_stem = "interrupted";

/// Whether `file` has the name that a checkpoint gets when a signal comes, with or without a version counter.
bool is_name_for_signal(const std::filesystem::path& file);

/// `folder/stem.ckpt`, and from version 1 on `folder/stem-vN.ckpt`.
std::filesystem::path versioned_name(const std::filesystem::path& folder, std::string_view stem, int version);

/// Collective. The first of those that is free, or is `reusable`.
std::filesystem::path free_name(Context& context, const std::filesystem::path& folder, std::string_view stem,
                                const std::filesystem::path& reusable);

}  // namespace fulgur::detail
