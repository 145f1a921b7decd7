// One table or archive of results, written from batches that wait on the disk.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "storage/spool.h"

namespace fulgur::detail {

/// One array of an archive, and as many columns of a table as each sample has values.
struct ResultColumn {
  std::string name{};
  /// Those of a table's columns. Unless there is one for each value, they are made from `name`.
  std::vector<std::string> headers{};
  /// On the CPU, with a row for each sample. If it is undefined, `texts` has one for each.
  at::Tensor values{};
  std::vector<std::string> texts{};
};

using ResultBatch = std::vector<ResultColumn>;

/// Throws unless the extension names a format, or if that has no room for the rows of `batch`.
void check_result_file(const std::filesystem::path& path, const ResultBatch& batch = {});

/// Creates or replaces `path`, whole or not at all. `batches` has the `to_bytes` of each `ResultBatch`. One whose rows
/// are shorter than another's is padded, with NaN or -100. An archive also lists the `classes`, if there are any.
void write_result_file(const std::filesystem::path& path, Spool& batches, const std::vector<std::string>& classes);

}  // namespace fulgur::detail
