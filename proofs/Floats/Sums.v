(** The error of a sum or a dot product in any order, with or without fused multiply-adds. *)
From Halfulp Require Export Floats.Rounding.
From Coq Require Export List Permutation.
Import ListNotations.

(** Any way to add up terms: a tree of exact additions, with a rounding wherever one likes. A product of two
    floats is one term. So a + b is [Rounded (Plus a b)], a product is [Rounded (Term _)], and a fused
    multiply-add is [Rounded (Plus (Term _) _)]. *)
Inductive order := Term (p : R) | Plus (a b : order) | Rounded (a : order).

Fixpoint terms (t : order) : list R :=
  match t with Term p => [p] | Plus a b => terms a ++ terms b | Rounded a => terms a end.
(** The most roundings that any one term goes through. *)
Fixpoint depth (t : order) : nat :=
  match t with Term _ => 0 | Plus a b => Nat.max (depth a) (depth b) | Rounded a => S (depth a) end.
Fixpoint roundings (t : order) : nat :=
  match t with Term _ => 0 | Plus a b => roundings a + roundings b | Rounded a => S (roundings a) end.
Fixpoint computed (rnd : R -> R) (t : order) : R :=
  match t with Term p => p | Plus a b => computed rnd a + computed rnd b
    | Rounded a => rnd (computed rnd a) end.

Definition total (ps : list R) : R := fold_right Rplus 0 ps.
Definition magnitude (ps : list R) : R := total (map Rabs ps).

Lemma total_app a b : total (a ++ b) = total a + total b.
Proof. unfold total. induction a; cbn; lra. Qed.

Lemma total_permuted a b : Permutation a b -> total a = total b.
Proof. unfold total. induction 1; cbn; lra. Qed.

Lemma total_within_magnitude ps : Rabs (total ps) <= magnitude ps.
Proof. unfold magnitude, total. induction ps; cbn; split_Rabs; lra. Qed.

Lemma magnitude_nonnegative ps : 0 <= magnitude ps.
Proof. apply (Rle_trans _ _ _ (Rabs_pos _) (total_within_magnitude ps)). Qed.

Section AnyRounding.
  (** [eta] is the error of an underflow: half the least subnormal, or the least normal number if those are
      flushed. *)
  Variables (rnd : R -> R) (u eta : R).
  Hypotheses (Hu : 0 <= u) (Heta : 0 <= eta) (Hrnd : forall x, Rabs (rnd x - x) <= u * Rabs x + eta).

  Theorem error_by_depth t : forall d, (depth t <= d)%nat ->
    Rabs (computed rnd t - total (terms t)) <=
    ((1 + u) ^ d - 1) * magnitude (terms t) + (1 + u) ^ d * INR (roundings t) * eta.
  Proof.
    induction t as [p|a IHa b IHb|a IH]; intros d Hd; cbn [depth computed terms roundings] in *.
    - pose proof (pow_R1_Rle (1 + u) d). pose proof (magnitude_nonnegative [p]).
      replace (p - total [p]) with 0 by (cbn; ring). rewrite Rabs_R0. cbn [INR]. nra.
    - specialize (IHa d ltac:(lia)). specialize (IHb d ltac:(lia)). unfold magnitude in *.
      rewrite map_app, !total_app, plus_INR. split_Rabs; lra.
    - destruct d as [|d]; [easy|]. specialize (IH d ltac:(lia)). rewrite S_INR. cbn [pow].
      pose proof (total_within_magnitude (terms a)) as Hm. specialize (Hrnd (computed rnd a)).
      assert (Hgrowth : 1 <= (1 + u) * (1 + u) ^ d) by (apply (pow_R1_Rle (1 + u) (S d)); lra).
      set (y := computed rnd a) in *. set (s := total _) in *. set (m := magnitude _) in *.
      assert (Rabs y <= m + Rabs (y - s)) by (clear - Hm; split_Rabs; lra).
      assert (Rabs (rnd y - s) <= Rabs (rnd y - y) + Rabs (y - s)) by (clear; split_Rabs; lra).
      assert (Rabs (rnd y - s) <= u * m + (1 + u) * Rabs (y - s) + eta) by (clear IH; nra).
      apply (Rmult_le_compat_l (1 + u)) in IH; [|lra]. apply (Rmult_le_compat_l eta) in Hgrowth; lra.
  Qed.
End AnyRounding.

(** What hardware can do: round each term up to [m] times, and each sum of two partial sums once or not at
    all. *)
Inductive summation (m : nat) : order -> Prop :=
| one_term p times : (times <= m)%nat -> summation m (Nat.iter times Rounded (Term p))
| exact_plus a b : summation m a -> summation m b -> summation m (Plus a b)
| rounded_plus a b : summation m a -> summation m b -> summation m (Rounded (Plus a b)).

Lemma summation_counts m t : summation m t ->
  (1 <= length (terms t) /\ depth t < length (terms t) + m /\ roundings t < length (terms t) * (1 + m))%nat.
Proof.
  induction 1 as [p times H| |]; [|cbn [terms depth roundings]; rewrite app_length; lia..].
  enough (let t := Nat.iter times Rounded (Term p) in terms t = [p] /\ depth t = times /\ roundings t = times)
    as (-> & -> & ->) by (cbn; lia).
  clear H. induction times; cbn in *; intuition.
Qed.

Lemma growth_below_exp u d : 0 <= u -> (1 + u) ^ d <= exp (INR d * u).
Proof.
  intros Hu. induction d; [cbn; rewrite Rmult_0_l, exp_0; lra|].
  rewrite S_INR, Rmult_plus_distr_r, Rmult_1_l, Rplus_comm with (r2 := u) (r1 := INR d * u), exp_plus.
  apply Rmult_le_compat; [lra|apply pow_le; lra|apply exp_ineq1_le|easy].
Qed.

Lemma growth_below_linear u d : 0 <= u -> (1 + u) ^ d * (1 - INR d * u) <= 1.
Proof.
  intros Hu. induction d; [cbn; lra|]. rewrite S_INR. cbn [pow].
  assert (0 <= (1 + u) ^ d * ((INR d + 1) * (u * u))); [|lra].
  pose proof (pos_INR d). repeat apply Rmult_le_pos; try apply pow_le; lra.
Qed.

(** The worst case of the k terms [ps] in any order, as [check] takes it. *)
Theorem error_in_any_order rnd u eta m ps t :
  0 <= u -> 0 <= eta -> (forall x, Rabs (rnd x - x) <= u * Rabs x + eta) ->
  summation m t -> Permutation (terms t) ps ->
  let k := length ps in let growth := INR (k - 1 + m) * u in
  Rabs (computed rnd t - total ps) <= (exp growth - 1) * magnitude ps + exp growth * INR (k * (1 + m)) * eta.
Proof.
  intros Hu Heta Hrnd (Hk & Hdepth & Hcount%lt_INR)%summation_counts Hps k growth. unfold magnitude.
  rewrite <- (total_permuted _ _ Hps), <- (total_permuted _ _ (Permutation_map Rabs Hps)).
  rewrite (Permutation_length Hps) in *. fold k in Hk, Hdepth, Hcount.
  eapply Rle_trans; [apply (error_by_depth rnd u eta Hu Heta Hrnd t (k - 1 + m)); lia|].
  pose proof (growth_below_exp u (k - 1 + m) Hu) as H. fold growth in H. apply Rplus_le_compat.
  - apply Rmult_le_compat_r; [apply magnitude_nonnegative|lra].
  - apply Rmult_le_compat_r, Rmult_le_compat; [easy|apply pow_le; lra|apply pos_INR|easy|lra].
Qed.

(** What [check] computes in place of expm1 when the growth is small. *)
Theorem small_growth g : 0 <= g <= / 4 -> exp g - 1 <= g * (1 + g).
Proof.
  intros Hg. replace (exp g) with (exp (g / 2) * exp (g / 2)) by (rewrite <- exp_plus; f_equal; lra).
  pose proof (exp_pos (g / 2)). assert (Hhalf : exp (g / 2) * (1 - g / 2) <= 1).
  { rewrite <- (Rinv_r (exp (g / 2))) at 2 by lra. rewrite <- exp_Ropp. apply Rmult_le_compat_l, exp_ineq1_le.
    lra. }
  assert (exp (g / 2) <= 1 + g / 2 + g * g / 3) by nra. assert (0 <= g * g <= g / 4) by nra. nra.
Qed.

(** A whole multiple of the least subnormal number. Every double is one, and so is every product of two
    floats of
    a narrower format. *)
Definition on_grid (f : format) := generic_format radix2 (FIX_exp (least_exponent f)).

Lemma on_grid_plus f a b : on_grid f a -> on_grid f b -> on_grid f (a + b).
Proof.
  intros [[m e] -> He]%FIX_format_generic [[n d] -> Hd]%FIX_format_generic. cbn in He, Hd. subst.
  apply generic_format_FIX. exists (Float radix2 (m + n) (least_exponent f)); [|easy]. unfold F2R. cbn.
  rewrite plus_IZR. ring.
Qed.

Lemma no_underflow_on_grid f x : on_grid f x -> Rabs (nearest f x - x) <= unit_roundoff f * Rabs x.
Proof.
  intros H. destruct (Rle_or_lt (bpow radix2 (least_exponent f + Zpos (precision f) - 1)) (Rabs x))
    as [Hx|Hx].
  - unfold unit_roundoff. rewrite <- half_bpow. now apply Relative.relative_error_N_FLT.
  - unfold nearest. rewrite round_generic; [|typeclasses eauto|].
    + rewrite Rminus_diag_eq, Rabs_R0 by easy. apply Rmult_le_pos; [apply bpow_ge_0|apply Rabs_pos].
    + apply generic_format_FLT_FIX; [easy| |easy]. apply Rlt_le, (Rlt_le_trans _ _ _ Hx), bpow_le. lia.
Qed.

(** The first tier of the kernels: exact terms, added in f64, none through more than [d] roundings. *)
Theorem error_of_a_plain_sum f t d :
  Forall (on_grid f) (terms t) -> (depth t <= d)%nat -> INR d * unit_roundoff f <= / 2 ^ 13 ->
  Rabs (computed (nearest f) t - total (terms t)) <= 1.0002 * (INR d * unit_roundoff f) * magnitude (terms t).
Proof.
  intros Hterms Hdepth Hsmall. assert (Hu : 0 <= unit_roundoff f) by apply bpow_ge_0.
  pose (rnd x := if Req_EM_T x
        (F2R (Float radix2 (Ztrunc (scaled_mantissa radix2 (FIX_exp (least_exponent f)) x))
                                           (least_exponent f))) then nearest f x else x).
  assert (on_grid f (computed rnd t) /\ computed (nearest f) t = computed rnd t) as [_ ->].
  { clear Hdepth. induction t as [p|a IHa b IHb|a IH]; cbn [terms computed] in *.
    - now inversion Hterms.
    - apply Forall_app in Hterms as [[? ->]%IHa [? ->]%IHb]. auto using on_grid_plus.
    - destruct (IH Hterms) as [Hgrid ->]. generalize dependent (computed rnd a). intros x _ Hgrid. unfold rnd.
      destruct Req_EM_T; [|easy]. split; [|easy].
      apply (generic_format_FIX_FLT _ _ (Zpos (precision f))), generic_format_round; typeclasses eauto. }
  eapply Rle_trans; [apply (error_by_depth rnd (unit_roundoff f) 0 Hu (Rle_refl 0)), Hdepth|].
  - intros x. rewrite Rplus_0_r. unfold rnd. destruct Req_EM_T; [now apply no_underflow_on_grid|].
    rewrite Rminus_diag_eq, Rabs_R0 by easy. auto using Rmult_le_pos, Rabs_pos.
  - rewrite Rmult_0_r, Rplus_0_r. apply Rmult_le_compat_r; [apply magnitude_nonnegative|].
    pose proof (growth_below_linear _ d Hu). pose proof (Rmult_le_pos _ _ (pos_INR d) Hu). nra.
Qed.

(** The norms of a row and a column bound the magnitude of their products. *)
Definition products (pairs : list (R * R)) := map (fun p => fst p * snd p) pairs.
Definition norm (xs : list R) := sqrt (total (map (fun x => x * x) xs)).

Theorem magnitude_within_norms pairs :
  magnitude (products pairs) <= norm (map fst pairs) * norm (map snd pairs).
Proof.
  assert (Hsquares : forall xs, 0 <= total (map (fun x => x * x) xs))
    by (unfold total; induction xs; cbn; nra).
  assert (Hcons : forall x xs, norm (x :: xs) = sqrt ((Rabs x)² + (norm xs)²)).
  { intros x xs. unfold norm. now rewrite Rsqr_sqrt, <- Rsqr_abs. }
  induction pairs as [|[a b] rest IH]; [apply Rmult_le_pos; apply sqrt_pos|]. cbn [map fst snd].
  rewrite !Hcons.
  eapply Rle_trans; [|apply sqrt_cauchy]. rewrite <- Rabs_mult. now apply Rplus_le_compat_l.
Qed.
