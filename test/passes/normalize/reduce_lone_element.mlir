// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=reduce_lone_element | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=reduce_lone_element --why-not 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @lone
// CHECK-NEXT: %[[ROW:.*]] = stablehlo.reshape %arg0 : (tensor<1x4xi32>) -> tensor<4xi32>
// CHECK-NEXT: return %[[ROW]]
func.func @lone(%x: tensor<1x4xi32>) -> tensor<4xi32> {
  %start = stablehlo.constant dense<50> : tensor<i32>
  %r = stablehlo.reduce(%x init: %start) applies stablehlo.maximum across dimensions = [0] : (tensor<1x4xi32>, tensor<i32>) -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// CHECK-LABEL: @others
// CHECK-COUNT-2: stablehlo.reduce
// WHY-DAG: reduce_lone_element declined stablehlo.reduce: it reduces no lone element
// WHY-DAG: reduce_lone_element declined stablehlo.reduce: its initial value is neutral
func.func @others(%x: tensor<1x4xi32>) -> (tensor<1xi32>, tensor<4xi32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %a = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [1] : (tensor<1x4xi32>, tensor<i32>) -> tensor<1xi32>
  %b = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<1x4xi32>, tensor<i32>) -> tensor<4xi32>
  return %a, %b : tensor<1xi32>, tensor<4xi32>
}
