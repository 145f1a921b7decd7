#pragma once

#include <string_view>
#include <vector>

#include "libtorch/backends.h"

namespace fulgur::detail {

class MpiMailbox;

/// The collectives that a `Channel` needs on the CPU, for those ranks of `mailbox` that are `members`. It takes no
/// communication. Channels with different members must have a different `name`.
///
/// MPI moves data only while it is called. So a gather is done when it is started, and all others when they are waited
/// for, as in shared memory. Sums are taken in the order of the members, and so have the same bits as there too.
c10::intrusive_ptr<c10d::Backend> connect_mpi(MpiMailbox& mailbox, std::vector<std::int64_t> members,
                                              std::string_view name);

}  // namespace fulgur::detail
