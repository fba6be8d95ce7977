// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=shield_branch_results | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=shield_branch_results --why-not 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @different
// CHECK: sdy.manual_computation
// CHECK-NOT: optimization_barrier
// CHECK: sdy.manual_computation
// CHECK: stablehlo.optimization_barrier
// NO-EXECUTE: XLA refuses the input. The fuzzer's case branch_shardings runs the output.
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @different(%x: tensor<8xf32>, %branch: tensor<i32>) -> tensor<8xf32> {
  %0 = "stablehlo.case"(%branch) ({
    %1 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x", "y"} (%block: tensor<4xf32>) {
      %2 = stablehlo.negate %block : tensor<4xf32>
      sdy.return %2 : tensor<4xf32>
    } : (tensor<8xf32>) -> tensor<8xf32>
    stablehlo.return %1 : tensor<8xf32>
  }, {
    %1 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"y"}]>] out_shardings=[<@mesh, [{"y"}]>] manual_axes={"x", "y"} (%block: tensor<2xf32>) {
      %2 = stablehlo.negate %block : tensor<2xf32>
      sdy.return %2 : tensor<2xf32>
    } : (tensor<8xf32>) -> tensor<8xf32>
    stablehlo.return %1 : tensor<8xf32>
  }) : (tensor<i32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// CHECK-LABEL: @same
// CHECK-NOT: optimization_barrier
// WHY: shield_branch_results declined stablehlo.case: its branches state no different shardings
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @same(%x: tensor<8xf32>, %branch: tensor<i32>) -> tensor<8xf32> {
  %0 = "stablehlo.case"(%branch) ({
    %1 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x", "y"} (%block: tensor<4xf32>) {
      %2 = stablehlo.negate %block : tensor<4xf32>
      sdy.return %2 : tensor<4xf32>
    } : (tensor<8xf32>) -> tensor<8xf32>
    stablehlo.return %1 : tensor<8xf32>
  }, {
    %1 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x", "y"} (%block: tensor<4xf32>) {
      %2 = stablehlo.negate %block : tensor<4xf32>
      sdy.return %2 : tensor<4xf32>
    } : (tensor<8xf32>) -> tensor<8xf32>
    stablehlo.return %1 : tensor<8xf32>
  }) : (tensor<i32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// CHECK-LABEL: @annotated
// CHECK: stablehlo.abs
// CHECK-NEXT: stablehlo.optimization_barrier
// NO-EXECUTE: XLA refuses the input. The fuzzer's case annotation_at_branch_end runs the output.
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @annotated(%x: tensor<8xf32>, %branch: tensor<i32>) -> tensor<8xf32> {
  %0 = "stablehlo.case"(%branch) ({
    %1 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x", "y"} (%block: tensor<4xf32>) {
      %2 = stablehlo.negate %block : tensor<4xf32>
      sdy.return %2 : tensor<4xf32>
    } : (tensor<8xf32>) -> tensor<8xf32>
    stablehlo.return %1 : tensor<8xf32>
  }, {
    %1 = stablehlo.abs %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}]>]>} : tensor<8xf32>
    stablehlo.return %1 : tensor<8xf32>
  }) : (tensor<i32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
