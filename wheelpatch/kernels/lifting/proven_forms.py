"""The forms that round trips have proven, in the notation of `proven.py`.

`python -m tools.lifting_check prove` writes this file.
"""

# ruff: noqa: E501

TABLE = """
ATOMS CAST [SPIN] [type=64]
  .CAST CAST
  .SPIN SPIN
  .op ATOMS
  .type 64 none
  a +n .X16 .X4 .X8 [RZ] [R] []
  b R UR
  c R RZ UR
  d R UR

ATOMS POPC INC 32
  .32 32
  .INC INC
  .POPC POPC
  .op ATOMS
  a +n .X16 .X4 .X8 [R+RZ] [R+UR] [RZ] [UR]
  d RZ

ATOMS do=ADD|MIN|MAX|INC|DEC|AND|OR|XOR|EXCH [type=S32|64]
  .do ADD AND DEC EXCH INC MAX MIN OR XOR
  .op ATOMS
  .type 64 S32 none
  a +n .X16 .X4 .X8 [R+UR] [RZ] [R] [UR] []
  b R RZ UR
  d R RZ UR

ATOMS do=CAS [type=64]
  .do CAS
  .op ATOMS
  .type 64 none
  a +n .X16 .X4 .X8 [RZ] [R] []
  b R RZ UR
  c R RZ UR
  d R RZ UR

ATOM|ATOMG E do=ADD|MIN|MAX|INC|DEC|AND|OR|XOR|EXCH [type=S32|64|S64|F16x2|F32|F64] [FTZ] [RN] STRONG scope=CTA|SM|GPU|SYS
  .E E
  .FTZ FTZ none
  .RN RN none
  .STRONG STRONG
  .do ADD AND DEC EXCH INC MAX MIN OR XOR
  .op ATOM ATOMG
  .scope CTA GPU SM SYS
  .type 64 F16x2 F32 F64 S32 S64 none
  a +n [R.64] [R] [UR]
  b R RZ UR
  d R RZ UR
  p P PT UP

ATOM|ATOMG E do=CAS [type=64] STRONG scope=CTA|SM|GPU|SYS
  .E E
  .STRONG STRONG
  .do CAS
  .op ATOM ATOMG
  .scope CTA GPU SM SYS
  .type 64 none
  a +n [R] [UR]
  b R RZ UR
  c R RZ UR
  d R RZ UR
  p P PT UP

BMMA 168128 do=XOR|AND POPC
  .168128 168128
  .POPC POPC
  .do AND XOR
  .op BMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

BMMA 168256 do=XOR|AND POPC
  .168256 168256
  .POPC POPC
  .do AND XOR
  .op BMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

BMMA 88128 do=XOR|AND POPC
  .88128 88128
  .POPC POPC
  .do AND XOR
  .op BMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

BMSK|UBMSK [W]
  .W W none
  .op BMSK UBMSK
  a R RZ UR
  d R RZ UR
  n R RZ UR c n

BPT TRAP
  .TRAP TRAP
  .op BPT
  BPT:1/1 n

BRA CONV
  .CONV CONV
  .op BRA
  BRA:1/1 n
  BRA:1/2 RZ UR ~
  BRA:2/2 n

BRA DIV
  .DIV DIV
  .op BRA
  BRA:1/1 n
  BRA:1/2 RZ UR ~
  BRA:2/2 n

BRA [U]
  .U U none
  .op BRA
  p ! P
  t n

BREV|UBREV
  .op BREV UBREV
  a R RZ UR
  d R RZ UR

BRX|BRXU
  .op BRX BRXU
  a R UR
  n n

BSSY|BSYNC|BREAK|BMOV *
  .BMOV* 32 CLEAR
  .BREAK* none
  .BSSY* none
  .BSYNC* none
  .op BMOV BREAK BSSY BSYNC
  BMOV:1/2 B R RZ UR
  BMOV:2/2 B R RZ UR
  BREAK:1/1 B
  BREAK:1/2 ! !PT P PT UP
  BREAK:2/2 B
  BSSY:1/2 B
  BSSY:2/2 n
  BSYNC:1/1 B

CALL ABS NOINC
  .ABS ABS
  .NOINC NOINC
  .op CALL
  CALL:1/1 R n

CALL REL NOINC
  .NOINC NOINC
  .REL REL
  .op CALL
  t n

CCTL E PF1|PF2
  .E E
  .PF1 PF1 PF2
  .op CCTL
  CCTL:1/1 +n [R] [UR]

CCTL IVALL
  .IVALL IVALL
  .op CCTL

CS2R
  .op CS2R
  d R RZ UR
  s SRZ SR_CLOCKLO SR_GLOBALTIMERLO

CS2R 32
  .32 32
  .op CS2R
  d R RZ UR
  s SR_CLOCKLO

DADD [round=RM|RP|RZ]
  .op DADD
  .round RM RP RZ none
  a - R RZ UR |
  b - R RZ UR c n |
  d R RZ UR

DFMA [round=RM|RP|RZ]
  .op DFMA
  .round RM RP RZ none
  a - R RZ UR |
  b - R RZ UR c n |
  c - R RZ UR c n |
  d R RZ UR

DMMA 884
  .884 884
  .op DMMA
  a - R RZ UR
  b - R RZ UR
  c R RZ UR
  d R RZ UR

DMUL [round=RM|RP|RZ]
  .op DMUL
  .round RM RP RZ none
  a R RZ UR |
  b - R RZ UR c n |
  d R RZ UR

DSETP test=LT|EQ|LE|GT|NE|GE|NUM|NAN|LTU|EQU|LEU|GTU|NEU|GEU  with=AND|OR|XOR
  .op DSETP
  .test EQ EQU GE GEU GT GTU LE LEU LT LTU NAN NE NEU NUM
  .with AND OR XOR
  a - R RZ UR |
  b - R RZ UR c n |
  c ! !PT P PT UP
  p P PT UP
  q PT

DSETP which=MIN|MAX AND
  .AND AND
  .op DSETP
  .which MAX MIN
  a - R RZ UR |
  b - R RZ UR c n |
  c PT
  p P PT UP
  q P PT UP

EXIT
  .op EXIT
  p !PT P PT UP

F2F [FTZ] to=F16|F32|F64 from=F16|F32|F64 [round=RM|RP|RZ]
  .FTZ none
  .from F16 F32 F64
  .op F2F
  .round RM RP RZ none
  .to F16 F32 F64
  a - .H1 R RZ UR c n |
  d R RZ UR

F2F to=BF16 F32 [round=RZ]
  .F32 F32
  .op F2F
  .round RZ none
  .to BF16
  a - R RZ UR c |
  d R RZ UR

F2FP SATFINITE [RELU] to=E4M3|E5M2 F16 UNPACK_B_MERGE_C
  .F16 F16
  .RELU RELU none
  .SATFINITE SATFINITE
  .UNPACK_B_MERGE_C UNPACK_B_MERGE_C
  .op F2FP
  .to E4M3 E5M2
  a R RZ UR c n
  c R RZ UR
  d R RZ UR

F2FP SATFINITE [RELU] to=E4M3|E5M2 F32 PACK_AB_MERGE_C
  .F32 F32
  .PACK_AB_MERGE_C PACK_AB_MERGE_C
  .RELU RELU none
  .SATFINITE SATFINITE
  .op F2FP
  .to E4M3 E5M2
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

F2FP [RELU] F16 from=E4M3|E5M2 UNPACK_B
  .F16 F16
  .RELU RELU none
  .UNPACK_B UNPACK_B
  .from E4M3 E5M2
  .op F2FP
  a .H1 R RZ UR n
  d R RZ UR

F2FP [SATFINITE] [RELU] [to=F16|BF16] [F32] MERGE_C [round=RZ]
  .F32 F32 none
  .MERGE_C MERGE_C
  .RELU RELU none
  .SATFINITE SATFINITE none
  .op F2FP
  .round RZ none
  .to BF16 F16 none
  a R RZ UR c n
  c RZ
  d R RZ UR

F2FP [SATFINITE] [RELU] [to=F16|BF16] [F32] PACK_AB [round=RZ]
  .F32 F32 none
  .PACK_AB PACK_AB
  .RELU RELU none
  .SATFINITE SATFINITE none
  .op F2FP
  .round RZ none
  .to BF16 F16 none
  a R RZ UR
  b R RZ UR c n
  d R RZ UR

F2I [FTZ] [to=S8|U8|S16|U16|U32|S64|U64] [from=F16|F64] [round=FLOOR|CEIL|TRUNC] [NTZ]
  .FTZ FTZ none
  .NTZ NTZ none
  .from F16 F64 none
  .op F2I
  .round CEIL FLOOR TRUNC none
  .to S16 S64 S8 U16 U32 U64 U8 none
  a - .H1 R RZ UR c n |
  d R RZ UR

F2IP to=S8|U8 F32 [round=TRUNC] NTZ
  .F32 F32
  .NTZ NTZ
  .op F2IP
  .round TRUNC none
  .to S8 U8
  a R RZ UR
  b R RZ UR c n
  c R RZ UR c n
  d R RZ UR

FADD [FTZ] [round=RM|RP|RZ] [SAT]
  .FTZ FTZ none
  .SAT SAT none
  .op FADD
  .round RM RP RZ none
  a - R RZ UR |
  b - R RZ UR c n |
  d R RZ UR

FCHK
  .op FCHK
  a - R RZ UR |
  b - R RZ UR c n |
  p P PT UP

FFMA [FTZ] [round=RM|RP|RZ] [SAT]
  .FTZ FTZ none
  .SAT SAT none
  .op FFMA
  .round RM RP RZ none
  a - R RZ UR |
  b - R RZ UR c n |
  c - R RZ UR c n |
  d R RZ UR

FLO|UFLO [U32] [SH]
  .SH SH none
  .U32 U32 none
  .op FLO UFLO
  a R RZ UR c ~
  d R RZ UR

FMNMX [FTZ] [NAN]
  .FTZ FTZ none
  .NAN NAN none
  .op FMNMX
  a - R RZ UR |
  b - R RZ UR c n |
  d R RZ UR
  p !PT PT

FMNMX [FTZ] [NAN] XORSIGN
  .FTZ FTZ none
  .NAN NAN none
  .XORSIGN XORSIGN
  .op FMNMX
  a R RZ UR |
  b R RZ UR c n |
  d R RZ UR
  p !PT PT

FMUL [FTZ] [round=RM|RP|RZ] [SAT]
  .FTZ FTZ none
  .SAT SAT none
  .op FMUL
  .round RM RP RZ none
  a R RZ UR |
  b - R RZ UR c n |
  d R RZ UR

FMUL [FTZ] scale=D2|D4|D8|M2|M4|M8 [round=RM|RP|RZ]
  .FTZ FTZ none
  .op FMUL
  .round none
  .scale D2 D4 D8 M2 M4 M8
  a R RZ UR |
  b - R RZ UR c n |
  d R RZ UR

FRND [type=F16|F64] [FTZ] [round=FLOOR|CEIL|TRUNC]
  .FTZ FTZ none
  .op FRND
  .round CEIL FLOOR TRUNC none
  .type F16 F64 none
  a - .H1 R RZ UR c n |
  d R RZ UR

FSEL
  .op FSEL
  a - R RZ UR |
  b - R RZ UR c n |
  d R RZ UR
  p ! !PT P PT UP

FSET [BF] test=LT|EQ|LE|GT|NE|GE|NUM|NAN|LTU|EQU|LEU|GTU|NEU|GEU [FTZ] with=AND|OR|XOR
  .BF BF
  .FTZ FTZ none
  .op FSET
  .test EQ EQU GE GEU GT GTU LE LEU LT LTU NAN NE NEU NUM
  .with AND OR XOR
  a - R RZ UR |
  b - R RZ UR c n |
  c ! !PT P PT UP
  d R RZ UR

FSETP test=LT|EQ|LE|GT|NE|GE|NUM|NAN|LTU|EQU|LEU|GTU|NEU|GEU [FTZ] with=AND|OR|XOR
  .FTZ FTZ none
  .op FSETP
  .test EQ EQU GE GEU GT GTU LE LEU LT LTU NAN NE NEU NUM
  .with AND OR XOR
  a - R RZ UR |
  b - R RZ UR c n |
  c ! !PT P PT UP
  p P PT UP
  q PT

HADD2 [FTZ] [SAT]
  .FTZ FTZ none
  .SAT SAT none
  .op HADD2
  a - .F32 .H0_H0 .H1_H1 R RZ UR |
  b - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  d R RZ UR

HADD2|HMUL2 F32 [FTZ] [SAT]
  .F32 F32
  .FTZ FTZ none
  .SAT SAT none
  .op HADD2 HMUL2
  a - .F32 .H0_H0 .H1_H1 R RZ UR |
  b - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  d R RZ UR

HFMA2 BF16_V2 [RELU]
  .BF16_V2 BF16_V2
  .RELU RELU none
  .op HFMA2
  a - .H0_H0 .H1_H1 R RZ UR
  b - .H0_H0 .H1_H1 R RZ UR c n
  c - .H0_H0 .H1_H1 R RZ UR c n |
  d R RZ UR

HFMA2 F32 [FTZ] [SAT]
  .F32 F32
  .FTZ FTZ none
  .SAT SAT none
  .op HFMA2
  a - .F32 .H0_H0 .H1_H1 R RZ UR |
  b - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  c - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  d R RZ UR

HFMA2 MMA
  .MMA MMA
  .op HFMA2
  a - RZ
  b RZ
  d R RZ UR
  n n

HFMA2 [MMA] [FTZ] [SAT] [RELU]
  .FTZ FTZ none
  .MMA MMA none
  .RELU RELU none
  .SAT SAT none
  .op HFMA2
  a - .F32 .H0_H0 .H1_H1 R RZ UR |
  b - .F32 .H0_H0 .H0_NH1 .H1_H1 R RZ UR c n |
  c - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  d R RZ UR

HMMA 16816 F16
  .16816 16816
  .F16 F16
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA 16816 F32
  .16816 16816
  .F32 F32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA 16816 F32 BF16
  .16816 16816
  .BF16 BF16
  .F32 F32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA 1684 F32 TF32
  .1684 1684
  .F32 F32
  .TF32 TF32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA 1688 F16
  .1688 1688
  .F16 F16
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA 1688 F32
  .1688 1688
  .F32 F32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA 1688 F32 BF16
  .1688 1688
  .BF16 BF16
  .F32 F32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA 1688 F32 TF32
  .1688 1688
  .F32 F32
  .TF32 TF32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR

HMMA SP 16816 F16
  .16816 16816
  .F16 F16
  .SP SP
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMMA SP 16816 F32
  .16816 16816
  .F32 F32
  .SP SP
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMMA SP 16816 F32 BF16
  .16816 16816
  .BF16 BF16
  .F32 F32
  .SP SP
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMMA SP 16816 F32 TF32
  .16816 16816
  .F32 F32
  .SP SP
  .TF32 TF32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMMA SP 16832 F16
  .16832 16832
  .F16 F16
  .SP SP
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMMA SP 16832 F32
  .16832 16832
  .F32 F32
  .SP SP
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMMA SP 16832 F32 BF16
  .16832 16832
  .BF16 BF16
  .F32 F32
  .SP SP
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMMA SP 1688 F32 TF32
  .1688 1688
  .F32 F32
  .SP SP
  .TF32 TF32
  .op HMMA
  a R RZ UR
  b R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

HMNMX2 [BF16_V2] [FTZ] [NAN]
  .BF16_V2 BF16_V2 none
  .FTZ FTZ none
  .NAN NAN none
  .op HMNMX2
  a - .H0_H0 .H1_H1 R RZ UR |
  b - .H0_H0 .H1_H1 R RZ UR c n |
  d R RZ UR
  p !PT PT

HMNMX2 [BF16_V2] [FTZ] [NAN] XORSIGN
  .BF16_V2 BF16_V2 none
  .FTZ FTZ none
  .NAN NAN none
  .XORSIGN XORSIGN
  .op HMNMX2
  a .H0_H0 .H1_H1 R RZ UR |
  b .H0_H0 .H1_H1 R RZ UR c |
  d R RZ UR
  p !PT PT

HMUL2 [FTZ] [SAT]
  .FTZ FTZ none
  .SAT SAT none
  .op HMUL2
  a - .F32 .H0_H0 .H1_H1 R RZ UR |
  b - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  d R RZ UR

HSET2 [BF] test=LT|EQ|LE|GT|NE|GE|NUM|NAN|LTU|EQU|LEU|GTU|NEU|GEU [FTZ] with=AND|OR|XOR
  .BF BF none
  .FTZ FTZ none
  .op HSET2
  .test EQ EQU GE GEU GT GTU LE LEU LT LTU NAN NE NEU NUM
  .with AND OR XOR
  a - .F32 .H0_H0 .H1_H1 R RZ UR |
  b - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  c ! !PT P PT UP
  d R RZ UR

HSETP2 test=LT|EQ|LE|GT|NE|GE|NUM|NAN|LTU|EQU|LEU|GTU|NEU|GEU [FTZ] with=AND|OR|XOR
  .FTZ FTZ none
  .op HSETP2
  .test EQ EQU GE GEU GT GTU LE LEU LT LTU NAN NE NEU NUM
  .with AND OR XOR
  a - .F32 .H0_H0 .H1_H1 R RZ UR |
  b - .F32 .H0_H0 .H1_H1 R RZ UR c n |
  c ! !PT P PT UP
  p P PT UP
  q P PT UP

I2F [to=F16|F64] [from=S8|U8|S16|U16|U32|S64|U64] [round=RM|RP|RZ]
  .from S16 S64 S8 U16 U32 U64 U8 none
  .op I2F
  .round RM RP RZ none
  .to F16 F64 none
  a .B1 .B2 .B3 .H1 R RZ UR c n
  d R RZ UR

I2FP F32 from=S32|U32 [round=RZ]
  .F32 F32
  .from S32 U32
  .op I2FP
  .round RZ none
  a R RZ UR c n
  d R RZ UR

I2I to=S8|U8|S16|U16 S32 SAT
  .S32 S32
  .SAT SAT
  .op I2I
  .to S16 S8 U16 U8
  a R RZ UR
  d R RZ UR

I2IP to=S8|U8 S32 SAT
  .S32 S32
  .SAT SAT
  .op I2IP
  .to S8 U8
  a R RZ UR
  b R RZ UR c n
  c .H1 R RZ UR
  d R RZ UR

IABS
  .op IABS
  a R RZ UR c
  d R RZ UR

IADD3|UIADD3
  .op IADD3 UIADD3
  a - R RZ UR
  b - R RZ UR c n
  c - R RZ UR
  d R RZ UR
  p P PT UP
  q P UP

IADD3|UIADD3 X
  .X X
  .op IADD3 UIADD3
  a R RZ UR ~
  b R RZ UR c n ~
  c R RZ UR ~
  d R RZ UR
  p P PT UP
  q P UP
  x !PT P PT UP
  y !PT P PT UP

IDP ways=4A|2A [half=LO|HI] a=S8|U8|S16|U16 b=S8|U8
  .a S16 S8 U16 U8
  .b S8 U8
  .half HI LO none
  .op IDP
  .ways 2A 4A
  a R RZ UR
  b R RZ UR c
  c R RZ UR
  d R RZ UR

IMAD|UIMAD [MOV|IADD|SHL] [U32]
  .MOV IADD MOV SHL none
  .U32 U32 none
  .op IMAD UIMAD
  a R RZ UR
  b R RZ UR c n
  c - R RZ UR c n
  d R RZ UR

IMAD|UIMAD [U32] X
  .U32 U32 none
  .X X
  .op IMAD UIMAD
  a R RZ UR
  b R RZ UR c n
  c R RZ UR c n ~
  d R RZ UR
  x !PT P PT UP

IMAD|UIMAD part=HI [U32] [X]
  .U32 U32 none
  .X X none
  .op IMAD
  .part HI
  a R RZ UR
  b R RZ UR c n
  c R RZ UR c
  d R RZ UR
  p P PT UP
  x !PT P PT UP

IMAD|UIMAD part=WIDE [U32] [X]
  .U32 U32 none
  .X X none
  .op IMAD UIMAD
  .part WIDE
  a R RZ UR
  b R RZ UR c n
  c - R RZ UR c
  d R UR
  p P PT UP
  x !PT P PT UP

IMMA 16816 a=S8|U8 b=S8|U8 [SAT]
  .16816 16816
  .SAT SAT none
  .a S8 U8
  .b S8 U8
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

IMMA 16832 a=S4|U4 b=S4|U4 [SAT]
  .16832 16832
  .SAT SAT none
  .a S4 U4
  .b S4 U4
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

IMMA 16832 a=S8|U8 b=S8|U8 [SAT]
  .16832 16832
  .SAT SAT none
  .a S8 U8
  .b S8 U8
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

IMMA 16864 a=S4|U4 b=S4|U4 [SAT]
  .16864 16864
  .SAT SAT none
  .a S4 U4
  .b S4 U4
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

IMMA 8816 a=S8|U8 b=S8|U8 [SAT]
  .8816 8816
  .SAT SAT none
  .a S8 U8
  .b S8 U8
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

IMMA 8832 a=S4|U4 b=S4|U4 [SAT]
  .8832 8832
  .SAT SAT none
  .a S4 U4
  .b S4 U4
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

IMMA SP 168128 a=S4|U4 b=S4|U4 [SAT]
  .168128 168128
  .SAT SAT none
  .SP SP
  .a S4 U4
  .b S4 U4
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

IMMA SP 16832 a=S8|U8 b=S8|U8 [SAT]
  .16832 16832
  .SAT SAT none
  .SP SP
  .a S8 U8
  .b S8 U8
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

IMMA SP 16864 a=S4|U4 b=S4|U4 [SAT]
  .16864 16864
  .SAT SAT none
  .SP SP
  .a S4 U4
  .b S4 U4
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

IMMA SP 16864 a=S8|U8 b=S8|U8 [SAT]
  .16864 16864
  .SAT SAT none
  .SP SP
  .a S8 U8
  .b S8 U8
  .op IMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR
  e R RZ UR
  n n

IMNMX [U32]
  .U32 U32 none
  .op IMNMX
  a R RZ UR
  b R RZ UR c n
  d R RZ UR
  p !PT PT

ISETP|UISETP test=LT|EQ|LE|GT|NE|GE [U32] with=AND|OR|XOR
  .U32 U32 none
  .op ISETP UISETP
  .test EQ GE GT LE LT NE
  .with AND OR XOR
  a R RZ UR
  b R RZ UR c n
  c ! !PT P PT UP
  p P PT UP
  q PT

ISETP|UISETP test=LT|EQ|LE|GT|NE|GE [U32] with=AND|OR|XOR EX
  .EX EX
  .U32 U32 none
  .op ISETP UISETP
  .test EQ GE GT LE LT NE
  .with AND OR XOR
  a R RZ UR
  b R RZ UR c n
  c ! !PT P PT UP
  p P PT UP
  q PT
  x !PT P PT UP

LDC 64
  .64 64
  .op LDC
  a c[R]
  d R

LDC|ULDC
  .op ULDC
  a c
  d UR

LDC|ULDC 64
  .64 64
  .op ULDC
  a c
  d UR

LDC|ULDC [size=U8|S8|U16|S16|64|128]
  .op LDC ULDC
  .size 64 S16 S8 U16 U8 none
  a c[R] c[UR]
  d R RZ UR

LDC|ULDC size=U8|S8|U16|S16
  .op LDC ULDC
  .size S8 U16 U8
  a c
  d R RZ UR

LDGDEPBAR
  .op LDGDEPBAR

LDGSTS E [BYPASS] [fetch=LTC64B|LTC128B|LTC256B] [size=64|128] [ZFILL]
  .BYPASS BYPASS none
  .E E
  .ZFILL ZFILL none
  .fetch LTC128B LTC256B LTC64B none
  .op LDGSTS
  .size 128 64 none
  a +n [RZ] [R] [UR] []
  b +n [R.64]
  p ! !PT P PT UP

LDG|LD E [U] [EF|EL|EU|LU|NA] [fetch=LTC64B|LTC128B|LTC256B] [size=U8|S8|U16|S16|64|128] [order=CONSTANT|STRONG|MMIO] [PRIVATE] [CTA|SM|GPU|SYS]
  .CTA CTA GPU SM SYS none
  .E E
  .EF EF EL EU LU NA none
  .PRIVATE none
  .U U none
  .fetch LTC128B LTC256B LTC64B none
  .op LD LDG
  .order CONSTANT STRONG none
  .size 128 64 S16 S8 U16 U8 none
  a +n [R.64+UR] [R.64] [R.U32+UR] [R] [UR]
  d R RZ UR

LDL [EF|EL|EU|LU|NA] [size=U8|S8|U16|S16|64|128]
  .EF LU none
  .op LDL
  .size 128 64 S16 S8 U16 U8 none
  a +n [R+UR] [R] [UR]
  d R RZ UR

LDS [U] [size=U8|S8|U16|S16|64|128]
  .U U none
  .op LDS
  .size 128 64 S16 S8 U16 U8 none
  a +n .X16 .X4 .X8 [R+UR] [RZ] [R] [UR] []
  d R RZ UR

LDSM 16 way=M88|MT88
  .16 16
  .op LDSM
  .way M88 MT88
  a +n [R+UR] [R] [UR]
  d R RZ UR

LDSM 16 way=M88|MT88 2
  .16 16
  .2 2
  .op LDSM
  .way M88 MT88
  a +n [R+UR] [R] [UR]
  d R RZ UR

LDSM 16 way=M88|MT88 4
  .16 16
  .4 4
  .op LDSM
  .way M88 MT88
  a +n [R+UR] [R] [UR]
  d R RZ UR

LEA|ULEA
  .op LEA ULEA
  a - R RZ UR
  b - R RZ UR c n
  d R RZ UR
  n n
  p P PT UP

LEA|ULEA HI X [SX32]
  .HI HI
  .SX32 SX32 none
  .X X
  .op LEA ULEA
  a R RZ UR
  b R RZ UR c n ~
  c R RZ UR
  d R RZ UR
  n n
  p P PT UP
  x !PT P PT UP

LEA|ULEA HI [SX32]
  .HI HI
  .SX32 SX32 none
  .op LEA ULEA
  a R RZ UR
  b - R RZ UR c n
  c R RZ UR n
  d R RZ UR
  n n
  p P PT UP

LEA|ULEA X
  .X X
  .op LEA ULEA
  a R RZ UR
  b R RZ UR c n ~
  d R RZ UR
  n n
  p P PT UP
  x !PT P PT UP

LEPC
  .op LEPC
  d R RZ UR

LOP3|ULOP3 LUT [PAND]
  .LUT LUT
  .PAND none
  .op LOP3 ULOP3
  a R RZ UR
  b R RZ UR c n
  c R RZ UR
  d R RZ UR
  n n
  p P PT UP
  q !PT P PT UP

MEMBAR SC|ALL scope=CTA|GPU|SYS
  .SC ALL SC
  .op MEMBAR
  .scope CTA GPU SYS

MOVM 16 MT88
  .16 16
  .MT88 MT88
  .op MOVM
  a R RZ UR
  d R RZ UR

MOV|UMOV
  .op MOV UMOV
  a R RZ UR c n
  d R RZ UR

MUFU RCP64H
  .RCP64H RCP64H
  .op MUFU
  a R RZ UR c n
  d R RZ UR

MUFU RSQ
  .RSQ RSQ
  .op MUFU
  a - R RZ UR c n |
  d R RZ UR

MUFU RSQ64H
  .RSQ64H RSQ64H
  .op MUFU
  a R RZ UR c n
  d R RZ UR

MUFU TANH
  .TANH TANH
  .op MUFU
  a - R RZ UR c n |
  d R RZ UR

MUFU do=EX2|TANH F16
  .F16 F16
  .do EX2 TANH
  .op MUFU
  a - .H1 R RZ UR n |
  d R RZ UR

MUFU do=RCP|SQRT|EX2|LG2
  .do EX2 LG2 RCP SQRT
  .op MUFU
  a - R RZ UR c |
  d R RZ UR

MUFU do=SIN|COS
  .do COS SIN
  .op MUFU
  a R RZ UR
  d R RZ UR

NANOSLEEP [WARP]
  .WARP WARP none
  .op NANOSLEEP
  a R RZ UR n

NOP|YIELD|DEPBAR|ERRBAR *
  .DEPBAR* LE
  .ERRBAR* none
  .NOP* none
  .YIELD* none
  .op DEPBAR ERRBAR NOP YIELD

P2R|UP2UR [byte=B1|B2|B3]
  .byte none
  .op P2R UP2UR
  a R RZ UR
  d R RZ UR
  n n
  p PR UPR

PLOP3|UPLOP3 LUT
  .LUT LUT
  .op PLOP3 UPLOP3
  a ! !PT .SIGN P PT R RZ UP UR
  b ! !PT .SIGN P PT R RZ UP UR
  c ! !PT .SIGN P PT R RZ UP UR
  m n
  n n
  p P PT UP
  q P PT UP

POPC|UPOPC
  .op POPC UPOPC
  a R RZ UR c
  d R RZ UR

PRMT|UPRMT [mode=F4E|B4E|RC8|ECL|ECR|RC16]
  .mode B4E ECL ECR F4E RC16 RC8 none
  .op PRMT UPRMT
  a R RZ UR
  c R RZ UR c n
  d R RZ UR
  s R RZ UR c n

QMMA 16832 F32 a=E4M3|E5M2 b=E4M3|E5M2
  .16832 16832
  .F32 F32
  .a E4M3 E5M2
  .b E4M3 E5M2
  .op QMMA
  a .ROW R RZ UR
  b .COL R RZ UR
  c R RZ UR
  d R RZ UR

QSPC E space=G|S|L
  .E E
  .op QSPC
  .space L S
  a +n [R] [UR]
  d RZ
  p P PT UP

R2P
  .op R2P
  a .B1 .B2 .B3 R RZ UR
  n n
  p PR

R2UR
  .op R2UR
  a R RZ UR
  d RZ UR
  p P PT UP

RED E do=ADD|MIN|MAX|INC|DEC|AND|OR|XOR|EXCH [type=S32|64|S64|F16x2|F32|F64] [FTZ] [RN] STRONG scope=CTA|SM|GPU|SYS
  .E E
  .FTZ FTZ none
  .RN RN none
  .STRONG STRONG
  .do ADD AND DEC INC MAX MIN OR XOR
  .op RED
  .scope CTA GPU SM SYS
  .type 64 F16x2 F32 F64 S32 S64 none
  a +n [R.64] [R] [UR]
  b R RZ UR

RET REL NODEC
  .NODEC NODEC
  .REL REL
  .op RET
  RET:1/2 R
  RET:2/2 n

S2R|S2UR
  .op S2R S2UR
  d R UR
  s SR_CTAID.X SR_CTAID.Y SR_CTAID.Z SR_EQMASK SR_GEMASK SR_GTMASK SR_LANEID SR_LEMASK SR_LTMASK SR_TID.X SR_TID.Y SR_TID.Z SR_VIRTUALSMID

SEL|USEL
  .op SEL USEL
  a R RZ UR
  b R RZ UR c n
  d R RZ UR
  p ! !PT P PT UP

SGXT|USGXT [W] [U32]
  .U32 U32 none
  .W W none
  .op SGXT USGXT
  a R RZ UR
  d R RZ UR
  n R RZ UR n

SHFL|VOTE|VOTEU|MATCH|REDUX|WARPSYNC|BAR|B2R *
  .B2R* RESULT
  .BAR* AND ARV DEFER_BLOCKING OR POPC RED SYNC
  .MATCH* ALL ANY U64
  .REDUX* MAX MIN OR S32 SUM XOR none
  .SHFL* BFLY DOWN IDX UP
  .VOTE* ALL ANY EQ
  .WARPSYNC* EXCLUSIVE none
  .op B2R BAR MATCH REDUX SHFL VOTE VOTEU WARPSYNC
  B2R:1/1 R
  B2R:1/2 RZ
  B2R:2/2 P
  BAR:1/1 R n
  BAR:1/2 R n
  BAR:1/3 R n
  BAR:2/2 ! !PT P PT R n
  BAR:2/3 R n
  BAR:3/3 ! !PT P PT
  MATCH:1/2 R
  MATCH:1/3 P PT
  MATCH:2/2 R RZ
  MATCH:2/3 R
  MATCH:3/3 R
  REDUX:1/2 UR
  REDUX:2/2 R RZ
  SHFL:1/5 P PT
  SHFL:2/5 R RZ
  SHFL:3/5 R RZ
  SHFL:4/5 R RZ n
  SHFL:5/5 R RZ n
  VOTE:1/2 P UP
  VOTE:1/3 R UR
  VOTE:2/2 ! !PT P PT
  VOTE:2/3 PT
  VOTE:3/3 ! !PT P PT
  WARPSYNC:1/1 R n

SHF|USHF way=L|R [W] type=U32|S32|U64|S64 [HI]
  .HI HI none
  .W W none
  .op SHF USHF
  .type S32 S64 U32 U64
  .way L R
  a R RZ UR
  c R RZ UR c n
  d R UR
  n R RZ UR c n

STG|ST E [U] [EF|EL|EU|LU|NA] [fetch=LTC64B|LTC128B|LTC256B] [size=U8|S8|U16|S16|64|128] [order=CONSTANT|STRONG|MMIO] [PRIVATE] [CTA|SM|GPU|SYS]
  .CTA CTA GPU SM SYS none
  .E E
  .EF EF EL EU NA none
  .PRIVATE none
  .U none
  .fetch none
  .op ST STG
  .order STRONG none
  .size 128 64 S16 S8 U16 U8 none
  a +n [R.64+UR] [R.64] [R.U32+UR] [R] [UR]
  b R RZ UR

STL [EF|EL|EU|LU|NA] [size=U8|S8|U16|S16|64|128]
  .EF none
  .op STL
  .size 128 64 S16 S8 U16 U8 none
  a +n [R+UR] [R] [UR]
  b R RZ UR

STS [size=U8|S8|U16|S16|64|128]
  .op STS
  .size 128 64 S16 S8 U16 U8 none
  a +n .X16 .X4 .X8 [R+UR] [RZ] [R] [UR] []
  b R RZ UR

VABSDIFF [U32]
  .U32 U32 none
  .op VABSDIFF
  a R RZ UR
  b R RZ UR c n
  c R RZ UR c n
  d R RZ UR

VABSDIFF4 U8 [ACC]
  .ACC ACC none
  .U8 U8
  .op VABSDIFF4
  a R RZ UR
  b R RZ UR n
  c R RZ UR
  d R RZ UR
"""
