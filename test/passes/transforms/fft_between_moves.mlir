// RUN: shardwright-opt %s --split-input-file --sw-spectra | FileCheck %s
// RUN: shardwright-opt %s --split-input-file --sw-spectra --why-not=fft_between_moves 2>&1 | FileCheck %s --check-prefix=WHY

// CHECK-LABEL: @padded
// CHECK: type = RFFT, length = [32] : (tensor<16x32xf32>)
// CHECK: stablehlo.concatenate {{.*}} -> tensor<32x17xcomplex<f32>>
// CHECK: type = FFT, length = [32]
// TOLERANCE: 1e-5
sdy.mesh @mesh = <["x"=4]>
func.func @padded(%x: tensor<16x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<32x17xcomplex<f32>> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %p = stablehlo.pad %x, %zero, low = [0, 0], high = [16, 16], interior = [0, 0] : (tensor<16x16xf32>, tensor<f32>) -> tensor<32x32xf32>
  %f = stablehlo.fft %p, type = RFFT, length = [32, 32] : (tensor<32x32xf32>) -> tensor<32x17xcomplex<f32>>
  return %f : tensor<32x17xcomplex<f32>>
}

// -----

// CHECK-LABEL: @padded_with_ones
// CHECK: type = RFFT, length = [32, 32]
// WHY: nothing around it is shifted, padded or cropped
sdy.mesh @mesh = <["x"=4]>
func.func @padded_with_ones(%x: tensor<16x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<32x17xcomplex<f32>> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %p = stablehlo.pad %x, %one, low = [0, 0], high = [16, 16], interior = [0, 0] : (tensor<16x16xf32>, tensor<f32>) -> tensor<32x32xf32>
  %f = stablehlo.fft %p, type = RFFT, length = [32, 32] : (tensor<32x32xf32>) -> tensor<32x17xcomplex<f32>>
  return %f : tensor<32x17xcomplex<f32>>
}
