// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=shift_skewed_rows | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=shift_skewed_rows --why-not=shift_skewed_rows 2>&1 | FileCheck %s --check-prefix=WHY

// The padding that the slice cuts off is never made.
// CHECK-LABEL: @overlap_add
// CHECK-NOT: 127xi32
// CHECK: stablehlo.concatenate {{.*}} (tensor<64xi32>, tensor<1xi32>) -> tensor<65xi32>
// CHECK: stablehlo.concatenate {{.*}} (tensor<1xi32>, tensor<64xi32>) -> tensor<65xi32>
// CHECK: %[[SUM:.*]] = stablehlo.reduce{{.*}} (tensor<2x65xi32>, tensor<i32>) -> tensor<65xi32>
// CHECK: return %[[SUM]]
sdy.mesh @mesh = <["d"=8]>
func.func @overlap_add(%x: tensor<2x64xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"d"}]>}) -> tensor<65xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.pad %x, %zero, low = [0, 0], high = [0, 64], interior = [0, 0] : (tensor<2x64xi32>, tensor<i32>) -> tensor<2x128xi32>
  %1 = stablehlo.reshape %0 : (tensor<2x128xi32>) -> tensor<256xi32>
  %2 = stablehlo.slice %1 [0:254] : (tensor<256xi32>) -> tensor<254xi32>
  %3 = stablehlo.reshape %2 : (tensor<254xi32>) -> tensor<2x127xi32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2x127xi32>, tensor<i32>) -> tensor<127xi32>
  %5 = stablehlo.slice %4 [0:65] : (tensor<127xi32>) -> tensor<65xi32>
  return %5 : tensor<65xi32>
}

// -----

// CHECK-LABEL: @split_rows
// CHECK: (tensor<128xi32>) -> tensor<8x16xi32>
// WHY: its rows are not sharded along their length
sdy.mesh @mesh = <["d"=8]>
func.func @split_rows(%x: tensor<8x17xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}, {}]>}) -> tensor<8x16xi32> {
  %0 = stablehlo.reshape %x : (tensor<8x17xi32>) -> tensor<136xi32>
  %1 = stablehlo.slice %0 [0:128] : (tensor<136xi32>) -> tensor<128xi32>
  %2 = stablehlo.reshape %1 : (tensor<128xi32>) -> tensor<8x16xi32>
  return %2 : tensor<8x16xi32>
}

// -----

// CHECK-LABEL: @many_rows
// CHECK: (tensor<1260xi32>) -> tensor<20x63xi32>
// WHY: it has one row, or more than 16
sdy.mesh @mesh = <["d"=8]>
func.func @many_rows(%x: tensor<20x64xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"d"}]>}) -> tensor<20x63xi32> {
  %0 = stablehlo.reshape %x : (tensor<20x64xi32>) -> tensor<1280xi32>
  %1 = stablehlo.slice %0 [0:1260] : (tensor<1280xi32>) -> tensor<1260xi32>
  %2 = stablehlo.reshape %1 : (tensor<1260xi32>) -> tensor<20x63xi32>
  return %2 : tensor<20x63xi32>
}
