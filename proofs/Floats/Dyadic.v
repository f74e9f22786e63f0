(** Exact arithmetic on polynomials with dyadic coefficients, and a proved test of their sign on an interval.
    It computes on Coq's inductive integers, so it needs no axiom about machine integers. *)
From Halfulp Require Export Calculus.Vectors.
From Flocq Require Import Core.
From Coq Require Export List Bool.

(** mantissa * 2^exponent *)
Inductive dyadic := D (mantissa exponent : Z).
Definition to_real (d : dyadic) : R := let (m, e) := d in IZR m * bpow radix2 e.

Definition dplus (a b : dyadic) : dyadic :=
  let (m, e) := a in let (n, f) := b in
  if (e <=? f)%Z then D (m + Z.shiftl n (f - e)) e else D (Z.shiftl m (e - f) + n) f.
Definition dtimes (a b : dyadic) : dyadic := let (m, e) := a in let (n, f) := b in D (m * n) (e + f).
Definition dabs (a : dyadic) : dyadic := let (m, e) := a in D (Z.abs m) e.
Definition dminus (a b : dyadic) : dyadic := dplus a (dtimes (D (-1) 0) b).
Definition at_most (a b : dyadic) : bool := let (m, _) := dminus b a in (0 <=? m)%Z.

Lemma to_real_whole m : to_real (D m 0) = IZR m.
Proof. apply Rmult_1_r. Qed.

Lemma to_real_plus a b : to_real (dplus a b) = to_real a + to_real b.
Proof.
  assert (H : forall m e f, (f <= e)%Z -> IZR (Z.shiftl m (e - f)) * bpow radix2 f = IZR m * bpow radix2 e).
  { intros. rewrite Z.shiftl_mul_pow2, mult_IZR, (IZR_Zpower radix2), Rmult_assoc, <- bpow_plus by lia.
    do 2 f_equal. lia. }
  destruct a as [m e], b as [n f]. cbn [dplus].
  destruct (Z.leb_spec e f); cbn [to_real]; now rewrite plus_IZR, Rmult_plus_distr_r, H by lia.
Qed.

Lemma to_real_times a b : to_real (dtimes a b) = to_real a * to_real b.
Proof. destruct a, b. cbn. rewrite mult_IZR, bpow_plus. ring. Qed.

Lemma to_real_abs a : to_real (dabs a) = Rabs (to_real a).
Proof. destruct a. cbn. now rewrite abs_IZR, Rabs_mult, (Rabs_pos_eq (bpow _ _)) by apply bpow_ge_0. Qed.

Lemma to_real_minus a b : to_real (dminus a b) = to_real a - to_real b.
Proof. unfold dminus. rewrite to_real_plus, to_real_times, to_real_whole. ring. Qed.

Lemma at_most_correct a b : at_most a b = true -> to_real a <= to_real b.
Proof.
  unfold at_most. pose proof (to_real_minus b a) as E. destruct (dminus b a) as [m e].
  intros H%Z.leb_le%IZR_le.
  pose proof (bpow_ge_0 radix2 e). cbn [to_real] in E. nra.
Qed.

(** Lowest degree first. *)
Definition polynomial := list dyadic.
Fixpoint eval (p : polynomial) (x : R) : R :=
  match p with nil => 0 | c :: rest => to_real c + x * eval rest x end.

Definition constant (c : dyadic) : polynomial := c :: nil.
Definition whole (m : Z) : polynomial := constant (D m 0).
Definition X : polynomial := D 0 0 :: D 1 0 :: nil.

Fixpoint pplus (p q : polynomial) : polynomial :=
  match p, q with nil, _ => q | _, nil => p | a :: p, b :: q => dplus a b :: pplus p q end.
Fixpoint ptimes (p q : polynomial) : polynomial :=
  match p with nil => nil | a :: rest => pplus (map (dtimes a) q) match rest with nil => nil
    | _ => D 0 0 :: ptimes rest q end end.
Definition pminus (p q : polynomial) := pplus p (ptimes (whole (-1)) q).
Definition compose (p q : polynomial) : polynomial :=
  fold_right (fun c rest => pplus (constant c) (ptimes q rest)) nil p.
Fixpoint derivative (p : polynomial) : polynomial :=
  match p with nil | _ :: nil => nil | _ :: rest => pplus rest (D 0 0 :: derivative rest) end.

Declare Scope polynomial_scope.
Delimit Scope polynomial_scope with P.
Bind Scope polynomial_scope with polynomial.
Infix "+" := pplus : polynomial_scope.
Infix "-" := pminus : polynomial_scope.
Infix "*" := ptimes : polynomial_scope.

Lemma eval_constant c x : eval (constant c) x = to_real c.
Proof. cbn. ring. Qed.
Lemma eval_whole m x : eval (whole m) x = IZR m.
Proof. cbn. ring. Qed.
Lemma eval_X x : eval X x = x.
Proof. cbn. ring. Qed.

Lemma eval_plus p : forall q x, eval (p + q) x = eval p x + eval q x.
Proof. induction p; intros [|b q] x; cbn [pplus eval]; rewrite ?IHp, ?to_real_plus; ring. Qed.

Lemma eval_times p q x : eval (p * q) x = eval p x * eval q x.
Proof.
  assert (H : forall a, eval (map (dtimes a) q) x = to_real a * eval q x).
  { intros a. induction q; cbn [map eval]; rewrite ?IHq, ?to_real_times; ring. }
  induction p as [|a rest IH]; cbn [ptimes eval]; [ring|]. rewrite eval_plus, H.
  destruct rest; [cbn; ring|]. cbn [eval]. rewrite IH, to_real_whole. cbn [eval]. ring.
Qed.

Lemma eval_minus p q x : eval (p - q) x = eval p x - eval q x.
Proof. unfold pminus. rewrite eval_plus, eval_times, eval_whole. ring. Qed.

Lemma eval_compose p q x : eval (compose p q) x = eval p (eval q x).
Proof.
  induction p; [easy|]. cbn [compose fold_right eval].
  now rewrite eval_plus, eval_times, eval_constant, <- IHp.
Qed.

#[global] Hint Rewrite eval_minus eval_plus eval_times eval_compose eval_whole eval_X eval_constant
  to_real_minus to_real_plus to_real_times to_real_whole : polynomial.

Lemma eval_slope p x : slope (eval p) x (eval (derivative p) x).
Proof.
  induction p as [|c rest IH]; [apply (slope_constant 0)|]. eapply slope_eq.
  - apply (slope_plus (fun _ => to_real c)); [apply slope_constant|].
    apply (slope_times (fun t => t)); [apply slope_identity|apply IH].
  - destruct rest as [|d rest]; [cbn; ring|].
    change (derivative (c :: d :: rest)) with (pplus (d :: rest) (D 0 0 :: derivative (d :: rest))).
    rewrite eval_plus. cbn [eval]. fold eval. rewrite to_real_whole. ring.
Qed.

(** * The sign *)

Definition weight (p : polynomial) : dyadic := fold_right (fun c => dplus (dabs c)) (D 0 0) p.

Lemma weight_bounds p x : Rabs x <= 1 -> Rabs (eval p x) <= to_real (weight p).
Proof.
  intros Hx. induction p as [|c p IH]; [cbn; rewrite Rabs_R0; lra|]. cbn [eval weight fold_right].
  fold (weight p).
  rewrite to_real_plus, to_real_abs. eapply Rle_trans; [apply Rabs_triang|]. rewrite Rabs_mult.
  pose proof (Rabs_pos (eval p x)). nra.
Qed.

(** On [-1, 1]: the constant term outweighs the rest, or does so on both halves. A negative middle ends the
    search. *)
Fixpoint nonnegative_on_unit (fuel : nat) (p : polynomial) : bool :=
  match fuel, p with
  | _, nil => true
  | O, _ => false
  | S fuel, c :: rest =>
      if at_most (weight rest) c then true
      else if at_most c (D 0 0) then false
      else if nonnegative_on_unit fuel (compose p (D (-1) (-1) :: D 1 (-1) :: nil))
           then nonnegative_on_unit fuel (compose p (D 1 (-1) :: D 1 (-1) :: nil))
           else false
  end.

Lemma nonnegative_on_unit_correct fuel :
  forall p x, nonnegative_on_unit fuel p = true -> -1 <= x <= 1 -> 0 <= eval p x.
Proof.
  induction fuel as [|fuel IH]; intros [|c rest] x H Hx; try (cbn; lra); [easy|].
  cbn [nonnegative_on_unit] in H.
  destruct (at_most (weight rest) c) eqn:E.
  - apply at_most_correct in E. pose proof (weight_bounds rest x (Rabs_le _ _ Hx)) as B%Rabs_le_inv.
    cbn [eval]. nra.
  - destruct (at_most c _); [easy|]. destruct (nonnegative_on_unit _ _) eqn:Hleft in H; [|easy].
    destruct (Rle_dec x 0); [apply (IH _ (2 * x + 1)) in Hleft;
        [rename Hleft into B|lra]|apply (IH _ (2 * x - 1)) in H; [rename H into B|lra]];
      rewrite eval_compose in B; refine (eq_ind _ (fun t => 0 <= eval _ t) B _ _); cbn; field.
Qed.

Definition nonnegative (low high : dyadic) (p : polynomial) : bool :=
  let half := dtimes (D 1 (-1)) in
  nonnegative_on_unit 24 (compose p (half (dplus high low) :: half (dminus high low) :: nil)).

(** Unfolding the search on unknown arguments takes exponential time, so the kernel should try that last. *)
Strategy 2 [nonnegative_on_unit] 1 [nonnegative].

Lemma nonnegative_correct low high p x :
  nonnegative low high p = true -> to_real low <= x <= to_real high -> 0 <= eval p x.
Proof.
  intros H Hx. set (a := to_real low) in *. set (b := to_real high) in *.
  assert (exists t, -1 <= t <= 1 /\ 2 * x = b + a + t * (b - a)) as (t & Ht & E).
  { destruct (Req_dec a b); [exists 0; lra|]. exists ((2 * x - b - a) / (b - a)).
    split; [split; [apply Rle_div_r|apply Rle_div_l]|field]; lra. }
  apply (nonnegative_on_unit_correct _ _ t) in H; [|easy]. rewrite eval_compose in H.
  refine (eq_ind _ (fun t => 0 <= eval p t) H _ _). cbn [eval]. autorewrite with polynomial. fold a b. cbn.
  lra.
Qed.

Definition within (low high : dyadic) (p bound : polynomial) : bool :=
  nonnegative low high (bound - p) && nonnegative low high (bound + p).

Lemma within_correct {low high p bound} :
  within low high p bound = true -> forall x, to_real low <= x <= to_real high ->
  Rabs (eval p x) <= eval bound x.
Proof.
  intros [H1 H2]%andb_prop x Hx. apply (nonnegative_correct _ _ _ x) in H1, H2; try easy.
  autorewrite with polynomial in *. apply Rabs_le. lra.
Qed.

(** [Polynomial] of src/kernels/elementwise/polynomials.hpp. *)
Record approximation :=
  { low : dyadic; high : dyadic; centre : dyadic; error : dyadic; coefficients : polynomial }.
