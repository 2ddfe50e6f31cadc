#include "textflag.h"

// Nothing is widened or masked in the loop. One accumulator adds whole 64-bit lanes and may wrap;
// another adds their upper halves. The lower halves then sum to whole - upper<<32.
#define ADD32(offset, whole, upper) \
	VMOVDQU offset(SI), Y4; \
	VPADDQ  Y4, whole, whole; \
	VPSRLQ  $32, Y4, Y4; \
	VPADDQ  Y4, upper, upper

// func sumVector(b []byte) uint64
TEXT ·sumVector(SB), NOSPLIT, $0-32
	MOVQ  b_base+0(FP), SI
	MOVQ  b_len+8(FP), CX
	ADDQ  SI, CX
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1
	VPXOR Y2, Y2, Y2
	VPXOR Y3, Y3, Y3

	// An odd block goes first, so that the loop can take two at a time.
	TESTQ $64, b_len+8(FP)
	JZ    check
	ADD32(0, Y0, Y1)
	ADD32(32, Y2, Y3)
	ADDQ  $64, SI
	JMP   check

	PCALIGN $32

loop:
	ADD32(0, Y0, Y1)
	ADD32(32, Y2, Y3)
	ADD32(64, Y0, Y1)
	ADD32(96, Y2, Y3)
	ADDQ $128, SI

check:
	CMPQ SI, CX
	JB   loop

	VPADDQ       Y2, Y0, Y0
	VPADDQ       Y3, Y1, Y1
	VPSLLQ       $32, Y1, Y2
	VPSUBQ       Y2, Y0, Y0
	VPADDQ       Y1, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPADDQ       X1, X0, X0
	VPSRLDQ      $8, X0, X1
	VPADDQ       X1, X0, X0
	VMOVQ        X0, ret+24(FP)
	VZEROUPPER
	RET
