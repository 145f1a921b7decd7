#include "readme/fulgur.inc"
