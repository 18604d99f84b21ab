// RUN: weft-opt %s --split-input-file --verify-diagnostics

module attributes {weft.target = #weft.target<"sm_90" multiprocessors 132 shared 232448>} {}

// -----

// expected-error @+1 {{expected the target to be cpu, sm_80, sm_86, sm_87, sm_89, sm_90, but found 'sm_75'}}
module attributes {weft.target = #weft.target<"sm_75" multiprocessors 40 shared 65536>} {}

// -----

// expected-error @+1 {{expected the target cpu to have no multiprocessors or shared memory}}
module attributes {weft.target = #weft.target<"cpu" multiprocessors 2>} {}

// -----

// expected-error @+1 {{expected the target sm_80 to have 1 to 4096 multiprocessors, but found 0}}
module attributes {weft.target = #weft.target<"sm_80" shared 65536>} {}

// -----

// expected-error @+1 {{expected the target sm_86 to have 49152 to 101376 bytes of shared memory, but found 166912}}
module attributes {weft.target = #weft.target<"sm_86" multiprocessors 84 shared 166912>} {}

// -----

// expected-error @+1 {{unexpected attribute weft.target}}
module attributes {weft.target = "sm_80"} {}
