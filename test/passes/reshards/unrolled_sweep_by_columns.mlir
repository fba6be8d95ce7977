// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=unrolled_sweep_by_columns | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=unrolled_sweep_by_columns --why-not=unrolled_sweep_by_columns 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @three_trips
// CHECK: sdy.sharding_constraint %arg0 <@mesh, [{}, {"x"}]>
sdy.mesh @mesh = <["x"=2]>
func.func @three_trips(%x: tensor<6x8xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %init: tensor<1x8xi32>) -> tensor<1x8xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<3> : tensor<i32>
  %stack = stablehlo.reshape %x : (tensor<6x8xi32>) -> tensor<3x2x8xi32>
  %end:3 = stablehlo.while(%xs = %stack, %i = %zero, %h = %init) : tensor<3x2x8xi32>, tensor<i32>, tensor<1x8xi32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %layer = stablehlo.dynamic_slice %xs, %i, %zero, %zero, sizes = [1, 2, 8] : (tensor<3x2x8xi32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x2x8xi32>
    %rows = stablehlo.reshape %layer : (tensor<1x2x8xi32>) -> tensor<2x8xi32>
    %first = stablehlo.slice %rows [0:1, 0:8] : (tensor<2x8xi32>) -> tensor<1x8xi32>
    %second = stablehlo.slice %rows [1:2, 0:8] : (tensor<2x8xi32>) -> tensor<1x8xi32>
    %half = stablehlo.maximum %h, %first : tensor<1x8xi32>
    %new = stablehlo.subtract %half, %second : tensor<1x8xi32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %xs, %next, %new : tensor<3x2x8xi32>, tensor<i32>, tensor<1x8xi32>
  }
  return %end#2 : tensor<1x8xi32>
}

// -----

// CHECK-LABEL: @four_trips
// CHECK-NOT: sdy.sharding_constraint
// WHY: no rows lose their sharding
sdy.mesh @mesh = <["x"=2]>
func.func @four_trips(%x: tensor<8x8xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %init: tensor<1x8xi32>) -> tensor<1x8xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<4> : tensor<i32>
  %stack = stablehlo.reshape %x : (tensor<8x8xi32>) -> tensor<4x2x8xi32>
  %end:3 = stablehlo.while(%xs = %stack, %i = %zero, %h = %init) : tensor<4x2x8xi32>, tensor<i32>, tensor<1x8xi32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %layer = stablehlo.dynamic_slice %xs, %i, %zero, %zero, sizes = [1, 2, 8] : (tensor<4x2x8xi32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x2x8xi32>
    %rows = stablehlo.reshape %layer : (tensor<1x2x8xi32>) -> tensor<2x8xi32>
    %first = stablehlo.slice %rows [0:1, 0:8] : (tensor<2x8xi32>) -> tensor<1x8xi32>
    %second = stablehlo.slice %rows [1:2, 0:8] : (tensor<2x8xi32>) -> tensor<1x8xi32>
    %half = stablehlo.maximum %h, %first : tensor<1x8xi32>
    %new = stablehlo.subtract %half, %second : tensor<1x8xi32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %xs, %next, %new : tensor<4x2x8xi32>, tensor<i32>, tensor<1x8xi32>
  }
  return %end#2 : tensor<1x8xi32>
}
