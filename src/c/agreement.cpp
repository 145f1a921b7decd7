#include "c/agreement.h"

#include <algorithm>

#include "base/messages.h"
#include "distributed/access.h"

namespace fulgur::detail {

Offer joint_offer(const Group& group, const Offer& own) {
  Offer all{.refusal = own.refusal};
  for (std::size_t rank = 0; Offer& offer : from_all(group, "a solver's call", own)) {
    if (all.refusal.empty() && !offer.refusal.empty()) all.refusal = text("on rank {}, {}", rank, offer.refusal);
    if (all.common.empty()) all.common = offer.common;
    if (all.refusal.empty() && !offer.common.empty() && offer.common != all.common)
      all.refusal = text("rank {} has {}, and another has {}. Pass the same on all.", rank, offer.common, all.common);
    all.has_samples = all.has_samples || offer.has_samples;
    all.is_finite = all.is_finite && offer.is_finite;
    all.widening = std::max(all.widening, offer.widening);
    all.logged.merge(offer.logged);
    ++rank;
  }
  return all;
}

}  // namespace fulgur::detail
