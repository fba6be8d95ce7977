// RUN: shardwright-opt %s --split-input-file --sw-shifts | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-shifts --why-not 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @roll
// CHECK: %[[HALO:.*]] = stablehlo.slice %arg0 [0:3]
// CHECK: %[[WRAPPED:.*]] = stablehlo.concatenate %arg0, %[[HALO]]
// CHECK: stablehlo.dynamic_slice %[[WRAPPED]], {{.*}} sizes = [32]
sdy.mesh @mesh = <["x"=4]>
func.func @roll(%x: tensor<32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}, %t: tensor<i32>) -> tensor<32xf32> {
  %mask = stablehlo.constant dense<3> : tensor<i32>
  %start = stablehlo.and %t, %mask : tensor<i32>
  %twice = stablehlo.concatenate %x, %x, dim = 0 : (tensor<32xf32>, tensor<32xf32>) -> tensor<64xf32>
  %y = stablehlo.dynamic_slice %twice, %start, sizes = [32] : (tensor<64xf32>, tensor<i32>) -> tensor<32xf32>
  return %y : tensor<32xf32>
}

// -----

// CHECK-LABEL: @window
// CHECK: %[[PART:.*]] = stablehlo.slice %arg0 [0:35]
// CHECK: stablehlo.dynamic_slice %[[PART]], {{.*}} sizes = [32]
sdy.mesh @mesh = <["x"=4]>
func.func @window(%x: tensor<64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}, %t: tensor<i32>) -> tensor<32xf32> {
  %mask = stablehlo.constant dense<3> : tensor<i32>
  %start = stablehlo.and %t, %mask : tensor<i32>
  %y = stablehlo.dynamic_slice %x, %start, sizes = [32] : (tensor<64xf32>, tensor<i32>) -> tensor<32xf32>
  return %y : tensor<32xf32>
}

// -----

// CHECK-LABEL: @update
// CHECK: %[[PADDED:.*]] = stablehlo.pad %arg1, {{.*}} low = [4], high = [4]
// CHECK: stablehlo.dynamic_slice %[[PADDED]], {{.*}} sizes = [36]
// CHECK: stablehlo.select {{.*}}, %arg0
sdy.mesh @mesh = <["x"=4]>
func.func @update(%x: tensor<36xf32>, %y: tensor<32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}, %t: tensor<i32>) -> tensor<36xf32> {
  %z = stablehlo.dynamic_update_slice %x, %y, %t : (tensor<36xf32>, tensor<32xf32>, tensor<i32>) -> tensor<36xf32>
  return %z : tensor<36xf32>
}

// -----

// CHECK-LABEL: @anywhere
// CHECK: stablehlo.dynamic_slice %arg0, %arg1
// CHECK: stablehlo.dynamic_update_slice %arg0, %arg2, %arg1
// WHY-DAG: dynamic_slice_from_halo declined stablehlo.dynamic_slice: its start is not known to stay within a few cells
// WHY-DAG: dynamic_update_from_halo declined stablehlo.dynamic_update_slice: its start is not known to stay within a few cells
sdy.mesh @mesh = <["x"=4]>
func.func @anywhere(%x: tensor<64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}, %t: tensor<i32>, %y: tensor<32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> (tensor<32xf32>, tensor<64xf32>) {
  %old = stablehlo.dynamic_slice %x, %t, sizes = [32] : (tensor<64xf32>, tensor<i32>) -> tensor<32xf32>
  %z = stablehlo.dynamic_update_slice %x, %y, %t : (tensor<64xf32>, tensor<32xf32>, tensor<i32>) -> tensor<64xf32>
  return %old, %z : tensor<32xf32>, tensor<64xf32>
}
