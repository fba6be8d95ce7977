// RUN: shardwright-opt %s --split-input-file --sw-gather-arguments="axes=x most-bytes=256" | FileCheck %s

sdy.mesh @mesh = <["x"=4, "y"=2]>

// CHECK-LABEL: @gathered
// CHECK-NEXT: %[[WHOLE:.*]] = sdy.sharding_constraint %arg0 <@mesh, [{}, {"y"}]>
// CHECK-NEXT: stablehlo.add %[[WHOLE]], %arg1
func.func @gathered(%x: tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>},
                    %y: tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>},
                    %unused: tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}) {
  %0 = stablehlo.add %x, %y : tensor<16x8xf32>
  return %0 : tensor<16x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=4, "y"=2]>

// CHECK-LABEL: @too_large
// CHECK-NOT: sdy.sharding_constraint
func.func @too_large(%x: tensor<16x5xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<16x5xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}) {
  %0 = stablehlo.add %x, %x : tensor<16x5xf32>
  return %0 : tensor<16x5xf32>
}

// -----

sdy.mesh @mesh = <["x"=4, "y"=2]>

// CHECK-LABEL: @result_follows_its_argument
// CHECK-NOT: sdy.sharding_constraint
func.func @result_follows_its_argument(
    %x: tensor<16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<16xf32> {
  %0 = stablehlo.add %x, %x : tensor<16xf32>
  return %0 : tensor<16xf32>
}
