// RUN: shardwright-opt %s --sw-apply=patterns=recompute_saved_index --why-not 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t

// The squares follow from the counter. The sums depend on the trips before.
// CHECK-LABEL: @main
// CHECK: %[[LOOP:.*]]:4 = stablehlo.while
// CHECK: stablehlo.return
// CHECK: stablehlo.return
// CHECK: stablehlo.multiply %[[I:[0-9]+]], %[[I]]
// CHECK-NOT: stablehlo.dynamic_slice %[[LOOP]]#2
// CHECK: stablehlo.dynamic_slice %[[LOOP]]#3
// WHY: recompute_saved_index declined stablehlo.dynamic_slice: it follows from more than a counter
func.func @main(%t: tensor<i32>) -> (tensor<1xi32>, tensor<1xi32>) {
  %empty = stablehlo.constant dense<0> : tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<4> : tensor<i32>
  %loop:4 = stablehlo.while(%i = %zero, %sum = %t, %squares = %empty, %sums = %empty) : tensor<i32>, tensor<i32>, tensor<4xi32>, tensor<4xi32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : tensor<i32>
    %square = stablehlo.multiply %i, %i : tensor<i32>
    %next = stablehlo.add %sum, %square : tensor<i32>
    %a = stablehlo.reshape %square : (tensor<i32>) -> tensor<1xi32>
    %b = stablehlo.reshape %next : (tensor<i32>) -> tensor<1xi32>
    %as = stablehlo.dynamic_update_slice %squares, %a, %i : (tensor<4xi32>, tensor<1xi32>, tensor<i32>) -> tensor<4xi32>
    %bs = stablehlo.dynamic_update_slice %sums, %b, %i : (tensor<4xi32>, tensor<1xi32>, tensor<i32>) -> tensor<4xi32>
    stablehlo.return %j, %next, %as, %bs : tensor<i32>, tensor<i32>, tensor<4xi32>, tensor<4xi32>
  }
  %first = stablehlo.dynamic_slice %loop#2, %t, sizes = [1] : (tensor<4xi32>, tensor<i32>) -> tensor<1xi32>
  %second = stablehlo.dynamic_slice %loop#3, %t, sizes = [1] : (tensor<4xi32>, tensor<i32>) -> tensor<1xi32>
  return %first, %second : tensor<1xi32>, tensor<1xi32>
}
