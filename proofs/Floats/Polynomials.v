(** The polynomials of the f32 kernels are as close to their functions as the C++ says.

    Each function solves a linear differential equation. A reference polynomial that nearly solves it is near
    the function, and all that is left to check are the signs of polynomials. *)
From Halfulp Require Import Calculus.Erf Floats.Dyadic Floats.References Printed.Coefficients.
From Halfulp Require Floats.Pi.

Definition in_range (a : approximation) (v : R) := to_real (low a) <= v <= to_real (high a).
Definition approximates (a : approximation) (v truth : R) :=
  Rabs (eval (coefficients a) (v - to_real (centre a)) - truth) <= to_real (error a) * truth.

Strategy opaque [expm1_reference log_reference log1p_reference erf_reference erfc_reference].
Ltac by_computation := vm_cast_no_check (eq_refl true).

(** What a reference may leave of its equation. It is then within 64 times that of its function. *)
Definition residue := D 1 (-62).
Definition delta := to_real residue.
Lemma delta_small : 0 < delta < / 1000.
Proof. unfold delta. cbn. lra. Qed.

Definition near_reference (a : approximation) (reference : polynomial) (distance : dyadic) : bool :=
  let gap := constant distance in
  at_most (D 0 0) (error a) &&
  within (low a) (high a) (compose (coefficients a) (X - constant (centre a)) - reference)
         (constant (error a) * (reference - gap) - gap).

Lemma through_distance a reference distance v truth :
  near_reference a reference distance = true -> in_range a v ->
  Rabs (eval reference v - truth) <= to_real distance -> approximates a v truth.
Proof.
  intros [Herror%at_most_correct H]%andb_prop Hv Hnear. apply (within_correct H) in Hv. clear H.
  autorewrite with polynomial in *. unfold approximates.
  apply Rabs_le_between in Hv, Hnear. apply Rabs_le. nra.
Qed.

Lemma through_reference a reference v truth :
  near_reference a reference (dtimes (D 64 0) residue) = true -> in_range a v ->
  Rabs (eval reference v - truth) <= 64 * delta -> approximates a v truth.
Proof.
  intros H Hv Hnear. apply (through_distance _ _ _ _ _ H Hv). now rewrite to_real_times, to_real_whole.
Qed.

(** For a piece of a table, which lies within 1/4 of its centre and within [reach] of 0. A long reference is first
    cut down to its leading terms around that centre, with their leading bits. *)
Definition coarse (c : dyadic) : dyadic := let (m, e) := c in D (Z.shiftl m (e + 90)) (-90).
Definition near_locally (reach : dyadic) (reference : polynomial) (a : approximation) : bool :=
  let around := compose reference (constant (centre a) + constant (D 1 (-2)) * X) in
  let short := map coarse (firstn 25 around) in
  (at_most (dminus (centre a) (low a)) (D 1 (-2)) && at_most (dminus (high a) (centre a)) (D 1 (-2))) &&
  (at_most (dabs (low a)) reach && at_most (high a) reach) &&
  at_most (weight (around - short)) (D 1 (-78)) &&
  near_reference a (compose short (whole 4 * (X - constant (centre a)))) (D 1 (-77)).

Lemma through_pieces reach reference table a x truth :
  forallb (near_locally reach reference) table = true -> In a table -> in_range a x ->
  (- to_real reach <= x <= to_real reach -> Rabs (eval reference x - truth) <= to_real (D 1 (-78))) ->
  approximates a x truth.
Proof.
  intros H Ha Hx Hnear. apply (proj1 (forallb_forall _ _) H) in Ha. clear H. unfold near_locally in Ha.
  set (short := map _ _) in Ha. clearbody short.
  apply andb_prop in Ha as [[[[H1 H2]%andb_prop [H3 H4]%andb_prop]%andb_prop Hcut]%andb_prop Ha].
  apply (through_distance _ _ _ _ _ Ha Hx). clear Ha. apply at_most_correct in H1, H2, H3, H4, Hcut.
  assert (Hquarter : to_real (D 1 (-2)) = / 4) by (cbn; lra).
  assert (Hdouble : to_real (D 1 (-77)) = 2 * to_real (D 1 (-78))) by (cbn; lra).
  rewrite to_real_minus in H1, H2. rewrite to_real_abs in H3. apply Rabs_le_between in H3. unfold in_range in Hx.
  eapply Rle_trans in Hcut; [|apply (weight_bounds _ (4 * (x - to_real (centre a)))), Rabs_le; lra].
  autorewrite with polynomial in *.
  replace (to_real (centre a) + _) with x in Hcut by (rewrite Hquarter; field).
  specialize (Hnear ltac:(lra)). apply Rabs_le_between in Hcut, Hnear. apply Rabs_le. lra.
Qed.

Definition spans (a : approximation) (least most : Z) : bool :=
  at_most (D least 0) (low a) && at_most (low a) (D 0 0) &&
      (at_most (D 0 0) (high a) && at_most (high a) (D most 0)).

Lemma spans_correct a least most :
  spans a least most = true -> IZR least <= to_real (low a) <= 0 /\ 0 <= to_real (high a) <= IZR most.
Proof.
  intros [[H1%at_most_correct H2%at_most_correct]%andb_prop
        [H3%at_most_correct H4%at_most_correct]%andb_prop]%andb_prop.
  now rewrite to_real_whole in *.
Qed.

Lemma eval_smooth p x : ex_derive (fun t => eval p t) x.
Proof. eexists. apply eval_slope. Qed.
Lemma eval_Derive p x : Derive (fun t => eval p t) x = eval (derivative p) x.
Proof. apply is_derive_unique, eval_slope. Qed.
Ltac differentiate := unfold slope; auto_derive; [repeat split; auto using eval_smooth|rewrite ?eval_Derive].

(** If E' - sE is small, E is near a multiple of exp(sv). *)
Lemma near_exponential E s v : exists t, Rmin 0 v <= t <= Rmax 0 v /\
  eval E v - eval E 0 * exp (s * v) = (eval (derivative E) t - s * eval E t) * exp (s * (v - t)) * v.
Proof.
  destruct (mean_value (fun t => eval E t * exp (s * (v - t)))
                       (fun t => (eval (derivative E) t - s * eval E t) * exp (s * (v - t))) 0 v)
                         as (t & Ht & H).
  - intros t _. differentiate. unfold Rminus. ring.
  - exists t. now rewrite Rminus_eq_0, !Rminus_0_r, Rmult_0_r, exp_0, Rmult_1_r in H.
Qed.

(** The derivative of x Q(x^2), as a polynomial in x^2. *)
Definition odd_derivative (Q : polynomial) : polynomial := Q + whole 2 * X * derivative Q.

Lemma odd_quotient Q F F' x bound :
  x <> 0 -> F 0 = 0 ->
  (forall t, t * t <= x * x -> slope F t (F' t) /\ Rabs (eval (odd_derivative Q) (t * t) - F' t) <= bound) ->
  Rabs (eval Q (x * x) - F x / x) <= bound.
Proof.
  intros Hx H0 H. assert (Hsquare : forall t, Rmin 0 x <= t <= Rmax 0 x -> t * t <= x * x).
  { unfold Rmin, Rmax. destruct Rle_dec; intros; nra. }
  destruct (mean_value (fun t => t * eval Q (t * t) - F t)
        (fun t => eval (odd_derivative Q) (t * t) - F' t) 0 x)
    as (t & Ht & E).
  - intros t Ht. apply slope_minus; [|now apply H, Hsquare]. unfold odd_derivative.
    autorewrite with polynomial.
    differentiate. ring.
  - replace (eval Q (x * x) - F x / x) with (eval (odd_derivative Q) (t * t) - F' t); [now apply H, Hsquare|].
    apply (Rmult_eq_reg_r x); [|easy]. rewrite Rminus_0_r in E. rewrite <- E, H0. now field.
Qed.

Lemma expm1_reference_is_close v :
  in_range expm1_polynomial v -> v <> 0 -> Rabs (eval expm1_reference v - (exp v - 1) / v) <= 64 * delta.
Proof.
  intros Hv Hzero.
  pose proof (spans_correct expm1_polynomial (-1) 1 eq_refl). pose (E := (whole 1 + X * expm1_reference)%P).
  assert (Hequation : within (low expm1_polynomial) (high expm1_polynomial) (derivative E - E)
        (constant residue) = true)
    by by_computation.
  destruct (near_exponential E 1 v) as (t & Ht & Heq). rewrite !Rmult_1_l in Heq.
  assert (in_range expm1_polynomial t /\ v - t <= 1)
    as [Hresidue%(within_correct Hequation) Hexp%exp_monotone].
  { unfold in_range, Rmin, Rmax in *. destruct Rle_dec; lra. }
  rewrite eval_minus, eval_constant in Hresidue. set (r := _ - eval E t) in *.
  replace (_ - _) with (r * exp (v - t)).
  - apply Rabs_le_between in Hresidue. fold delta in Hresidue. pose proof (exp_pos (v - t)).
    pose proof exp_le_3.
    apply Rabs_le. clear - Hresidue Hexp H0 H1. nra.
  - apply (Rmult_eq_reg_r v); [|easy]. rewrite <- Heq. unfold E. autorewrite with polynomial.
    generalize (eval expm1_reference v). intros. now field.
Qed.

Theorem the_expm1_polynomial_is_accurate v :
  in_range expm1_polynomial v -> v <> 0 -> approximates expm1_polynomial v ((exp v - 1) / v).
Proof.
  intros Hv Hzero. apply through_reference with expm1_reference; [by_computation|easy|].
  now apply expm1_reference_is_close.
Qed.

Theorem the_short_expm1_polynomial_is_accurate v :
  in_range short_expm1_polynomial v -> v <> 0 -> approximates short_expm1_polynomial v ((exp v - 1) / v).
Proof.
  intros Hv Hzero. apply through_reference with expm1_reference; [by_computation|easy|].
  apply expm1_reference_is_close; [|easy]. unfold in_range in *. cbn in *. lra.
Qed.

Theorem the_log1p_polynomial_is_accurate v :
  in_range log1p_polynomial v -> v <> 0 -> approximates log1p_polynomial v (ln (1 + v) / v).
Proof.
  intros Hv Hzero. apply through_reference with log1p_reference; [by_computation|easy|].
  pose (E := (X * log1p_reference)%P). pose proof delta_small as Hdelta.
  assert (Hequation : within (low log1p_polynomial) (high log1p_polynomial)
                             ((whole 1 + X) * derivative E - whole 1) (constant residue) = true)
    by by_computation.
  assert (HE : forall t, eval E t = t * eval log1p_reference t) by (intros; unfold E; now rewrite eval_times, eval_X).
  clearbody E.
  assert (Hbetween : forall t, Rmin 0 v <= t <= Rmax 0 v -> in_range log1p_polynomial t /\ / 2 <= 1 + t).
  { clear - Hv. unfold in_range, Rmin, Rmax in *. cbn in *. destruct Rle_dec; intros; lra. }
  destruct (mean_value (fun t => eval E t - ln (1 + t)) (fun t => eval (derivative E) t - / (1 + t)) 0 v)
    as (t & [Hresidue%(within_correct Hequation) Ht]%Hbetween & Heq).
  - intros t [_ Ht]%Hbetween. differentiate; [lra|]. field. lra.
  - rewrite !HE, Rplus_0_r, ln_1 in Heq. autorewrite with polynomial in Hresidue. fold delta in Hresidue.
    set (y := eval (derivative E) t) in *. set (q := eval log1p_reference v) in *. clearbody y q.
    replace (q - _) with (y - / (1 + t)).
    + apply Rabs_le_between in Hresidue. assert (/ (1 + t) * (1 + t) = 1) by (field; lra).
      apply Rabs_le. clear - Hresidue Ht Hdelta H. nra.
    + apply (Rmult_eq_reg_r v); [|easy]. rewrite (Rminus_0_r v) in Heq. rewrite <- Heq. now field.
Qed.

Theorem the_log_polynomial_is_accurate s :
  in_range log_polynomial (s * s) -> s <> 0 ->
  approximates log_polynomial (s * s) (ln ((1 + s) / (1 - s)) / s).
Proof.
  intros Hs Hzero. apply through_reference with log_reference; [by_computation|easy|].
  pose proof (spans_correct log_polynomial 0 1 eq_refl). pose proof delta_small.
  assert (Hhalf : to_real (high log_polynomial) <= / 2) by (cbn; lra).
  assert (Hequation : within (low log_polynomial) (high log_polynomial)
                             ((whole 1 - X) * odd_derivative log_reference - whole 2)
                             (constant residue) = true)
    by by_computation.
  apply (odd_quotient _ (fun s => ln ((1 + s) / (1 - s))) (fun s => 2 / (1 - s * s))); [easy| |].
  { rewrite <- ln_1 at 3. f_equal. field. }
  intros t Ht. unfold in_range in Hs. assert (0 <= t * t <= / 2) by nra. assert (-1 < t < 1) by nra. split.
  - unfold slope. auto_derive; [repeat split; [|apply Rdiv_lt_0_compat]; lra|]. field. lra.
  - pose proof (within_correct Hequation (t * t) ltac:(lra)) as Hresidue.
    autorewrite with polynomial in Hresidue.
    apply Rabs_le_between in Hresidue. fold delta in Hresidue. set (y := eval _ _) in *.
    assert (2 / (1 - t * t) * (1 - t * t) = 2) by (field; lra). apply Rabs_le. clear - Hresidue H0 H1 H3. nra.
Qed.

(** The reference for erf must be finer, since the table of erfc is compared with 1 - erf. *)
Definition fine_residue := D 1 (-86).
Definition fine := to_real fine_residue.
Lemma fine_small : 0 < fine <= delta /\ to_real (D 1 (-78)) = 256 * fine.
Proof. unfold fine, delta. cbn. lra. Qed.

Definition erf_scale := D 0x906eba8214db688d71d48a7f6 (-99).

Lemma erf_scale_is_close : Rabs (to_real erf_scale - 2 / sqrt PI) <= fine /\ 1 <= 2 / sqrt PI.
Proof. pose proof Pi.erf_scale_enclosure. unfold fine. cbn. split; [apply Rabs_le|]; lra. Qed.

Lemma erf_reference_is_close x :
  x * x <= 29 -> x <> 0 -> Rabs (eval erf_reference (x * x) - erf x / x) <= 64 * fine.
Proof.
  intros Hx Hzero. pose proof (to_real_whole 0) as H. pose proof (to_real_whole 29) as Hend.
  pose (E := odd_derivative erf_reference).
  assert (Hequation : within (D 0 0) (D 29 0) (derivative E + E) (constant fine_residue) = true)
    by by_computation.
  assert (Hstart : within (D 0 0) (D 0 0) (E - constant erf_scale) (constant fine_residue) = true)
    by by_computation.
  apply (odd_quotient _ erf (fun t => 2 / sqrt PI * bell t)); [easy|apply erf_0|].
  intros s Hs. split; [apply erf_slope|]. fold E. clearbody E.
  pose proof (Rle_0_sqr s) as Hv.
  unfold bell, Rsqr in *. set (v := s * s) in *. destruct (near_exponential E (-1) v) as (t & Ht & Heq).
  rewrite Rmin_left, Rmax_right in Ht by easy. replace (-1 * v) with (- v) in Heq by ring.
  pose proof (within_correct Hequation t ltac:(lra)) as Hresidue.
  pose proof (within_correct Hstart 0 ltac:(cbn; lra)) as H0. destruct erf_scale_is_close as [Hscale _].
  autorewrite with polynomial in Hresidue, H0. fold fine in Hresidue, H0.
  apply Rabs_le_between in Hresidue, H0, Hscale.
  assert (Hdecay : forall y, y <= 0 -> 0 < exp y <= 1).
  { intros y Hy. split; [apply exp_pos|]. rewrite <- exp_0. now apply exp_monotone. }
  pose proof (Hdecay (- v) ltac:(lra)) as Hv1. pose proof (Hdecay (-1 * (v - t)) ltac:(lra)) as Hv2.
  assert (Hspan : 0 <= exp (-1 * (v - t)) * v <= 32) by (assert (v <= 32) by lra; clear - Hv Hv2 H1; nra).
  assert (- (32 * fine) <= eval E v - eval E 0 * exp (- v) <= 32 * fine).
  { rewrite Heq, Rmult_assoc. revert Hspan. generalize (exp (-1 * (v - t)) * v). clear - Hresidue.
    intros; nra. }
  apply Rabs_le. clear - H1 H0 Hscale Hv1. nra.
Qed.

Theorem the_erf_polynomial_is_accurate x :
  in_range erf_polynomial (x * x) -> x <> 0 -> approximates erf_polynomial (x * x) (erf x / x).
Proof.
  intros Hx Hzero. apply through_reference with erf_reference; [by_computation|easy|].
  pose proof (spans_correct erf_polynomial 0 29 eq_refl). pose proof fine_small. unfold in_range in Hx.
  eapply Rle_trans; [apply erf_reference_is_close|]; lra.
Qed.

Theorem the_erf_table_is_accurate piece x :
  In piece erf_table -> in_range piece x -> x <> 0 -> approximates piece x (erf x / x).
Proof.
  intros Hpiece Hx Hzero.
  apply (through_pieces (D 43 (-3)) (compose erf_reference (X * X)) erf_table); [by_computation|easy..|].
  intros Hreach. cbn in Hreach. rewrite eval_compose, eval_times, eval_X. pose proof fine_small.
  eapply Rle_trans; [apply erf_reference_is_close; [clear - Hreach; nra|easy]|lra].
Qed.

Theorem the_erfc_table_is_accurate piece x :
  In piece erfc_table -> in_range piece x -> approximates piece x (erfc x).
Proof.
  intros Hpiece Hx.
  apply (through_pieces (D 4 0) (whole 1 - X * compose erf_reference (X * X)) erfc_table);
    [by_computation|easy..|].
  rewrite to_real_whole, eval_minus, eval_times, eval_compose, eval_times, eval_whole, eval_X. intros Hreach.
  destruct fine_small as [[Hfine _] ->]. pose proof (erf_reference_is_close x) as H. unfold erfc.
  set (q := eval _ _) in *. clearbody q. clear - H Hreach Hfine. apply Rabs_le.
  destruct (Req_dec x 0) as [->|Hzero]; [rewrite erf_0; lra|].
  specialize (H ltac:(nra) Hzero). apply Rabs_le_between in H.
  replace (_ - (1 - erf x)) with (- x * (q - erf x / x)) by now field.
  revert H. generalize (q - erf x / x). intros. nra.
Qed.

(** What falls to a limit of zero is not negative. *)
Lemma falls_to_zero w w' x :
  (forall t, x <= t -> slope w t (w' t) /\ w' t <= 0 /\ - 8 * bell t <= w t) -> 0 <= x -> 0 <= w x.
Proof.
  intros H Hx. apply le_epsilon. intros eps Heps. pose (far := x + 1 + 8 / eps).
  assert (0 < 8 / eps /\ 8 / eps * eps = 8) as [] by (split; [apply Rdiv_lt_0_compat|field]; lra).
  assert (Hfar : x <= far /\ 8 / eps <= far * far) by (unfold far; nra).
  destruct (mean_value w w' x far) as (t & Ht & E); rewrite Rmin_left in * by easy; [intros; now apply H|].
  destruct (H t) as (_ & Hfalls & _); [easy|]. destruct (H far) as (_ & _ & Hsmall); [easy|].
  assert (8 * bell far <= eps); [|clear - H2 E Hfalls Hsmall Hfar; nra].
  unfold bell. rewrite exp_Ropp. apply Rle_div_l; [apply exp_pos|]. pose proof (exp_ineq1_le (far * far)).
  clear - H1 H2 Hfar Heps. nra.
Qed.

Theorem the_erfc_polynomial_is_accurate x :
  0 <= x -> let v := 1 / (x + 4) in in_range erfc_polynomial v ->
  approximates erfc_polynomial v (erfc x * exp (x * x) / v).
Proof.
  intros Hx v Hv. apply through_reference with erfc_reference; [by_computation|easy|].
  pose (Q := erfc_reference).
  pose (L := (X * X * X * derivative Q + (X * X - whole 8 * X + whole 2) * Q)%P).
  assert (Hequation : within (D 0 0) (D 1 (-2)) (L - constant erf_scale) (constant residue) = true)
    by by_computation.
  assert (Hsize : within (D 0 0) (D 1 (-2)) Q (whole 5) = true) by by_computation.
  fold Q. clearbody Q. pose proof delta_small as Hdelta.
  destruct erf_scale_is_close as [Hscale%Rabs_le_between Hone]. destruct fine_small as [Hfine _].
  assert (Hrange : forall t, 0 <= t -> 0 < / (t + 4) <= / 4 /\ -5 <= eval Q (/ (t + 4)) <= 5 /\
                                       - (2 * delta) <= eval L (/ (t + 4)) - 2 / sqrt PI <= 2 * delta).
  { intros t Ht. assert (0 < / (t + 4) <= / 4)
      by (split; [apply Rinv_0_lt_compat|apply Rinv_le_contravar]; lra).
    pose proof (within_correct Hequation (/ (t + 4)) ltac:(cbn; lra)) as H1%Rabs_le_between.
    pose proof (within_correct Hsize (/ (t + 4)) ltac:(cbn; lra)) as H2%Rabs_le_between.
    rewrite eval_minus, !eval_constant in H1. rewrite eval_whole in H2. fold delta in H1. lra. }
  pose (A t := / (t + 4) * eval Q (/ (t + 4)) * bell t).
  assert (Hside : forall sign, sign = 1 \/ sign = -1 -> 0 <= (sign + 2 * delta) * erfc x - sign * A x).
  { intros sign Hsign.
    apply (falls_to_zero (fun t => (sign + 2 * delta) * erfc t - sign * A t)
             (fun t => (sign + 2 * delta) * - (2 / sqrt PI * bell t)
                       - sign * - (eval L (/ (t + 4)) * bell t))); [|easy].
    intros t Ht. destruct (Hrange t) as (H1 & H2 & H3); [lra|]. assert (Hbell : 0 < bell t) by apply exp_pos.
    split; [|split].
    - apply slope_minus; apply slope_scale; [apply erfc_slope|]. unfold A, L, bell.
      autorewrite with polynomial.
      differentiate; [lra..|]. field. lra.
    - assert (0 <= (sign + 2 * delta) * (2 / sqrt PI) - sign * eval L (/ (t + 4))); [|clear - H Hbell; nra].
      clear - Hsign H3 Hone Hdelta. destruct Hsign as [-> | ->]; nra.
    - pose proof (erfc_vanishes t ltac:(lra)) as H%Rabs_le_between. unfold A.
      assert (Hfactor : -2 <= / (t + 4) * eval Q (/ (t + 4)) <= 2) by (clear - H1 H2; nra).
      revert Hfactor. generalize (/ (t + 4) * eval Q (/ (t + 4))). clear - H Hsign Hbell Hdelta.
      destruct Hsign as [-> | ->]; intros; nra. }
  set (truth := erfc x * _ / v). destruct (Hrange x Hx) as (H1 & H2 & _).
  replace (/ (x + 4)) with v in * by (unfold v; field; lra). assert (Hbell : 0 < bell x) by apply exp_pos.
  assert (Hscaled : forall sign, sign = 1 \/ sign = -1 -> 0 <= (sign + 2 * delta) * truth - sign * eval Q v).
  { intros sign H%Hside. apply (Rmult_le_reg_r (v * bell x)); [now apply Rmult_lt_0_compat|].
    rewrite Rmult_0_l.
    refine (Rle_trans _ _ _ H (Req_le _ _ _)). unfold A, truth, bell, v, Rdiv. rewrite exp_Ropp, !Rmult_1_l.
    field. pose proof (exp_pos (x * x)). lra. }
  pose proof (Hscaled 1 ltac:(auto)) as Hup. pose proof (Hscaled (-1) ltac:(auto)) as Hdown.
  assert (truth <= 6) by (clear - Hdown H2 Hdelta; nra). apply Rabs_le. clear - H Hup Hdown Hdelta. nra.
Qed.
