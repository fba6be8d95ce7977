// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=gather_to_slices | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=gather_to_slices --why-not 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @runs
// CHECK: slice %arg0 [11:12, 0:4]
// CHECK: slice %arg0 [0:3, 0:4]
// CHECK: slice %arg0 [5:10:2, 0:4]
// CHECK: stablehlo.reverse
// CHECK: slice %arg0 [11:12, 0:4]
// CHECK: stablehlo.concatenate
func.func @runs(%x: tensor<12x4xf32>) -> tensor<8x4xf32> {
  %at = stablehlo.constant dense<[11, 0, 1, 2, 9, 7, 5, 40]> : tensor<8xi32>
  %r = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}> : (tensor<12x4xf32>, tensor<8xi32>) -> tensor<8x4xf32>
  return %r : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: @run_time_start
// CHECK: stablehlo.dynamic_slice %arg0
// CHECK: stablehlo.broadcast_in_dim
// CHECK-NOT: stablehlo.gather
func.func @run_time_start(%x: tensor<12x4xf32>, %i: tensor<i32>) -> tensor<3x4xf32> {
  %at = stablehlo.broadcast_in_dim %i, dims = [] : (tensor<i32>) -> tensor<3xi32>
  %r = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}> : (tensor<12x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  return %r : tensor<3x4xf32>
}

// -----

// CHECK-LABEL: @shuffle_across_shards
// CHECK-NOT: stablehlo.gather
// CHECK: stablehlo.concatenate
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @shuffle_across_shards(%x: tensor<12x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>}) -> tensor<10x4xf32> {
  %at = stablehlo.constant dense<[0, 5, 1, 7, 2, 11, 3, 9, 4, 10]> : tensor<10xi32>
  %r = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}> : (tensor<12x4xf32>, tensor<10xi32>) -> tensor<10x4xf32>
  return %r : tensor<10x4xf32>
}

// -----

// CHECK-LABEL: @local_shuffle
// CHECK: stablehlo.gather
// WHY-DAG: gather_to_slices declined stablehlo.gather: it would take 10 slices, and no indexed dimension is sharded
func.func @local_shuffle(%x: tensor<12x4xf32>) -> tensor<10x4xf32> {
  %at = stablehlo.constant dense<[0, 5, 1, 7, 2, 11, 3, 9, 4, 10]> : tensor<10xi32>
  %r = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}> : (tensor<12x4xf32>, tensor<10xi32>) -> tensor<10x4xf32>
  return %r : tensor<10x4xf32>
}

// -----

// CHECK-LABEL: @run_time_indices
// CHECK: stablehlo.gather
// WHY-DAG: gather_to_slices declined stablehlo.gather: its indices into dimension 0 are known only at run time
func.func @run_time_indices(%x: tensor<12x4xf32>, %at: tensor<3xi32>) -> tensor<3x4xf32> {
  %r = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}> : (tensor<12x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  return %r : tensor<3x4xf32>
}
