// Finds all that a program holds and Weft lacks, so that one error lists it.

#ifndef WEFT_IMPORT_SURVEY_H
#define WEFT_IMPORT_SURVEY_H

#include "Importer.h"

namespace weft::ir::hlo {

/// Looks at `main` and the functions that it calls.
LogicalResult survey(Importer &importer, FuncOp main);

} // namespace weft::ir::hlo

#endif // WEFT_IMPORT_SURVEY_H
