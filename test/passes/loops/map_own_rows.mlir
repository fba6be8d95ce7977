// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns='map_own_rows;sum_own_rows' | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns='map_own_rows;sum_own_rows' --why-not 2>&1 >/dev/null | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @map
// CHECK: sdy.manual_computation
// CHECK: stablehlo.while{{.*}}tensor<4xf32>
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @map(%x: tensor<16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>}) -> tensor<16xf32> {
  %empty = stablehlo.constant dense<0.0> : tensor<16xf32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<16> : tensor<i32>
  %loop:3 = stablehlo.while(%i = %zero, %xs = %x, %ys = %empty) : tensor<i32>, tensor<16xf32>, tensor<16xf32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : tensor<i32>
    %row = stablehlo.dynamic_slice %xs, %i, sizes = [1] : (tensor<16xf32>, tensor<i32>) -> tensor<1xf32>
    %y = stablehlo.negate %row : tensor<1xf32>
    %new = stablehlo.dynamic_update_slice %ys, %y, %i : (tensor<16xf32>, tensor<1xf32>, tensor<i32>) -> tensor<16xf32>
    stablehlo.return %j, %xs, %new : tensor<i32>, tensor<16xf32>, tensor<16xf32>
  }
  return %loop#2 : tensor<16xf32>
}

// -----

// CHECK-LABEL: @total
// CHECK: sdy.manual_computation
// CHECK: stablehlo.reduce{{.*}}tensor<4x1xf32>
// TOLERANCE: 1e-6
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @total(%x: tensor<16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>}, %start: tensor<1xf32>) -> tensor<1xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<16> : tensor<i32>
  %loop:3 = stablehlo.while(%i = %zero, %xs = %x, %sum = %start) : tensor<i32>, tensor<16xf32>, tensor<1xf32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : tensor<i32>
    %row = stablehlo.dynamic_slice %xs, %i, sizes = [1] : (tensor<16xf32>, tensor<i32>) -> tensor<1xf32>
    %new = stablehlo.add %sum, %row : tensor<1xf32>
    stablehlo.return %j, %xs, %new : tensor<i32>, tensor<16xf32>, tensor<1xf32>
  }
  return %loop#2 : tensor<1xf32>
}

// -----

// CHECK-LABEL: @recurrence
// CHECK-NOT: sdy.manual_computation
// WHY-DAG: map_own_rows declined stablehlo.while: each trip of the loop depends on the one before
// WHY-DAG: sum_own_rows declined stablehlo.while: each trip of the loop depends on the one before
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @recurrence(%x: tensor<16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>}, %start: tensor<1xf32>) -> tensor<1xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<16> : tensor<i32>
  %loop:3 = stablehlo.while(%i = %zero, %xs = %x, %last = %start) : tensor<i32>, tensor<16xf32>, tensor<1xf32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : tensor<i32>
    %row = stablehlo.dynamic_slice %xs, %i, sizes = [1] : (tensor<16xf32>, tensor<i32>) -> tensor<1xf32>
    %new = stablehlo.divide %row, %last : tensor<1xf32>
    stablehlo.return %j, %xs, %new : tensor<i32>, tensor<16xf32>, tensor<1xf32>
  }
  return %loop#2 : tensor<1xf32>
}
