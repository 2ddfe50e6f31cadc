#include "textflag.h"

// Nothing is widened or masked in the loop. One accumulator adds whole 64-bit lanes and may wrap;
// another adds their upper halves. The lower halves then sum to whole - upper<<32.
#define ADD16(data, whole, upper) \
	VADD  data.D2, whole.D2, whole.D2; \
	VUSRA $32, data.D2, upper.D2

#define ZERO(v) VEOR v.B16, v.B16, v.B16

#define MERGE(a, b, c, into) \
	VADD a.D2, b.D2, b.D2; \
	VADD c.D2, into.D2, into.D2; \
	VADD b.D2, into.D2, into.D2

// func sumVector(b []byte) uint64
TEXT ·sumVector(SB), NOSPLIT, $0-32
	MOVD b_base+0(FP), R0
	MOVD b_len+8(FP), R1
	ZERO(V0)
	ZERO(V1)
	ZERO(V2)
	ZERO(V3)
	ZERO(V4)
	ZERO(V5)
	ZERO(V6)
	ZERO(V7)
	CBZ  R1, reduce

loop:
	VLD1.P 64(R0), [V16.D2, V17.D2, V18.D2, V19.D2]
	ADD16(V16, V0, V4)
	ADD16(V17, V1, V5)
	ADD16(V18, V2, V6)
	ADD16(V19, V3, V7)
	SUBS   $64, R1
	BNE    loop

reduce:
	MERGE(V3, V2, V1, V0)
	MERGE(V7, V6, V5, V4)
	VSHL $32, V4.D2, V5.D2
	VSUB V5.D2, V0.D2, V0.D2
	VADD V4.D2, V0.D2, V0.D2
	VMOV V0.D[0], R2
	VMOV V0.D[1], R3
	ADD  R3, R2
	MOVD R2, ret+24(FP)
	RET
