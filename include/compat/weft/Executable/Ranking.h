// Version 0.1 had this header here.
#include "weft/Planning/Ranking.h"
