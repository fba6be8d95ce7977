// RUN: shardwright-opt %s --sw-partition | FileCheck %s

// The interior of a large block is computed flat, so that only its first dimension is padded.
// CHECK-LABEL: @two_rolls
// CHECK: %[[FLAT:.*]] = stablehlo.reshape %arg1 : (tensor<128x128xf32>) -> tensor<16384xf32>
// CHECK-DAG: stablehlo.slice %[[FLAT]] [0:16256]
// CHECK-DAG: stablehlo.slice %[[FLAT]] [127:16383]
// CHECK: stablehlo.add {{.*}} : tensor<16256xf32>
// CHECK: stablehlo.pad {{.*}} low = [1, 0], high = [0, 0]
// CHECK-COUNT-2: stablehlo.dynamic_update_slice
sdy.mesh @mesh = <["x"=2, "y"=4]>
func.func @two_rolls(%x: tensor<256x512xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> tensor<256x512xf32> {
  %a = stablehlo.slice %x [255:256, 0:512] : (tensor<256x512xf32>) -> tensor<1x512xf32>
  %b = stablehlo.slice %x [0:255, 0:512] : (tensor<256x512xf32>) -> tensor<255x512xf32>
  %down = stablehlo.concatenate %a, %b, dim = 0 : (tensor<1x512xf32>, tensor<255x512xf32>) -> tensor<256x512xf32>
  %c = stablehlo.slice %x [0:256, 511:512] : (tensor<256x512xf32>) -> tensor<256x1xf32>
  %d = stablehlo.slice %x [0:256, 0:511] : (tensor<256x512xf32>) -> tensor<256x511xf32>
  %right = stablehlo.concatenate %c, %d, dim = 1 : (tensor<256x1xf32>, tensor<256x511xf32>) -> tensor<256x512xf32>
  %sum = stablehlo.add %down, %right : tensor<256x512xf32>
  return %sum : tensor<256x512xf32>
}
