// RUN: shardwright-opt %s --split-input-file --sw-reshards | FileCheck %s

// CHECK-LABEL: @both_axes
// CHECK: stablehlo.all_to_all{{.*}}split_count = 8
// CHECK-NOT: stablehlo.all_
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @both_axes(%x: tensor<8x8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}, {"x"}]>})
    -> (tensor<8x8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x", "y"}, {}]>}) {
  return %x : tensor<8x8x8xf32>
}

// -----

// CHECK-LABEL: @swapped
// CHECK-COUNT-2: stablehlo.collective_permute{{.*}}tensor<2x2xf32>
// CHECK-NOT: stablehlo.{{collective_permute|dynamic_update_slice}}
// CHECK: stablehlo.concatenate{{.*}}tensor<2x4xf32>
// CHECK-NOT: stablehlo.collective_permute
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @swapped(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>})
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {"x"}]>}) {
  return %x : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @one_all_to_all
// CHECK-NEXT: return %arg0
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @one_all_to_all(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>})
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}) {
  return %x : tensor<8x8xf32>
}
