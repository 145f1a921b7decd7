#include <fulgur/supervised/export_model.h>

#include "base/messages.h"
#include "supervised/sample_reader.h"

namespace fulgur {

at::Tensor table_input(const LoadedModel& model, const std::filesystem::path& table, const TableOptions& options) {
  const State* data = model.metadata().find("data");
  detail::require(data != nullptr && data->find("columns") != nullptr && !data->at("columns").items().empty(),
                  "table_input: {:?} names no columns. Load what `fulgur export` wrote for a run on a table, or use "
                  "Table::matrix.",
                  model.path().string());
  detail::SampleReader reader({.table = options});
  reader.load_state_dict(*data, Stage::Predict, /*is_warm_start=*/false, /*is_exported=*/true);
  const auto no_rows_to_learn_from = [](const SupervisedBatch&, std::int64_t) { return detail::Indices(); };
  return reader.read_table(table, Stage::Predict, {}, no_rows_to_learn_from).inputs.front();
}

}  // namespace fulgur
