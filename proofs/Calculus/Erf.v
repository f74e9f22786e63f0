(** The error function, which the libraries lack: its derivative, and the Gaussian integral. *)
From Halfulp Require Export Calculus.Vectors.

Definition bell (t : R) : R := exp (- (t * t)).
Definition erf (x : R) : R := 2 / sqrt PI * RInt bell 0 x.
Definition erfc (x : R) : R := 1 - erf x.

Lemma sqrt_PI_positive : 0 < sqrt PI.
Proof. apply sqrt_lt_R0, PI_RGT_0. Qed.

Lemma smooth_integrable (f : R -> R) a b : (forall t, ex_derive f t) -> ex_RInt f a b.
Proof. intros H. apply (ex_RInt_continuous f). intros t _. apply (ex_derive_continuous f), H. Qed.

Lemma bell_smooth t : ex_derive bell t.
Proof. unfold bell. now auto_derive. Qed.

Lemma bell_integral_slope x : slope (RInt bell 0) x (bell x).
Proof.
  apply (is_derive_RInt bell _ 0); [|apply (ex_derive_continuous bell), bell_smooth].
  apply filter_forall. intros b. apply (RInt_correct bell), smooth_integrable, bell_smooth.
Qed.

Lemma erf_slope x : slope erf x (2 / sqrt PI * bell x).
Proof. apply slope_scale, bell_integral_slope. Qed.

Lemma erfc_slope x : slope erfc x (- (2 / sqrt PI * bell x)).
Proof. eapply slope_eq; [apply (slope_minus (fun _ => 1)); [apply slope_constant|apply erf_slope]|ring]. Qed.

Lemma erf_0 : erf 0 = 0.
Proof. unfold erf. rewrite RInt_point. apply Rmult_0_r. Qed.

Lemma mean_value f d a b : (forall t, Rmin a b <= t <= Rmax a b -> slope f t (d t)) ->
  exists t, Rmin a b <= t <= Rmax a b /\ f b - f a = d t * (b - a).
Proof.
  intros H. apply MVT_gen; intros t Ht; [apply H; lra|].
  apply continuity_pt_filterlim, (ex_derive_continuous f). eexists. now apply H.
Qed.

Lemma exp_monotone a b : a <= b -> exp a <= exp b.
Proof. intros [H| ->]; [now apply Rlt_le, exp_increasing|lra]. Qed.

(** The square of the integral up to x, plus [remainder x], is constant. *)
Section GaussianIntegral.
  Let integrand (x t : R) := exp (- (x * x * (1 + t * t))) / (1 + t * t).
  Let remainder (x : R) : R := RInt (integrand x) 0 1.

  Lemma integrand_integrable x : ex_RInt (integrand x) 0 1.
  Proof. apply smooth_integrable. intros t. unfold integrand. auto_derive. nra. Qed.

  Lemma integrand_slope x t : slope (fun x => integrand x t) x (-2 * x * exp (- (x * x * (1 + t * t)))).
  Proof. unfold slope, integrand. auto_derive; [easy|]. field. nra. Qed.

  Lemma remainder_slope x : slope remainder x (-2 * bell x * RInt bell 0 x).
  Proof.
    eapply slope_eq; [apply (is_derive_RInt_param integrand 0 1 x)|].
    - apply filter_forall. intros y t _. eexists. apply integrand_slope.
    - intros t _. eapply continuity_2d_pt_ext; [intros; symmetry; apply is_derive_unique, integrand_slope|].
      repeat first [apply continuity_2d_pt_id1 | apply continuity_2d_pt_id2 | apply continuity_2d_pt_const
                   | apply continuity_2d_pt_mult | apply continuity_2d_pt_plus | apply continuity_2d_pt_opp
                   | apply (continuity_1d_2d_pt_comp exp);
                     [apply derivable_continuous_pt, derivable_pt_exp|]].
    - apply filter_forall, integrand_integrable.
    - apply is_RInt_unique, (is_RInt_ext (fun t => scal (-2 * bell x) (scal x (bell (x * t + 0))))).
      + intros t _. erewrite is_derive_unique by apply integrand_slope. unfold bell.
        replace (- (x * x * (1 + t * t))) with (- (x * x) + - ((x * t + 0) * (x * t + 0))) by ring.
        rewrite exp_plus. cbn. unfold mult. cbn. ring.
      + apply (is_RInt_scal (V := R_NormedModule)), (is_RInt_comp_lin bell).
        rewrite Rmult_0_r, Rmult_1_r, !Rplus_0_r. apply (RInt_correct bell), smooth_integrable, bell_smooth.
  Qed.

  Lemma remainder_0 : remainder 0 = PI / 4.
  Proof.
    replace (PI / 4) with (atan 1 - atan 0) by (rewrite atan_1, atan_0; ring).
    apply is_RInt_unique, (is_RInt_derive atan); intros t _; unfold integrand.
    - auto_derive; [easy|]. rewrite !Rmult_0_l, Ropp_0, exp_0. field. nra.
    - apply (ex_derive_continuous (V := R_NormedModule)). auto_derive. nra.
  Qed.

  Lemma remainder_small x : Rabs (remainder x) <= bell x.
  Proof.
    replace (bell x) with ((1 - 0) * bell x) by ring.
    apply abs_RInt_le_const; [lra|apply integrand_integrable|]. intros t _. unfold integrand.
    rewrite Rabs_pos_eq by (apply Rlt_le, Rdiv_lt_0_compat; [apply exp_pos|nra]). apply Rle_div_l; [nra|].
    apply Rle_trans with (bell x); [apply exp_monotone; nra|]. pose proof (exp_pos (- (x * x))). unfold bell.
    nra.
  Qed.

  Lemma erf_squared x : erf x * erf x = 1 - 4 / PI * remainder x.
  Proof.
    destruct (mean_value (fun x => RInt bell 0 x * RInt bell 0 x + remainder x) (fun _ => 0) 0 x)
      as (t & _ & E).
    { intros t _. eapply slope_eq;
        [apply slope_plus; [apply slope_times; apply bell_integral_slope|apply remainder_slope]|].
      cbn beta. ring. }
    rewrite RInt_point, remainder_0 in E. change zero with 0 in E. unfold erf.
    set (area := RInt bell 0 x) in *.
    replace (remainder x) with (PI / 4 - area * area) by lra. pose proof sqrt_PI_positive.
    pose proof PI_RGT_0.
    rewrite <- (sqrt_sqrt PI) at 3 4 by lra. field. lra.
  Qed.

  Lemma erfc_vanishes x : 0 <= x -> Rabs (erfc x) <= 2 * bell x.
  Proof.
    intros Hx. assert (0 <= erf x).
    { apply Rmult_le_pos; [apply Rlt_le, Rdiv_lt_0_compat, sqrt_PI_positive; lra|].
      apply RInt_ge_0; [easy|apply smooth_integrable, bell_smooth|intros; apply Rlt_le, exp_pos]. }
    assert (0 < 4 / PI <= 2) by (pose proof PI2_1; split; [apply Rdiv_lt_0_compat|apply Rle_div_l]; lra).
    pose proof (erf_squared x) as E. pose proof (remainder_small x) as Hsmall.
    apply Rabs_le_between in Hsmall.
    assert (- (2 * bell x) <= 1 - erf x * erf x <= 2 * bell x) by (rewrite E; nra).
    unfold erfc. clear - H H1. split_Rabs; nra.
  Qed.
End GaussianIntegral.
