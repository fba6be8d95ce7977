// REQUIRES: jaxlib-0.12.1
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=scan_to_window --why-not 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t

// CHECK-LABEL: @backward
// CHECK-NOT: chlo.scan
// CHECK: stablehlo.reduce_window
// CHECK-SAME{LITERAL}: padding = dense<[[0, 0], [0, 7]]>
func.func @backward(%x: tensor<4x8xi32>) -> tensor<4x8xi32> {
  %zeros = stablehlo.constant dense<0> : tensor<4xi32>
  %sums, %total = chlo.scan(%x) inits (%zeros) dimension=1 attributes {is_associative = true, is_reverse = true} {
  ^bb0(%term: tensor<4xi32>, %carry: tensor<4xi32>):
    %sum = stablehlo.add %term, %carry : tensor<4xi32>
    stablehlo.return %sum, %sum : tensor<4xi32>, tensor<4xi32>
  } : (tensor<4x8xi32>, tensor<4xi32>) -> (tensor<4x8xi32>, tensor<4xi32>)
  return %sums : tensor<4x8xi32>
}

// -----

// CHECK-LABEL: @exclusive
// CHECK: chlo.scan
// WHY: scan_to_window declined chlo.scan: it is no plain sum
func.func @exclusive(%x: tensor<4x8xi32>) -> tensor<4x8xi32> {
  %zeros = stablehlo.constant dense<0> : tensor<4xi32>
  %sums, %total = chlo.scan(%x) inits (%zeros) dimension=1 attributes {is_associative = true, is_reverse = false} {
  ^bb0(%term: tensor<4xi32>, %carry: tensor<4xi32>):
    %sum = stablehlo.add %term, %carry : tensor<4xi32>
    stablehlo.return %carry, %sum : tensor<4xi32>, tensor<4xi32>
  } : (tensor<4x8xi32>, tensor<4xi32>) -> (tensor<4x8xi32>, tensor<4xi32>)
  return %sums : tensor<4x8xi32>
}

// -----

// CHECK-LABEL: @without_a_body
// CHECK: stablehlo.composite "chlo.scan"
// WHY: scan_to_window declined stablehlo.composite: it is no scan
func.func @without_a_body(%x: tensor<4x8xi32>, %start: tensor<4xi32>) -> tensor<4x8xi32> {
  %sums, %total = stablehlo.composite "chlo.scan" %x, %start {decomposition = @spelled} : (tensor<4x8xi32>, tensor<4xi32>) -> (tensor<4x8xi32>, tensor<4xi32>)
  return %sums : tensor<4x8xi32>
}
func.func private @spelled(%x: tensor<4x8xi32>, %start: tensor<4xi32>) -> (tensor<4x8xi32>, tensor<4xi32>) {
  return %x, %start : tensor<4x8xi32>, tensor<4xi32>
}
