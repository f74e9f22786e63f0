(** The derivatives of softmax, log_softmax, RMS norm and layer norm, for rows of any length. *)
From Halfulp Require Export Calculus.Vectors.

Definition anywhere (_ : vector) := True.

Definition softmax (n : nat) (x : vector) : vector := fun j => exp (x j) / sum n (fun i => exp (x i)).
(** The softmax of the elements that are [seen], and 0 for the others. *)
Definition masked_softmax (n : nat) (seen : nat -> bool) (x : vector) : vector :=
  let power j := if seen j then exp (x j) else 0 in fun j => power j / sum n power.
Definition log_softmax (n : nat) (x : vector) : vector := fun j => x j - ln (sum n (fun i => exp (x i))).
Definition mean_square (n : nat) (eps : R) (x : vector) : R := mean n (fun i => x i * x i) + eps.
Definition rms_norm (n : nat) (eps : R) (x : vector) : vector := fun j => x j / sqrt (mean_square n eps x).
Definition centred (n : nat) (x : vector) : vector := fun j => x j - mean n x.
Definition layer_norm (n : nat) (eps : R) (x : vector) : vector := rms_norm n eps (centred n x).

Definition softmax_rule (n : nat) (y c : vector) : vector := fun j => y j * (c j - dot n c y).
Definition log_softmax_rule (n : nat) (c x : vector) : vector := fun j => c j - softmax n x j * sum n c.
Definition rms_norm_rule (n : nat) (eps : R) (c x : vector) : vector :=
  fun j => let d := mean_square n eps x in / sqrt d * (c j - x j * dot n c x / (INR n * d)).
Definition layer_norm_rule (n : nat) (eps : R) (c x : vector) : vector :=
  rms_norm_rule n eps (centred n c) (centred n x).

Lemma is_pullback_ext n m (domain : vector -> Prop) f h rule other :
  is_pullback n m domain f rule ->
  (forall x j, h x j = f x j) -> (forall c x j, domain x -> (j < n)%nat -> other c x j = rule c x j) ->
  is_pullback n m domain h other.
Proof.
  intros H Hf Hrule x d c Hx Hd. eapply slope_eq; [eapply slope_ext; [|apply (H x d c Hx Hd)]|].
  - intros t. apply sum_ext. intros. now rewrite Hf.
  - apply sum_ext. intros. now rewrite Hrule.
Qed.

(** Each normalization is y_j = f_j(x_j, s), with s the sum of the h_i(x_i). The second hypothesis says that
    [fx] and [fs] are the partial derivatives of [f]. *)
Lemma normalization_pullback n (domain : vector -> Prop) (h h' : nat -> R -> R) (f fx fs :
  nat -> R -> R -> R) :
  let s x := sum n (fun i => h i (x i)) in
  (forall i a, slope (h i) a (h' i a)) ->
  (forall j x a b, domain x -> (0 < n)%nat -> ex_derive a 0 -> ex_derive b 0 -> b 0 = s x ->
     slope (fun t => f j (a t) (b t)) 0 (fx j (a 0) (b 0) * Derive a 0 + fs j (a 0) (b 0) * Derive b 0)) ->
  is_pullback n n domain (fun x j => f j (x j) (s x))
    (fun c x j => c j * fx j (x j) (s x) + sum n (fun i => c i * fs i (x i) (s x)) * h' j (x j)).
Proof.
  intros s Hh Hf x d c Hx Hd. pose (ds := sum n (fun i => d i * h' i (x 0 i))).
  assert (Hs : slope (fun t => s (x t)) 0 ds).
  { apply (slope_sum n (fun t i => h i (x t i))). intros i Hi.
    apply (slope_chain (h i) (fun t => x t i)); auto. }
  eapply slope_eq.
  - apply (slope_dot n c _ (fun j => fx j (x 0 j) (s (x 0)) * d j + fs j (x 0 j) (s (x 0)) * ds)).
    intros j Hj.
    rewrite <- (is_derive_unique _ _ _ Hs), <- (is_derive_unique _ _ _ (Hd j Hj)).
    apply (Hf j (x 0) (fun t => x t j) (fun t => s (x t)));
      [easy|lia|eexists; now apply Hd|eexists; apply Hs|easy].
  - set (k := sum n (fun i => c i * _)). unfold dot.
    transitivity (sum n (fun j => c j * fx j (x 0 j) (s (x 0)) * d j) + ds * k).
    + unfold k. rewrite <- sum_scale, <- sum_plus. apply sum_ext. intros. ring.
    + rewrite Rmult_comm. unfold ds. rewrite <- sum_scale, <- sum_plus. apply sum_ext. intros. ring.
Qed.

Lemma sum_exp_positive n x : (0 < n)%nat -> 0 < sum n (fun i => exp (x i)).
Proof. auto using sum_positive, exp_pos. Qed.

Lemma sum_of_seen_positive n (seen : nat -> bool) x : (exists j, (j < n)%nat /\ seen j = true) ->
  0 < sum n (fun j => if seen j then exp (x j) else 0).
Proof.
  intros (j & Hj & Hseen). replace n with (S j + (n - S j))%nat by lia. rewrite sum_split. cbn [sum].
  rewrite Hseen. apply Rplus_lt_le_0_compat; [apply Rplus_le_lt_0_compat, exp_pos|];
    clear Hseen; apply sum_nonnegative; intros; destruct (seen _); auto using Rle_refl, Rlt_le, exp_pos.
Qed.

Lemma masked_softmax_pullback n seen : (exists j, (j < n)%nat /\ seen j = true) ->
  is_pullback n n anywhere (masked_softmax n seen) (fun c x => softmax_rule n (masked_softmax n seen x) c).
Proof.
  intros Hseen. pose (h j a := if seen j then exp a else 0).
  eapply is_pullback_ext;
    [apply (normalization_pullback n anywhere h h (fun j a s => h j a / s) (fun j a s => h j a / s)
                                   (fun j a s => - / s * (h j a / s)))|easy|].
  - intros j a. unfold h. destruct (seen j); [apply is_derive_exp|apply slope_constant].
  - intros j x a b _ _ Ha Hb E. assert (0 < b 0) by (rewrite E; now apply sum_of_seen_positive).
    unfold slope, h. destruct (seen j); (auto_derive; [intuition lra|]); fold_derivatives; field; lra.
  - intros c x j _ _. unfold softmax_rule, dot, masked_softmax, h.
    set (s := sum n (fun i => if seen i then _ else _)).
    rewrite (sum_ext n (fun i => c i * (- / s * _)) (fun i => - / s * (c i * (h i (x i) / s)))), sum_scale
      by (intros; unfold h; ring).
    unfold h, Rdiv. ring.
Qed.

Lemma softmax_pullback n : (0 < n)%nat ->
  is_pullback n n anywhere (softmax n) (fun c x => softmax_rule n (softmax n x) c).
Proof. intros Hn. apply (masked_softmax_pullback n (fun _ => true)). now exists O. Qed.

Lemma log_softmax_pullback n : is_pullback n n anywhere (log_softmax n) (log_softmax_rule n).
Proof.
  eapply is_pullback_ext;
    [apply (normalization_pullback n anywhere (fun _ => exp) (fun _ => exp) (fun _ a s => a - ln s)
                                   (fun _ _ _ => 1) (fun _ _ s => - / s))|easy|].
  - intros _. apply is_derive_exp.
  - intros _ x a b _ Hn%(sum_exp_positive n x) Ha Hb E. rewrite <- E in Hn. unfold slope.
    auto_derive; [intuition lra|]. fold_derivatives. field. lra.
  - intros c x j _ _. unfold log_softmax_rule, softmax. cbn beta. set (s := sum n (fun i => exp (x i))).
    rewrite (sum_ext n (fun i => c i * - / s) (fun i => - / s * c i)), sum_scale by (intros; ring).
    unfold Rdiv. ring.
Qed.

Lemma rms_norm_pullback n eps :
  is_pullback n n (fun x => 0 < mean_square n eps x) (rms_norm n eps) (rms_norm_rule n eps).
Proof.
  pose (d s := s / INR n + eps).
  eapply is_pullback_ext;
    [apply (normalization_pullback n _ (fun _ a => a * a) (fun _ a => 2 * a) (fun _ a s => a / sqrt (d s))
              (fun _ _ s => / sqrt (d s)) (fun _ a s => - / (2 * INR n * d s * sqrt (d s)) * a))|easy|].
  - intros _ a. unfold slope. auto_derive; [easy|ring].
  - intros _ x a b Hx Hn%lt_0_INR Ha Hb E. unfold mean_square, mean in Hx. rewrite <- E in Hx.
    pose proof (sqrt_lt_R0 _ Hx). unfold slope, d, Rdiv in *. auto_derive; [intuition lra|]. fold_derivatives.
    rewrite <- (sqrt_sqrt (b 0 * / INR n + eps)) at 6 by lra. field. lra.
  - intros c x j Hx Hj. assert (0 < INR n) by (apply lt_0_INR; lia). pose proof (sqrt_lt_R0 _ Hx).
    unfold rms_norm_rule. cbn beta zeta.
    change (d (sum n (fun i => x i * x i))) with (mean_square n eps x). set (k := - / _).
    rewrite (sum_ext n (fun i => c i * (k * _)) (fun i => k * (c i * x i))), sum_scale by (intros; ring).
    unfold dot, k. field. lra.
Qed.

Lemma dot_centred n a b : dot n (centred n a) b = dot n a b - sum n a * sum n b / INR n.
Proof.
  unfold dot, centred.
  rewrite (sum_ext _ _ (fun j => a j * b j + - mean n a * b j)), sum_plus, sum_scale by (intros; ring).
  unfold mean, Rdiv. ring.
Qed.

Lemma sum_centred n a : (0 < n)%nat -> sum n (centred n a) = 0.
Proof.
  intros Hn%lt_0_INR. unfold centred, Rminus. rewrite (sum_plus n a), sum_constant. unfold mean. field. lra.
Qed.

Lemma layer_norm_pullback n eps : (0 < n)%nat ->
  is_pullback n n (fun x => 0 < mean_square n eps (centred n x)) (layer_norm n eps) (layer_norm_rule n eps).
Proof.
  intros Hn x d c Hx Hd. eapply slope_eq.
  - apply (rms_norm_pullback n eps (fun t => centred n (x t)) (centred n d) c Hx). intros j Hj.
    apply (slope_minus (fun t => x t j)); [auto|]. unfold mean, Rdiv. rewrite Rmult_comm.
    eapply slope_ext; [intros; apply Rmult_comm|]. now apply slope_scale, slope_sum.
  - assert (E : forall g y e, dot n (rms_norm_rule n eps g y) e =
        / sqrt (mean_square n eps y) * dot n g e
        + - (/ sqrt (mean_square n eps y) * dot n g y / (INR n * mean_square n eps y)) * dot n y e).
    { intros. unfold rms_norm_rule. generalize (dot n g y) (mean_square n eps y). intros. unfold dot, Rdiv.
      term_by_term n. ring. }
    unfold layer_norm_rule. rewrite !E, !(dot_comm n _ (centred n d)), !(dot_centred n d), !(dot_centred n c).
    rewrite !sum_centred, !(dot_comm n d) by easy. unfold Rdiv. ring.
Qed.
