// Version 0.1 had this header here.
#include "weft/Schedule/StageMap.h"
