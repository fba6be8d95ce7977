// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=sum_unsorted | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=sum_unsorted --why-not=sum_unsorted 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @along
// CHECK-NOT: stablehlo.sort
// CHECK: stablehlo.abs %arg0
sdy.mesh @mesh = <["x"=8]>
func.func @along(%arg0: tensor<64x4xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> (tensor<4xi32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %3 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %3 : tensor<i1>
  }) : (tensor<64x4xi32>) -> tensor<64x4xi32>
  %1 = stablehlo.abs %0 : tensor<64x4xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.reduce(%1 init: %c) applies stablehlo.add across dimensions = [0] : (tensor<64x4xi32>, tensor<i32>) -> tensor<4xi32>
  return %2 : tensor<4xi32>
}

// -----

// CHECK-LABEL: @across
// CHECK: stablehlo.sort
// WHY: it keeps the sorted dimension
sdy.mesh @mesh = <["x"=8]>
func.func @across(%arg0: tensor<64x4xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> (tensor<64xi32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %2 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<64x4xi32>) -> tensor<64x4xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.reduce(%0 init: %c) applies stablehlo.add across dimensions = [1] : (tensor<64x4xi32>, tensor<i32>) -> tensor<64xi32>
  return %1 : tensor<64xi32>
}
