// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=keep_fields_unmerged | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=keep_fields_unmerged --why-not=keep_fields_unmerged 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @two_steps
// CHECK: sdy.sharding_constraint {{.*}} [{?}, {"d", ?}]
// CHECK: stablehlo.add {{.*}} : tensor<3x64xi32>
sdy.mesh @mesh = <["d"=8]>
func.func @two_steps(%x: tensor<192xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> tensor<192xi32> {
  %fields0 = stablehlo.reshape %x : (tensor<192xi32>) -> tensor<3x64xi32>
  %turned0 = stablehlo.reverse %fields0, dims = [0] : tensor<3x64xi32>
  %flat0 = stablehlo.reshape %turned0 : (tensor<3x64xi32>) -> tensor<192xi32>
  %sum0 = stablehlo.add %flat0, %x : tensor<192xi32>
  %fields1 = stablehlo.reshape %sum0 : (tensor<192xi32>) -> tensor<3x64xi32>
  %turned1 = stablehlo.reverse %fields1, dims = [0] : tensor<3x64xi32>
  %flat1 = stablehlo.reshape %turned1 : (tensor<3x64xi32>) -> tensor<192xi32>
  %sum1 = stablehlo.add %flat1, %x : tensor<192xi32>
  return %sum1 : tensor<192xi32>
}

// -----

// CHECK-LABEL: @one_short_step
// CHECK-NOT: sdy.sharding_constraint
// WHY: converting the vector would move as much
sdy.mesh @mesh = <["d"=8]>
func.func @one_short_step(%x: tensor<192xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> tensor<192xi32> {
  %fields0 = stablehlo.reshape %x : (tensor<192xi32>) -> tensor<3x64xi32>
  %turned0 = stablehlo.reverse %fields0, dims = [0] : tensor<3x64xi32>
  %flat0 = stablehlo.reshape %turned0 : (tensor<3x64xi32>) -> tensor<192xi32>
  %sum0 = stablehlo.add %flat0, %x : tensor<192xi32>
  return %sum0 : tensor<192xi32>
}
