#include <fulgur/config/to_value.h>

#include "base/text.h"

namespace fulgur::detail {

double widen(float number) { return parse_number<double>(text("{}", number)).value_or(number); }

}  // namespace fulgur::detail
