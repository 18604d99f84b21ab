// Declares the function that each file in Library/ defines.

#ifndef WEFT_DIALECT_LIBRARYENTRIES_H
#define WEFT_DIALECT_LIBRARYENTRIES_H

#include "weft/Dialect/Library.h"
#include "weft/Support/Status.h"

namespace weft::ir {

#define WEFT_ENTRY(Stem, name) const LibraryOp &get##Stem();
#include "Entries.inc"
#undef WEFT_ENTRY

} // namespace weft::ir

#endif // WEFT_DIALECT_LIBRARYENTRIES_H
