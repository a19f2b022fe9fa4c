; The conversions that LLVM calls for Float(16) on an x86 without F16C. Most C libraries lack them.

@llvm.compiler.used = appending global [2 x ptr] [ptr @__extendhfsf2, ptr @__truncsfhf2], section "llvm.metadata"

define float @__extendhfsf2(half %value) nounwind {
  %short = bitcast half %value to i16
  %bits = zext i16 %short to i32
  %size = and i32 %bits, 32767
  %high = xor i32 %bits, %size
  %sign = shl i32 %high, 16
  ; A subnormal is a whole number of 2^-24.
  %count = uitofp i32 %size to float
  %scaled = fmul float %count, 0x3E70000000000000
  %subnormal = bitcast float %scaled to i32
  %is_subnormal = icmp ult i32 %size, 1024
  ; The exponent's bias goes from 15 to 127, and that of infinity and NaN from 31 to 255.
  %is_finite = icmp ult i32 %size, 31744
  %bias = select i1 %is_finite, i32 u0x38000000, i32 u0x70000000
  %shifted = shl i32 %size, 13
  %normal = add i32 %shifted, %bias
  %unsigned = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncsfhf2(float %value) nounwind {
  %bits = bitcast float %value to i32
  %size = and i32 %bits, u0x7FFFFFFF
  %high = xor i32 %bits, %size
  %sign = lshr i32 %high, 16
  ; Below 2^-14, adding a half rounds to a whole number of 2^-24, which is left in the low bits.
  %magnitude = bitcast i32 %size to float
  %aligned = fadd float %magnitude, 0.5
  %aligned_bits = bitcast float %aligned to i32
  %subnormal = sub i32 %aligned_bits, u0x3F000000
  %is_subnormal = icmp ult i32 %size, u0x38800000
  ; Otherwise the low 13 bits go, and a tie rounds to the even neighbour.
  %kept = lshr i32 %size, 13
  %is_odd = and i32 %kept, 1
  %rebiased = sub i32 %size, u0x37FFF001
  %nudged = add i32 %rebiased, %is_odd
  %rounded = lshr i32 %nudged, 13
  %normal = call i32 @llvm.umin.i32(i32 %rounded, i32 31744)
  %number = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %is_nan = icmp ugt i32 %size, u0x7F800000
  %unsigned = select i1 %is_nan, i32 32256, i32 %number
  %signed = or i32 %unsigned, %sign
  %short = trunc i32 %signed to i16
  %result = bitcast i16 %short to half
  ret half %result
}
