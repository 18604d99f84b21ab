// RUN: weft-opt %s --weft-set-target=gpu --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: weft.target = #weft.target<"sm_80" multiprocessors 132 shared 101376>
func.func @gets_the_default() {
  return
}

// -----

// CHECK: weft.target = #weft.target<"sm_80" multiprocessors 108 shared 65536>
module attributes {weft.target = #weft.target<"sm_80" multiprocessors 108 shared 65536>} {
  func.func @keeps_its_own() {
    return
  }
}

// -----

// expected-error @+2 {{the program is marked for cpu, but is being compiled for GPUs}}
// expected-note @+1 {{help: choose the other target}}
module attributes {weft.target = #weft.target<"cpu">} {
  func.func @is_for_another() {
    return
  }
}
