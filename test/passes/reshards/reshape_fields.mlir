// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=reshape_fields | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-apply=patterns=reshape_fields --why-not=reshape_fields 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @cut
// CHECK: sdy.manual_computation
// CHECK-COUNT-3: collective_permute
// CHECK-NOT: collective_permute
// CHECK: sdy.return
sdy.mesh @mesh = <["d"=8]>
func.func @cut(%x: tensor<192xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) -> (tensor<3x64xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"d"}]>}) {
  %0 = stablehlo.reshape %x : (tensor<192xi32>) -> tensor<3x64xi32>
  return %0 : tensor<3x64xi32>
}

// -----

// CHECK-LABEL: @joined
// CHECK: sdy.manual_computation
// CHECK-COUNT-3: collective_permute
// CHECK-NOT: collective_permute
// CHECK: sdy.return
sdy.mesh @mesh = <["d"=8]>
func.func @joined(%x: tensor<3x64xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"d"}]>}) -> (tensor<192xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) {
  %0 = stablehlo.reshape %x : (tensor<3x64xi32>) -> tensor<192xi32>
  return %0 : tensor<192xi32>
}

// -----

// CHECK-LABEL: @eight_fields
// CHECK-NOT: sdy.manual_computation
// WHY: XLA needs only one all-to-all
sdy.mesh @mesh = <["d"=8]>
func.func @eight_fields(%x: tensor<8x64xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"d"}]>}) -> (tensor<512xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"d"}]>}) {
  %0 = stablehlo.reshape %x : (tensor<8x64xi32>) -> tensor<512xi32>
  return %0 : tensor<512xi32>
}
