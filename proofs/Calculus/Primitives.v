(** What the primitives mean over the reals: the vocabulary of the terms that the C++ prints.

    Coq's division and logarithm are total, and give 0 where the library gives an infinity or a NaN. So
    that no proof can rest on that, each number carries the condition under which the library has it too. *)
From Halfulp Require Export Calculus.Erf.
From Coq Require Export List.
From Flocq Require Core.
Export Raux(Zfloor, Ztrunc).

Record number := Number { val : R; defined : Prop }.
Record test := Test { holds : bool; decided : Prop }.

(** [x] is a real number, and it is [r]. *)
Definition is (x : number) (r : R) : Prop := defined x /\ val x = r.

Definition exactly (r : R) := Number r True.
Definition known (b : bool) := Test b True.
(** The largest finite f64. *)
Definition largest : R := IZR (2 ^ 1024 - 2 ^ 971).
Definition finite (x : R) := - largest <= x <= largest.

Definition sigmoid (x : R) := / (1 + exp (- x)).
Definition arccosh (x : R) := ln (x + sqrt (x * x - 1)).
Definition arctanh (x : R) := ln ((1 + x) / (1 - x)) / 2.
Definition cbrt (x : R) :=
  if Rlt_dec 0 x then exp (ln x / 3) else if Rlt_dec x 0 then - exp (ln (- x) / 3) else 0.
Definition floor (x : R) := IZR (Zfloor x).
Definition trunc (x : R) := IZR (Ztrunc x).
Definition round (x : R) := IZR (Round_NE.ZnearestE x).
Definition is_whole (x : R) := x = floor x.
Definition power (a b : R) := if Rlt_dec 0 a then exp (b * ln a) else powerRZ a (Zfloor b).

Definition partial (f : R -> R) (domain : R -> Prop) (x : number) :=
  Number (f (val x)) (defined x /\ domain (val x)).
Definition total (f : R -> R) (x : number) := Number (f (val x)) (defined x).
Definition partial2 (f : R -> R -> R) (domain : R -> R -> Prop) (x y : number) :=
  Number (f (val x) (val y)) (defined x /\ defined y /\ domain (val x) (val y)).
Definition total2 (f : R -> R -> R) (x y : number) := Number (f (val x) (val y)) (defined x /\ defined y).

Definition neg_ := total Ropp.
Definition abs_ := total (fun x => if Rlt_dec x 0 then - x else x).
Definition sign_ := total (fun x => if Rlt_dec x 0 then -1 else if Rlt_dec 0 x then 1 else 0).
Definition round_ := total round.
Definition recip_ := partial Rinv (fun x => x <> 0).
Definition sqrt_ := partial sqrt (fun x => 0 <= x).
Definition rsqrt_ := partial (fun x => / sqrt x) (fun x => 0 < x).
Definition exp_ := total exp.
Definition expm1_ := total (fun x => exp x - 1).
Definition log_ := partial ln (fun x => 0 < x).
Definition log1p_ := partial (fun x => ln (1 + x)) (fun x => -1 < x).
Definition sin_ := total sin.
Definition cos_ := total cos.
Definition tan_ := partial tan (fun x => cos x <> 0).
Definition asin_ := partial asin (fun x => -1 <= x <= 1).
Definition acos_ := partial acos (fun x => -1 <= x <= 1).
Definition atan_ := total atan.
Definition sinh_ := total sinh.
Definition cosh_ := total cosh.
Definition tanh_ := total tanh.
Definition asinh_ := total arcsinh.
Definition acosh_ := partial arccosh (fun x => 1 <= x).
Definition atanh_ := partial arctanh (fun x => -1 < x < 1).
Definition sigmoid_ := total sigmoid.
Definition erf_ := total erf.
Definition erfc_ := total erfc.
Definition cbrt_ := total cbrt.

Definition add_ := total2 Rplus.
Definition sub_ := total2 Rminus.
Definition mul_ := total2 Rmult.
Definition div_ := partial2 Rdiv (fun _ b => b <> 0).
Definition pow_ := partial2 power (fun a b => 0 < a \/ is_whole b /\ (a <> 0 \/ 0 <= b)).
Definition maximum_ := total2 (fun a b => if Rlt_dec a b then b else a).
Definition minimum_ := total2 (fun a b => if Rlt_dec b a then b else a).
Definition mod_ := partial2 (fun a b => a - b * floor (a / b)) (fun _ b => b <> 0).
Definition fmod_ := partial2 (fun a b => a - b * trunc (a / b)) (fun _ b => b <> 0).

Definition less_ (x y : number) :=
  Test (if Rlt_dec (val x) (val y) then true else false) (defined x /\ defined y).
Definition equal_ (x y : number) :=
  Test (if Req_EM_T (val x) (val y) then true else false) (defined x /\ defined y).
Definition invert_ (p : test) := Test (if holds p then false else true) (decided p).
Definition greater_ x y := less_ y x.
Definition less_equal_ x y := invert_ (less_ y x).
Definition greater_equal_ x y := invert_ (less_ x y).
Definition not_equal_ x y := invert_ (equal_ x y).
Definition isnan_ (x : number) := Test false (defined x).
Definition isinf_ (x : number) := Test false (defined x).

(** What is not selected, or cannot change the answer, need not be defined. *)
Definition bit_and_ (p q : test) :=
  Test (if holds p then holds q else false) (decided p /\ if holds p then decided q else True).
Definition bit_or_ (p q : test) :=
  Test (if holds p then true else holds q) (decided p /\ if holds p then True else decided q).
Definition where_ (p : test) (x y : number) :=
  Number (if holds p then val x else val y) (decided p /\ if holds p then defined x else defined y).

(** An elementwise operation of an attribute k and the first [arity] of the operands a, b and c, with each
    operand's share of a cotangent g. *)
Record form := {
  arity : nat;
  recipe : R -> R -> R -> R -> number;
  share_a : R -> R -> R -> R -> R -> number;
  share_b : R -> R -> R -> R -> R -> number;
  share_c : R -> R -> R -> R -> R -> number;
}.
