(** The rounding test: when an approximation decides the correctly rounded result. *)
From Coq Require Export Reals Lra Lia.
From Flocq Require Export Core.
From Flocq Require Import Relative.
Global Open Scope R_scope.

(** A binary format: the bits of its significand, the exponent of its smallest subnormal, and the least
    magnitude that is past its largest finite number. *)
Record format := { precision : positive; least_exponent : Z; overflow : R }.

Definition f64 := {| precision := 53; least_exponent := -1074; overflow := bpow radix2 1024 |}.
Definition f32 := {| precision := 24; least_exponent := -149; overflow := bpow radix2 128 |}.

Definition exponents (f : format) := FLT_exp (least_exponent f) (Zpos (precision f)).
#[global] Instance precision_is_positive f : Prec_gt_0 (Zpos (precision f)) := eq_refl.
#[global] Instance exponents_are_valid f : Valid_exp (exponents f) := FLT_exp_valid _ _.

(** To nearest, ties to even, with subnormals, as if nothing overflowed. *)
Definition nearest (f : format) : R -> R := round radix2 (exponents f) ZnearestE.

(** All that the bits of the rounded [x] say: the sign, which tells the zeros apart, and the value, where
    [overflow] stands for infinity. *)
Definition encoded (f : format) (x : R) : bool * R :=
  (Rlt_bool x 0, Rmax (- overflow f) (Rmin (nearest f x) (overflow f))).

Definition unit_roundoff (f : format) : R := bpow radix2 (- Zpos (precision f)).
Definition underflow_error (f : format) : R := bpow radix2 (least_exponent f - 1).

Lemma nearest_monotone f x y : x <= y -> nearest f x <= nearest f y.
Proof. apply round_le; typeclasses eauto. Qed.

Lemma half_bpow e : / 2 * bpow radix2 (e + 1) = bpow radix2 e.
Proof. rewrite bpow_plus. cbn. lra. Qed.

Lemma nearest_error f x : Rabs (nearest f x - x) <= unit_roundoff f * Rabs x + underflow_error f.
Proof.
  destruct (error_N_FLT radix2 (least_exponent f) (Zpos (precision f)) eq_refl (fun n => negb (Z.even n)) x)
    as (relative & absolute & Hrelative & Habsolute & _ & E).
  rewrite half_bpow in Hrelative.
  replace (least_exponent f) with (least_exponent f - 1 + 1)%Z in Habsolute by lia.
  rewrite half_bpow in Habsolute.
  unfold nearest, exponents. rewrite E. replace (_ - x) with (relative * x + absolute) by ring.
  eapply Rle_trans; [apply Rabs_triang|]. rewrite Rabs_mult.
  apply Rplus_le_compat; [apply Rmult_le_compat_r; [apply Rabs_pos|]|]; assumption.
Qed.

Theorem between_like_ends f low x high :
  low <= x <= high -> encoded f low = encoded f high -> encoded f x = encoded f low.
Proof.
  intros [Hlow Hhigh] [= Hsign Hvalue]. unfold encoded. f_equal.
  - revert Hsign. do 3 case Rlt_bool_spec; easy || lra.
  - apply Rle_antisym; [rewrite Hvalue|]; now apply Rle_max_compat_l, Rle_min_compat_r, nearest_monotone.
Qed.

Theorem the_rounding_test f truth y e :
  Rabs (truth - y) <= e -> encoded f (y - e) = encoded f (y + e) -> encoded f truth = encoded f (y - e).
Proof. intros H%Rabs_le_inv. apply between_like_ends. lra. Qed.

(** As a kernel does it: the ends are themselves rounded to the [working] format, so [e] has room for that. *)
Theorem the_rounding_test_with_computed_ends working f truth y e :
  Rabs (truth - y) + unit_roundoff working * (Rabs y + e) + underflow_error working <= e -> 0 <= e ->
  encoded f (nearest working (y - e)) = encoded f (nearest working (y + e)) ->
  encoded f truth = encoded f (nearest working (y - e)).
Proof.
  intros Hroom He. apply between_like_ends.
  pose proof (Rabs_le_inv _ _ (nearest_error working (y - e))).
  pose proof (Rabs_le_inv _ _ (nearest_error working (y + e))).
  assert (0 <= unit_roundoff working) by apply bpow_ge_0.
  assert (Rabs (y - e) <= Rabs y + e /\ Rabs (y + e) <= Rabs y + e) as [] by (split_Rabs; lra).
  pose proof (Rabs_le_inv _ _ (Rle_refl (Rabs (truth - y)))). nra.
Qed.
