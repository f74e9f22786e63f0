(** Real vectors of any length, and what it means for a rule to be the derivative of a function of them. *)
From Coq Require Export Reals Lra Lia.
From Coquelicot Require Export Coquelicot.
Global Open Scope R_scope.

(** A tensor in row-major order. Its length is given beside it. *)
Definition vector := nat -> R.

Fixpoint sum (n : nat) (x : vector) : R := match n with O => 0 | S k => sum k x + x k end.
Definition mean (n : nat) (x : vector) : R := sum n x / INR n.
Definition dot (n : nat) (a b : vector) : R := sum n (fun j => a j * b j).
Definition basis (i : nat) : vector := fun j => if Nat.eqb j i then 1 else 0.

Lemma sum_ext n a b : (forall j, (j < n)%nat -> a j = b j) -> sum n a = sum n b.
Proof. induction n; intros H; cbn; [easy|]. rewrite IHn, H; auto. Qed.

Lemma sum_plus n a b : sum n (fun j => a j + b j) = sum n a + sum n b.
Proof. induction n; cbn; lra. Qed.

Lemma sum_scale n k a : sum n (fun j => k * a j) = k * sum n a.
Proof. induction n; cbn; [|rewrite IHn]; ring. Qed.

Lemma sum_constant n k : sum n (fun _ => k) = INR n * k.
Proof. induction n; [cbn; ring|]. rewrite S_INR. cbn [sum]. lra. Qed.

Lemma sum_split m n a : sum (m + n) a = sum m a + sum n (fun j => a (m + j)%nat).
Proof. induction n; [rewrite Nat.add_0_r|rewrite Nat.add_succ_r]; cbn; lra. Qed.

Lemma sum_swap m n (a : nat -> vector) :
  sum m (fun i => sum n (a i)) = sum n (fun j => sum m (fun i => a i j)).
Proof. induction n; cbn; [rewrite sum_constant; ring|]. now rewrite sum_plus, IHn. Qed.

Lemma sum_nonnegative n a : (forall j, 0 <= a j) -> 0 <= sum n a.
Proof. intros H. induction n; cbn; [|specialize (H n)]; lra. Qed.

Lemma sum_positive n a : (0 < n)%nat -> (forall j, 0 < a j) -> 0 < sum n a.
Proof.
  intros Hn H. destruct n; [easy|]. apply Rplus_le_lt_0_compat; auto using sum_nonnegative, Rlt_le.
Qed.

Lemma dot_comm n a b : dot n a b = dot n b a.
Proof. apply sum_ext. intros. ring. Qed.

Lemma dot_zero n a b : (forall j, (j < n)%nat -> a j = 0) -> dot n a b = 0.
Proof.
  intros H. unfold dot. rewrite (sum_ext _ _ (fun _ => 0)), sum_constant; [ring|]. intros. rewrite H by easy.
  ring.
Qed.

Lemma dot_basis n i a : (i < n)%nat -> dot n (basis i) a = a i.
Proof.
  induction n; [easy|]. intros H. change (dot n (basis i) a + basis i n * a n = a i). unfold basis at 2.
  destruct (Nat.eqb_spec n i) as [->|]; [|rewrite IHn by lia; ring].
  rewrite dot_zero; [ring|]. intros j Hj. unfold basis. destruct (Nat.eqb_spec j i); [lia|easy].
Qed.

(** * Changing the order of sums *)

Lemma front_of_sum m n f (h : nat -> vector) :
  (forall i, f i = sum n (h i)) -> sum m f = sum n (fun j => sum m (fun i => h i j)).
Proof. intros H. rewrite <- sum_swap. now apply sum_ext. Qed.
Lemma front_of_plus n a b f h : a = sum n f -> b = sum n h -> a + b = sum n (fun j => f j + h j).
Proof. intros -> ->. now rewrite sum_plus. Qed.
Lemma front_of_right n a b f : b = sum n f -> a * b = sum n (fun j => a * f j).
Proof. intros ->. now rewrite sum_scale. Qed.
Lemma front_of_left n a b f : a = sum n f -> a * b = sum n (fun j => f j * b).
Proof. intros ->. rewrite Rmult_comm, <- sum_scale. apply sum_ext. intros. ring. Qed.
Lemma front_of_zero n : 0 = sum n (fun _ => 0).
Proof. rewrite sum_constant. ring. Qed.

(** Solves [e = sum n ?f]. A sum is known by the name of its length. *)
Ltac to_the_front n :=
  cbv beta;
  lazymatch goal with
  | |- sum n _ = _ => reflexivity
  | |- sum _ _ = _ => eapply front_of_sum; intro; to_the_front n
  | |- _ + _ = _ => eapply front_of_plus; to_the_front n
  | |- _ * _ = _ => first [eapply front_of_left; to_the_front n | eapply front_of_right; to_the_front n]
  | |- 0 = _ => apply front_of_zero
  end.

Lemma equal_by_terms n a b f h : a = sum n f -> b = sum n h -> (forall j, (j < n)%nat -> f j = h j) -> a = b.
Proof. intros -> ->. apply sum_ext. Qed.

(** Takes the sum of length [n] to the front of both sides, and goes on with its terms. *)
Ltac term_by_term n := eapply (equal_by_terms n); [to_the_front n|to_the_front n|cbv beta; intros ? ?].
Ltac under_all_sums := repeat match goal with |- context [sum ?n _] => term_by_term n end.

(** * Derivatives *)

(** [is_derive] on the reals alone, so that equations stay in [R] and [ring] applies. *)
Definition slope (f : R -> R) (x d : R) : Prop := is_derive f x d.

Lemma slope_eq f x d e : slope f x d -> d = e -> slope f x e.
Proof. congruence. Qed.

Lemma slope_ext f h x d : (forall t, f t = h t) -> slope f x d -> slope h x d.
Proof. apply is_derive_ext. Qed.

Lemma slope_unique f x d e : slope f x d -> slope f x e -> d = e.
Proof. now intros <-%is_derive_unique <-%is_derive_unique. Qed.

Lemma slope_constant k x : slope (fun _ => k) x 0.
Proof. apply (is_derive_const k). Qed.

Lemma slope_identity x : slope (fun t => t) x 1.
Proof. unfold slope. now auto_derive. Qed.

Lemma slope_plus f h x d e : slope f x d -> slope h x e -> slope (fun t => f t + h t) x (d + e).
Proof. apply (is_derive_plus f h). Qed.

Lemma slope_minus f h x d e : slope f x d -> slope h x e -> slope (fun t => f t - h t) x (d - e).
Proof. apply (is_derive_minus f h). Qed.

Lemma slope_times f h x d e : slope f x d -> slope h x e -> slope (fun t => f t * h t) x (d * h x + f x * e).
Proof. intros. apply (is_derive_mult f h); auto using Rmult_comm. Qed.

Lemma slope_scale k f x d : slope f x d -> slope (fun t => k * f t) x (k * d).
Proof. apply is_derive_scal. Qed.

Lemma slope_chain f h x d e : slope h x e -> slope f (h x) d -> slope (fun t => f (h t)) x (e * d).
Proof. intros. now apply (is_derive_comp f h). Qed.

(** [auto_derive] leaves [Derive (fun t => a t)], which [field] takes for another atom than [Derive a]. *)
Ltac fold_derivatives := repeat change (Derive (fun t => ?a t)) with (Derive a).

(** The curve [x] leaves [x 0] with velocity [d]. *)
Definition moves (n : nat) (x : R -> vector) (d : vector) :=
  forall j, (j < n)%nat -> slope (fun t => x t j) 0 (d j).

Lemma slope_sum n x d : moves n x d -> slope (fun t => sum n (x t)) 0 (sum n d).
Proof.
  induction n; intros H; cbn; [apply slope_constant|]. apply slope_plus; [apply IHn; intros j Hj|]; auto.
Qed.

Lemma slope_dot n c x d : moves n x d -> slope (fun t => dot n c (x t)) 0 (dot n c d).
Proof. intros H. apply slope_sum. intros j Hj. now apply slope_scale, H. Qed.

(** On [domain], [rule] takes a cotangent of [f]'s [m] results to the cotangent of its [n] arguments: along
    any curve, and for any cotangent [c], c . f changes at the rate (rule c) . velocity. *)
Definition is_pullback (n m : nat) (domain : vector -> Prop) (f : vector -> vector)
    (rule : vector -> vector -> vector) :=
  forall x d c, domain (x 0) -> moves n x d -> slope (fun t => dot m c (f (x t))) 0 (dot n (rule c (x 0)) d).

(** The same where the cotangent moves too, as when the results are multiplied by weights. *)
Lemma pullback_of_a_product {n m domain f rule} x d c e :
  is_pullback n m domain f rule -> domain (x 0) -> moves n x d -> moves m c e ->
  slope (fun t => dot m (c t) (f (x t))) 0 (dot n (rule (c 0) (x 0)) d + dot m e (f (x 0))).
Proof.
  intros H Hx Hd He. pose (v j := dot n (rule (basis j) (x 0)) d).
  assert (Hv : moves m (fun t => f (x t)) v).
  { intros j Hj. eapply slope_ext; [intros t; apply (dot_basis m j (f (x t)) Hj)|now apply H]. }
  rewrite (slope_unique _ _ _ _ (H x d (c 0) Hx Hd) (slope_dot m (c 0) _ v Hv)), Rplus_comm.
  unfold dot. rewrite <- sum_plus. apply slope_sum. intros j Hj.
  apply (slope_times (fun t => c t j) (fun t => f (x t) j)); auto.
Qed.
