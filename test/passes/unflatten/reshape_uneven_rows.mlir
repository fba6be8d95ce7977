// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=reshape_uneven_rows | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=reshape_uneven_rows --why-not=reshape_uneven_rows 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @days
// CHECK: stablehlo.pad {{.*}} -> tensor<8832xi32>
// CHECK: (tensor<8832xi32>) -> tensor<368x24xi32>
// CHECK: stablehlo.slice {{.*}} -> tensor<365x24xi32>
// CHECK: sdy.sharding_constraint {{.*}} [{"d", ?}, {?}]
sdy.mesh @mesh = <["d"=8]>
func.func @days(%x: tensor<8760xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> tensor<365xi32> {
  %0 = stablehlo.reshape %x : (tensor<8760xi32>) -> tensor<365x24xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<365x24xi32>, tensor<i32>) -> tensor<365xi32>
  return %1 : tensor<365xi32>
}

// -----

// CHECK-LABEL: @grid
// CHECK: (tensor<304x304xi32>) -> tensor<76x4x76x4xi32>
// CHECK: stablehlo.slice {{.*}} -> tensor<75x4x75x4xi32>
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @grid(%x: tensor<300x300xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> tensor<75x75xi32> {
  %0 = stablehlo.reshape %x : (tensor<300x300xi32>) -> tensor<75x4x75x4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1, 3] : (tensor<75x4x75x4xi32>, tensor<i32>) -> tensor<75x75xi32>
  return %1 : tensor<75x75xi32>
}

// -----

// CHECK-LABEL: @returned
// CHECK-NOT: stablehlo.pad
// WHY: what follows would gather them
sdy.mesh @mesh = <["d"=8]>
func.func @returned(%x: tensor<8760xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> tensor<365x24xi32> {
  %0 = stablehlo.reshape %x : (tensor<8760xi32>) -> tensor<365x24xi32>
  return %0 : tensor<365x24xi32>
}

// -----

// CHECK-LABEL: @three_rows
// CHECK-NOT: stablehlo.pad
// WHY: it has too few rows for the devices
sdy.mesh @mesh = <["d"=8]>
func.func @three_rows(%x: tensor<8760xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> tensor<3xi32> {
  %0 = stablehlo.reshape %x : (tensor<8760xi32>) -> tensor<3x2920xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x2920xi32>, tensor<i32>) -> tensor<3xi32>
  return %1 : tensor<3xi32>
}

// -----

// CHECK-LABEL: @even
// CHECK-NOT: stablehlo.pad
// WHY: it cuts no rows that the axes do not divide
sdy.mesh @mesh = <["d"=8]>
func.func @even(%x: tensor<8760xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> tensor<24xi32> {
  %0 = stablehlo.reshape %x : (tensor<8760xi32>) -> tensor<24x365xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<24x365xi32>, tensor<i32>) -> tensor<24xi32>
  return %1 : tensor<24xi32>
}
