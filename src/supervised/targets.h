// Whether a target holds classes or amounts, and how its classes are numbered.
#pragma once

#include <string>
#include <vector>

#include <fulgur/supervised/file_data_options.h>

#include "supervised/model_needs.h"

namespace fulgur::detail {

/// Sorted. None for amounts, and for numbers that the model is to get as they are.
std::vector<std::string> target_classes(const Table& table, const FileDataModuleOptions& options,
                                        const ModelNeeds& needs);
/// The same for the arrays of `samples`.
std::vector<std::string> target_classes(const SupervisedBatch& samples, const ModelNeeds& needs);

/// Whether there are classes, and all are whole numbers or booleans.
bool are_numbered(const std::vector<std::string>& classes);

/// The class of each of the model's scores, for the numbered classes that were `found` in the target of `batch`. None
/// if their numbers are the scores' own. Throws if they fit in no way.
std::vector<std::string> classes_of_scores(const std::vector<std::string>& found, const SupervisedBatch& batch,
                                           const ModelNeeds& needs);

/// Gives `samples` the target of `table`. With `classes`, that is each row's place among them.
void read_target(const Table& table, const NameList& target, const std::vector<std::string>& classes,
                 const ModelNeeds& needs, SupervisedBatch& samples);
/// Turns the numbers in a target from arrays into their places among the numbered `classes`.
void renumber_target(const std::vector<std::string>& classes, SupervisedBatch& samples);
/// Turns a target's places among the `found` names into those among the `classes`.
void rename_target(const std::vector<std::string>& found, const std::vector<std::string>& classes,
                   SupervisedBatch& samples);
/// Sets `num_classes` for an array of integers, since a limit on the batches may hide the last class from the model. If
/// they can hardly be classes and the loss is open, it makes them amounts.
void count_classes(const ModelNeeds& needs, SupervisedBatch& samples);

/// Whether a split should keep the proportions of the target's values.
bool has_strata(const SupervisedBatch& samples, const ModelNeeds& needs);

/// Says what the target is taken for, if that chooses the loss.
void tell_of_target(const NameList& target, const std::vector<std::string>& classes, const ModelNeeds& needs);

}  // namespace fulgur::detail
