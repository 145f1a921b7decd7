// Reconciles a `FileDataModule`'s options with what the weights were trained on. The errors speak of "it".
#pragma once

#include <fulgur/core/context.h>
#include <fulgur/supervised/file_data_options.h>

namespace fulgur::detail {

/// `given`, with `saved` for what it leaves open. Throws if images would then be prepared otherwise for `stage`, or if
/// that `may_differ` says so.
ImageFolderOptions reconciled(const ImageFolderOptions& given, const ImageFolderOptions& saved, Stage stage,
                              bool may_differ);

/// The same for all spellings of a column's name.
std::string plain_name(const std::string& name);

/// Throws unless `given` is empty or names the `saved` ones, in their order. The error suggests the `way_out`.
void check_same_list(std::string_view option, const std::vector<std::string>& given,
                     const std::vector<std::string>& saved, std::string_view way_out);

/// The `known` classes keep their numbers. A new one takes that of a class which is not `found`, or else the next.
std::vector<std::string> with_new_classes(std::vector<std::string> known, const std::vector<std::string>& found);

}  // namespace fulgur::detail
