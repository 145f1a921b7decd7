// Telling whether a checkpoint belongs to the model and the data of this call.
#pragma once

#include <fulgur/core/data_module.h>
#include <fulgur/core/module_base.h>

#include "checkpoint/origin.h"

namespace fulgur::detail {

/// A checksum of a file or folder of data, or of a part of a large one. Nothing if it can't be read twice.
std::optional<std::uint32_t> content_of(const std::filesystem::path& path);

/// What they have named, and the loaded models among the submodules. The data has a content only if this `reads_data`.
Experiment experiment_of(ModuleBase& model, const DataModuleBase& data, bool reads_data);

/// Of the roles that both have, the first whose file has another name; or the same name, and other content.
const Ingredient* first_renamed(const Experiment& present, const Experiment& saved);
const Ingredient* first_changed(const Experiment& present, const Experiment& saved);

/// What shows them to be two experiments though no common role differs: their data has no role in common, or only the
/// present one begins from other weights.
const Ingredient* first_unshared(const Experiment& present, const Experiment& saved);

/// For a run that goes on: it stays made from what this call doesn't name.
void carry_over(const Experiment& saved, Experiment& present);

/// The same for all runs that "last" takes for one experiment.
std::uint32_t checksum_of_names(const Experiment& experiment);

}  // namespace fulgur::detail
