#pragma once

namespace fulgur {

/// Which direction of a monitored value is better.
enum class Mode { Min, Max };

/// How several values become one.
enum class Reduce { Mean, Sum, Min, Max };

/// How often something happens during training.
enum class Interval { Step, Epoch };

}  // namespace fulgur
