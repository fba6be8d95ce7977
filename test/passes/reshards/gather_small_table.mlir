// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=gather_small_table | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=gather_small_table --why-not 2>&1 >/dev/null | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @many
// CHECK: %[[WHOLE:.*]] = sdy.manual_computation(%arg0)
// CHECK-NEXT: stablehlo.all_gather
// CHECK: "stablehlo.gather"(%[[WHOLE]], %arg1)
sdy.mesh @mesh = <["d"=8]>
func.func @many(%x: tensor<16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>},
    %i: tensor<128xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}) -> tensor<128xf32> {
  %0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1>, dimension_numbers =
      #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
      : (tensor<16xf32>, tensor<128xi32>) -> tensor<128xf32>
  return %0 : tensor<128xf32>
}

// -----

// CHECK-LABEL: @few
// CHECK-NEXT: stablehlo.gather
// WHY: its result is not much larger than the table
sdy.mesh @mesh = <["d"=8]>
func.func @few(%x: tensor<16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>},
    %i: tensor<120xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}) -> tensor<120xf32> {
  %0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1>, dimension_numbers =
      #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
      : (tensor<16xf32>, tensor<120xi32>) -> tensor<120xf32>
  return %0 : tensor<120xf32>
}

// -----

// CHECK-LABEL: @own_indices
// CHECK-NEXT: stablehlo.gather
// WHY: devices read different entries
sdy.mesh @mesh = <["d"=8]>
func.func @own_indices(%x: tensor<16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>},
    %i: tensor<512xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> tensor<512xf32> {
  %0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1>, dimension_numbers =
      #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
      : (tensor<16xf32>, tensor<512xi32>) -> tensor<512xf32>
  return %0 : tensor<512xf32>
}
