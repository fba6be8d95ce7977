// RUN: shardwright-opt %s --split-input-file --sw-move-bits | FileCheck %s

// CHECK-LABEL: @one_column
// CHECK: %[[BITS:.*]] = stablehlo.bitcast_convert {{.*}} -> tensor<4x1xui32>
// CHECK: %[[SPLIT:.*]] = sdy.sharding_constraint %[[BITS]] <@mesh, [{"x"}, {"y"}]>
// CHECK: %[[WHOLE:.*]] = sdy.sharding_constraint %[[SPLIT]] <@mesh, [{"x"}, {}]>
// CHECK: %[[FLOATS:.*]] = stablehlo.bitcast_convert %[[WHOLE]]
// CHECK: %[[PINNED:.*]] = sdy.sharding_constraint %[[FLOATS]] <@mesh, [{"x"}, {}]>
// CHECK: stablehlo.broadcast_in_dim %[[PINNED]]
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @one_column(
    %a: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> tensor<4x8xf32> {
  %0 = stablehlo.slice %a [0:4, 5:6] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0, 1] : (tensor<4x1xf32>) -> tensor<4x8xf32>
  return %1 : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: @complex_parts
// CHECK-COUNT-2: stablehlo.concatenate {{.*}} -> tensor<8xui32>
// CHECK: stablehlo.complex
sdy.mesh @mesh = <["x"=4]>
func.func @complex_parts(
    %a: tensor<8xcomplex<f32>> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xcomplex<f32>> {
  %0 = stablehlo.slice %a [3:4] : (tensor<8xcomplex<f32>>) -> tensor<1xcomplex<f32>>
  %1 = stablehlo.slice %a [0:7] : (tensor<8xcomplex<f32>>) -> tensor<7xcomplex<f32>>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1xcomplex<f32>>, tensor<7xcomplex<f32>>) -> tensor<8xcomplex<f32>>
  return %2 : tensor<8xcomplex<f32>>
}

// -----

// UNSHARDED-REFERENCE: XLA drops a sharded update that is out of bounds.
// CHECK-LABEL: @update
// CHECK: stablehlo.dynamic_update_slice {{.*}} -> tensor<8xui16>
sdy.mesh @mesh = <["x"=4]>
func.func @update(
    %a: tensor<8xf16> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}, %at: tensor<i32>) -> tensor<8xf16> {
  %0 = stablehlo.slice %a [3:4] : (tensor<8xf16>) -> tensor<1xf16>
  %1 = stablehlo.dynamic_update_slice %a, %0, %at : (tensor<8xf16>, tensor<1xf16>, tensor<i32>) -> tensor<8xf16>
  return %1 : tensor<8xf16>
}

// -----

// CHECK-LABEL: @wide_or_whole_numbers
// CHECK-NOT: stablehlo.bitcast_convert
sdy.mesh @mesh = <["x"=4]>
func.func @wide_or_whole_numbers(
    %a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
    %b: tensor<8xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> (tensor<3xf32>, tensor<1xi32>) {
  %0 = stablehlo.slice %a [3:6] : (tensor<8xf32>) -> tensor<3xf32>
  %1 = stablehlo.slice %b [3:4] : (tensor<8xi32>) -> tensor<1xi32>
  return %0, %1 : tensor<3xf32>, tensor<1xi32>
}

// -----

// CHECK-LABEL: @a_roll_stays_a_roll
// CHECK: %[[BITS:.*]] = stablehlo.bitcast_convert %arg0
// CHECK-NEXT: %[[TAIL:.*]] = stablehlo.slice %[[BITS]] [7:8]
// CHECK-NEXT: %[[HEAD:.*]] = stablehlo.slice %[[BITS]] [0:7]
// CHECK-NEXT: stablehlo.concatenate %[[TAIL]], %[[HEAD]]
sdy.mesh @mesh = <["x"=4]>
func.func @a_roll_stays_a_roll(
    %a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xf32> {
  %0 = stablehlo.slice %a [7:8] : (tensor<8xf32>) -> tensor<1xf32>
  %1 = stablehlo.slice %a [0:7] : (tensor<8xf32>) -> tensor<7xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1xf32>, tensor<7xf32>) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// -----

// CHECK-LABEL: @gather
// CHECK: stablehlo.gather{{.*}} -> tensor<3xui32>
sdy.mesh @mesh = <["x"=4]>
func.func @gather(
    %a: tensor<128xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}, %at: tensor<3x1xi32>) -> tensor<3xf32> {
  %0 = "stablehlo.gather"(%a, %at) <{
    dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    slice_sizes = array<i64: 1>}> : (tensor<128xf32>, tensor<3x1xi32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
