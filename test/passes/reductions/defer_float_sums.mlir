// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns='defer_float_sums' | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns='defer_float_sums' --why-not 2>&1 >/dev/null | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @two_sums
// CHECK: stablehlo.transpose {{.*}}dims = [0, 2, 1]
// CHECK: stablehlo.add {{.*}}tensor<4x3x3xf32>
// CHECK: stablehlo.reduce
// CHECK-NOT: stablehlo.reduce
// TOLERANCE: 1e-6
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @two_sums(%a: tensor<3x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}, %b: tensor<8x3xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>}) -> tensor<3x3xf32> {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x8xf32>, tensor<8x3xf32>) -> tensor<3x3xf32>
  %q = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x8xf32>, tensor<8x3xf32>) -> tensor<3x3xf32>
  %t = stablehlo.transpose %q, dims = [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %s = stablehlo.add %p, %t : tensor<3x3xf32>
  return %s : tensor<3x3xf32>
}

// -----

// CHECK-LABEL: @accumulated
// CHECK: stablehlo.while{{.*}}tensor<4xf32>
// CHECK: stablehlo.reduce(%{{.*}}#1
// TOLERANCE: 1e-6
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @accumulated(%x: tensor<3x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}, %start: tensor<f32>) -> tensor<f32> {
  %nothing = stablehlo.constant dense<0.0> : tensor<f32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<3> : tensor<i32>
  %loop:2 = stablehlo.while(%i = %zero, %sum = %start) : tensor<i32>, tensor<f32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : tensor<i32>
    %row = stablehlo.dynamic_slice %x, %i, %zero, sizes = [1, 8] : (tensor<3x8xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
    %term = stablehlo.reduce(%row init: %nothing) applies stablehlo.add across dimensions = [0, 1] : (tensor<1x8xf32>, tensor<f32>) -> tensor<f32>
    %new = stablehlo.add %sum, %term : tensor<f32>
    stablehlo.return %j, %new : tensor<i32>, tensor<f32>
  }
  return %loop#1 : tensor<f32>
}

// -----

// CHECK-LABEL: @divisor
// CHECK-NOT: sdy.manual_computation
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @divisor(%x: tensor<3x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}, %start: tensor<f32>) -> tensor<f32> {
  %nothing = stablehlo.constant dense<0.0> : tensor<f32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<3> : tensor<i32>
  %loop:2 = stablehlo.while(%i = %zero, %sum = %start) : tensor<i32>, tensor<f32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : tensor<i32>
    %row = stablehlo.dynamic_slice %x, %i, %zero, sizes = [1, 8] : (tensor<3x8xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
    %term = stablehlo.reduce(%row init: %nothing) applies stablehlo.add across dimensions = [0, 1] : (tensor<1x8xf32>, tensor<f32>) -> tensor<f32>
    %new = stablehlo.divide %sum, %term : tensor<f32>
    stablehlo.return %j, %new : tensor<i32>, tensor<f32>
  }
  return %loop#1 : tensor<f32>
}

// -----

// CHECK-LABEL: @also_needed_whole
// CHECK-NOT: sdy.manual_computation
// WHY: defer_float_sums declined stablehlo.dot_general: no linear operation leads to fewer or smaller reductions
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @also_needed_whole(%a: tensor<3x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}, %b: tensor<8x3xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>}) -> (tensor<3x3xf32>, tensor<3x3xf32>) {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x8xf32>, tensor<8x3xf32>) -> tensor<3x3xf32>
  %q = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x8xf32>, tensor<8x3xf32>) -> tensor<3x3xf32>
  %t = stablehlo.transpose %q, dims = [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %s = stablehlo.add %p, %t : tensor<3x3xf32>
  return %s, %q : tensor<3x3xf32>, tensor<3x3xf32>
}

// -----

// CHECK-LABEL: @unreduced
// CHECK-NOT: sdy.manual_computation
// WHY: defer_float_sums declined func.func: it has unreduced shardings
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @unreduced(%a: tensor<3x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}, %b: tensor<8x3xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>}) -> tensor<3x3xf32> {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x8xf32>, tensor<8x3xf32>) -> tensor<3x3xf32>
  %q = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x8xf32>, tensor<8x3xf32>) -> tensor<3x3xf32>
  %t = stablehlo.transpose %q, dims = [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %s = stablehlo.add %p, %t : tensor<3x3xf32>
  %u = sdy.sharding_constraint %s <@mesh, [{}, {}], unreduced={"y"}> : tensor<3x3xf32>
  return %u : tensor<3x3xf32>
}

// -----

// Each sum would be smaller after the other.
// CHECK-LABEL: @sums_in_stages
// CHECK-NOT: sdy.manual_computation
// CHECK: return
// TOLERANCE: 1e-6
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @sums_in_stages(%x: tensor<2x4x8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}, {}, {}]>}) -> (tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {"x"}]>}) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %rows = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x4x8x4xf32>, tensor<f32>) -> tensor<2x8x4xf32>
  %all = stablehlo.reduce(%rows init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2x8x4xf32>, tensor<f32>) -> tensor<8x4xf32>
  return %all : tensor<8x4xf32>
}
