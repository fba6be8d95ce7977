// The forms that only XLA:CPU gets. They follow a gain, which the shifted sum of each case gives.
// RUN: shardwright-opt %s --split-input-file --pipeline='sw-if-profitable(sw-partition)' --platform=cpu | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: shardwright-opt %s --split-input-file --pipeline='sw-if-profitable(sw-partition)' --platform=cuda | FileCheck %s --check-prefixes=CHECK,GPU

// CHECK-LABEL: @parts_of_an_all_to_all
// CPU-COUNT-4: stablehlo.optimization_barrier
// CPU: "stablehlo.all_to_all"{{.*}} split_dimension = 0
// GPU-NOT: stablehlo.optimization_barrier
// GPU: "stablehlo.all_to_all"{{.*}} split_dimension = 1
sdy.mesh @mesh = <["x"=4]>
func.func @parts_of_an_all_to_all(
    %x: tensor<8x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
    %y: tensor<4096x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<8x16xf32>, tensor<4096x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
  %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{}, {"x"}]>] manual_axes={"x"} (%block: tensor<2x16xf32>) {
    %1 = "stablehlo.all_to_all"(%block) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, concat_dimension = 0 : i64, replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>, split_count = 4 : i64, split_dimension = 1 : i64}> : (tensor<2x16xf32>) -> tensor<8x4xf32>
    sdy.return %1 : tensor<8x4xf32>
  } : (tensor<8x16xf32>) -> tensor<8x16xf32>
  %first = stablehlo.slice %y [0:1, 0:8] : (tensor<4096x8xf32>) -> tensor<1x8xf32>
  %rest = stablehlo.slice %y [0:4095, 0:8] : (tensor<4096x8xf32>) -> tensor<4095x8xf32>
  %shifted = stablehlo.concatenate %first, %rest, dim = 0 : (tensor<1x8xf32>, tensor<4095x8xf32>) -> tensor<4096x8xf32>
  %sum = stablehlo.add %y, %shifted : tensor<4096x8xf32>
  return %0, %sum : tensor<8x16xf32>, tensor<4096x8xf32>
}

// -----

// CHECK-LABEL: @batch_of_one
// CPU: #stablehlo.gather<collapsed_slice_dims = [0, 1], start_index_map = [1],
// GPU: #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0],
sdy.mesh @mesh = <["x"=4]>
func.func @batch_of_one(
    %x: tensor<4x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
    %at: tensor<4x5x1xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}, {}]>},
    %y: tensor<4096x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<4x5xf32>, tensor<4096x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
  %0 = sdy.manual_computation(%x, %at) in_shardings=[<@mesh, [{"x"}, {}]>, <@mesh, [{"x"}, {}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>] manual_axes={"x"} (%row: tensor<1x16xf32>, %indices: tensor<1x5x1xi32>) {
    %1 = "stablehlo.gather"(%row, %indices) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1>}> : (tensor<1x16xf32>, tensor<1x5x1xi32>) -> tensor<1x5xf32>
    sdy.return %1 : tensor<1x5xf32>
  } : (tensor<4x16xf32>, tensor<4x5x1xi32>) -> tensor<4x5xf32>
  %first = stablehlo.slice %y [0:1, 0:8] : (tensor<4096x8xf32>) -> tensor<1x8xf32>
  %rest = stablehlo.slice %y [0:4095, 0:8] : (tensor<4096x8xf32>) -> tensor<4095x8xf32>
  %shifted = stablehlo.concatenate %first, %rest, dim = 0 : (tensor<1x8xf32>, tensor<4095x8xf32>) -> tensor<4096x8xf32>
  %sum = stablehlo.add %y, %shifted : tensor<4096x8xf32>
  return %0, %sum : tensor<4x5xf32>, tensor<4096x8xf32>
}
