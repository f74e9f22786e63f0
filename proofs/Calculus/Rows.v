(** The derivatives of sum, mean, dot, softmax, log_softmax and RMS norm, for rows of any length. *)
From Halfulp Require Export Calculus.Vectors.

Definition anywhere (_ : vector) := True.

Definition softmax (n : nat) (x : vector) : vector := fun j => exp (x j) / sum n (fun i => exp (x i)).
Definition log_softmax (n : nat) (x : vector) : vector := fun j => x j - ln (sum n (fun i => exp (x i))).
Definition mean_square (n : nat) (eps : R) (x : vector) : R := mean n (fun i => x i * x i) + eps.
Definition rms_norm (n : nat) (eps : R) (x : vector) : vector := fun j => x j / sqrt (mean_square n eps x).

Lemma is_pullback_ext n m (domain : vector -> Prop) f h rule other :
  is_pullback n m domain f rule ->
  (forall x j, h x j = f x j) -> (forall c x j, domain x -> (j < n)%nat -> other c x j = rule c x j) ->
  is_pullback n m domain h other.
Proof.
  intros H Hf Hrule x d c Hx Hd. eapply slope_eq; [eapply slope_ext; [|apply (H x d c Hx Hd)]|].
  - intros t. apply sum_ext. intros. now rewrite Hf.
  - apply sum_ext. intros. now rewrite Hrule.
Qed.

Lemma sum_pullback n : is_pullback n 1 anywhere (fun x _ => sum n x) (fun c _ _ => c O).
Proof.
  intros x d c _ Hd. eapply slope_eq;
    [apply (slope_dot 1 c _ (fun _ => sum n d)); intros j _; now apply slope_sum|].
  unfold dot. rewrite (sum_scale n). cbn. ring.
Qed.

Lemma mean_pullback n : is_pullback n 1 anywhere (fun x _ => mean n x) (fun c _ _ => c O / INR n).
Proof.
  intros x d c _ Hd. eapply slope_eq;
    [eapply slope_ext; [|apply (sum_pullback n x d (fun _ => c O / INR n) I Hd)]|easy].
  intros t. unfold mean, Rdiv. cbn. ring.
Qed.

Lemma dot_pullback n :
  is_pullback2 n n 1 (fun _ _ => True) (fun a b _ => dot n a b) (fun c _ b j => c O * b j)
      (fun c a _ j => c O * a j).
Proof.
  intros a d b e c _ Hd He. eapply slope_eq.
  - apply (sum_pullback n (fun t j => a t j * b t j) (fun j => d j * b 0 j + a 0 j * e j) c I). intros j Hj.
    apply (slope_times (fun t => a t j) (fun t => b t j)); auto.
  - unfold dot. rewrite <- sum_plus. apply sum_ext. intros. ring.
Qed.

(** All three normalizations are y_j = f(x_j, s) with s the sum of the h(x_i). The second hypothesis says
    that [fx]
    and [fs] are the partial derivatives of [f]. *)
Lemma normalization_pullback n (domain : vector -> Prop) (h h' : R -> R) (f fx fs : R -> R -> R) :
  let s x := sum n (fun i => h (x i)) in
  (forall a, slope h a (h' a)) ->
  (forall x a b, domain x -> (0 < n)%nat -> ex_derive a 0 -> ex_derive b 0 -> b 0 = s x ->
     slope (fun t => f (a t) (b t)) 0 (fx (a 0) (b 0) * Derive a 0 + fs (a 0) (b 0) * Derive b 0)) ->
  is_pullback n n domain (fun x j => f (x j) (s x))
    (fun c x j => c j * fx (x j) (s x) + sum n (fun i => c i * fs (x i) (s x)) * h' (x j)).
Proof.
  intros s Hh Hf x d c Hx Hd. pose (ds := sum n (fun i => d i * h' (x 0 i))).
  assert (Hs : slope (fun t => s (x t)) 0 ds).
  { apply (slope_sum n (fun t i => h (x t i))). intros i Hi. apply (slope_chain h (fun t => x t i)); auto. }
  eapply slope_eq.
  - apply (slope_dot n c _ (fun j => fx (x 0 j) (s (x 0)) * d j + fs (x 0 j) (s (x 0)) * ds)). intros j Hj.
    rewrite <- (is_derive_unique _ _ _ Hs), <- (is_derive_unique _ _ _ (Hd j Hj)).
    apply (Hf (x 0) (fun t => x t j) (fun t => s (x t)));
      [easy|lia|eexists; now apply Hd|eexists; apply Hs|easy].
  - set (k := sum n (fun i => c i * _)). unfold dot.
    transitivity (sum n (fun j => c j * fx (x 0 j) (s (x 0)) * d j) + ds * k).
    + unfold k. rewrite <- sum_scale, <- sum_plus. apply sum_ext. intros. ring.
    + rewrite Rmult_comm. unfold ds. rewrite <- sum_scale, <- sum_plus. apply sum_ext. intros. ring.
Qed.

Lemma sum_exp_positive n x : (0 < n)%nat -> 0 < sum n (fun i => exp (x i)).
Proof. auto using sum_positive, exp_pos. Qed.

Lemma softmax_pullback n :
  is_pullback n n anywhere (softmax n) (fun c x j => softmax n x j * (c j - dot n c (softmax n x))).
Proof.
  eapply is_pullback_ext;
    [apply (normalization_pullback n anywhere exp exp (fun a s => exp a / s) (fun a s => exp a / s)
                                   (fun a s => - / s * (exp a / s)))|easy|].
  - apply is_derive_exp.
  - intros x a b _ Hn%(sum_exp_positive n x) Ha Hb E. rewrite <- E in Hn. unfold slope.
    auto_derive; [intuition lra|]. fold_derivatives. field. lra.
  - intros c x j _ _. unfold dot, softmax. cbn beta. set (s := sum n (fun i => exp (x i))).
    rewrite (sum_ext n (fun i => c i * (- / s * _)) (fun i => - / s * (c i * (exp (x i) / s)))), sum_scale
      by (intros; ring).
    unfold Rdiv. ring.
Qed.

Lemma log_softmax_pullback n :
  is_pullback n n anywhere (log_softmax n) (fun c x j => c j - softmax n x j * sum n c).
Proof.
  eapply is_pullback_ext;
    [apply (normalization_pullback n anywhere exp exp (fun a s => a - ln s) (fun _ _ => 1)
          (fun _ s => - / s))|easy|].
  - apply is_derive_exp.
  - intros x a b _ Hn%(sum_exp_positive n x) Ha Hb E. rewrite <- E in Hn. unfold slope.
    auto_derive; [intuition lra|]. fold_derivatives. field. lra.
  - intros c x j _ _. unfold softmax. cbn beta. set (s := sum n (fun i => exp (x i))).
    rewrite (sum_ext n (fun i => c i * - / s) (fun i => - / s * c i)), sum_scale by (intros; ring).
    unfold Rdiv. ring.
Qed.

Lemma rms_norm_pullback n eps :
  is_pullback n n (fun x => 0 < mean_square n eps x) (rms_norm n eps)
    (fun c x j => let d := mean_square n eps x in / sqrt d * (c j - x j * dot n c x / (INR n * d))).
Proof.
  pose (d s := s / INR n + eps).
  eapply is_pullback_ext;
    [apply (normalization_pullback n _ (fun a => a * a) (fun a => 2 * a) (fun a s => a / sqrt (d s))
                                   (fun _ s => / sqrt (d s))
                                       (fun a s => - / (2 * INR n * d s * sqrt (d s)) * a))|easy|].
  - intros a. unfold slope. auto_derive; [easy|ring].
  - intros x a b Hx Hn%lt_0_INR Ha Hb E. unfold mean_square, mean in Hx. rewrite <- E in Hx.
    pose proof (sqrt_lt_R0 _ Hx). unfold slope, d, Rdiv in *. auto_derive; [intuition lra|]. fold_derivatives.
    rewrite <- (sqrt_sqrt (b 0 * / INR n + eps)) at 6 by lra. field. lra.
  - intros c x j Hx Hj. assert (0 < INR n) by (apply lt_0_INR; lia). pose proof (sqrt_lt_R0 _ Hx).
    cbn beta zeta.
    change (d (sum n (fun i => x i * x i))) with (mean_square n eps x). set (k := - / _).
    rewrite (sum_ext n (fun i => c i * (k * _)) (fun i => k * (c i * x i))), sum_scale by (intros; ring).
    unfold dot, k. field. lra.
Qed.
