// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=select_across_shards | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=select_across_shards --why-not=select_across_shards 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @middle
// CHECK-NOT: stablehlo.sort
// CHECK: stablehlo.while
// CHECK: stablehlo.all_reduce
// CHECK-NOT: stablehlo.sort
sdy.mesh @mesh = <["x"=8]>
func.func @middle(%arg0: tensor<1048576xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> (tensor<2xi32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %2 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<1048576xi32>) -> tensor<1048576xi32>
  %1 = stablehlo.slice %0 [500000:500002] : (tensor<1048576xi32>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}

// -----

// CHECK-LABEL: @short
// CHECK-NOT: sdy.manual_computation
// WHY: to sort so short a row is quicker
sdy.mesh @mesh = <["x"=8]>
func.func @short(%arg0: tensor<64xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> (tensor<2xi32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %2 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<64xi32>) -> tensor<64xi32>
  %1 = stablehlo.slice %0 [30:32] : (tensor<64xi32>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}
