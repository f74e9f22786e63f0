(** The printed recipes and rules of the operations on rows are the functions and derivatives of
    Calculus/Rows.v. *)
From Halfulp Require Export Calculus.Primitives Calculus.Rows Printed.Rows.

(** On [domain], [recipe] computes the [m] results of [f] from [n] arguments, and [share] is [f]'s
    derivative. *)
Definition implements (n m : nat) (domain : vector -> Prop) (f : vector -> vector)
    (recipe : vector -> nat -> number) (share : vector -> vector -> nat -> number) :=
  (forall x j, domain x -> (j < m)%nat -> is (recipe x j) (f x j)) /\
  (forall g x j, domain x -> (j < n)%nat -> defined (share g x j)) /\
  is_pullback n m domain f (fun g x j => val (share g x j)).

Lemma implements_by n m (wide domain : vector -> Prop) f rule recipe share :
  is_pullback n m wide f rule -> (forall x, domain x -> wide x) ->
  (forall x j, domain x -> (j < m)%nat -> is (recipe x j) (f x j)) ->
  (forall g x j, domain x -> (j < n)%nat -> is (share g x j) (rule g x j)) ->
  implements n m domain f recipe share.
Proof.
  intros H Hwide Hrecipe Hshare. split; [easy|]. split; [intros; now apply Hshare|].
  apply is_pullback_ext with f rule; [intros x d c Hx; auto|easy|intros; now apply Hshare].
Qed.

(** * Reading a printed term *)

Lemma is_eq x r s : is x r -> r = s -> is x s.
Proof. congruence. Qed.
Lemma is_exactly r : is (exactly r) r.
Proof. easy. Qed.
Lemma is_total f x r : is x r -> is (total f x) (f r).
Proof. now intros [? <-]. Qed.
Lemma is_partial f (domain : R -> Prop) x r : is x r -> domain r -> is (partial f domain x) (f r).
Proof. now intros [? <-]. Qed.
Lemma is_total2 f x y r s : is x r -> is y s -> is (total2 f x y) (f r s).
Proof. now intros [? <-] [? <-]. Qed.
Lemma is_partial2 f (domain : R -> R -> Prop) x y r s :
  is x r -> is y s -> domain r s -> is (partial2 f domain x y) (f r s).
Proof. now intros [? <-] [? <-]. Qed.

Lemma is_unclamped r : finite r -> is (minimum_ (exactly r) (exactly largest)) r.
Proof. intros []. split; cbn; [easy|]. destruct Rlt_dec; lra. Qed.

Lemma is_choice x y u v r s p q : is x r -> is y s -> is u p -> is v q ->
  is (where_ (greater_ x y) u v) (if Rlt_dec s r then p else q).
Proof. intros [? <-] [? <-] [? <-] [? <-]. unfold is. cbn. now destruct Rlt_dec. Qed.

Lemma is_sum n x r : (0 < n)%nat -> (forall j, (j < n)%nat -> is (x j) (r j)) -> is (sum_ n x) (sum n r).
Proof. intros Hn H. repeat split; [easy|apply H|apply sum_ext, H]. Qed.

Lemma is_mean n x r : (0 < n)%nat -> (forall j, (j < n)%nat -> is (x j) (r j)) -> is (mean_ n x) (mean n r).
Proof. intros Hn H. destruct (is_sum n x r Hn H) as [? E]. split; [easy|]. unfold mean. now rewrite <- E. Qed.

Lemma is_sum_with_one_more n x y r s : (forall j, (j < n)%nat -> is (x j) (r j)) -> is y s ->
  is (sum_ (S n) (fun j => if Nat.ltb j n then x j else y)) (sum n r + s).
Proof.
  intros Hx Hy. eapply is_eq; [apply (is_sum _ _ (fun j => if Nat.ltb j n then r j else s)); [lia|]|].
  - intros j _. destruct (Nat.ltb_spec j n); auto.
  - cbn [sum]. rewrite Nat.ltb_irrefl. f_equal. apply sum_ext. now intros j ->%Nat.ltb_lt.
Qed.

(** Finds the real number that a term is, and leaves the conditions of its partial functions. *)
Ltac read :=
  cbn beta;
  lazymatch goal with
  | |- is (exactly _) _ => apply is_exactly
  | |- is (minimum_ _ _) _ => apply is_unclamped; auto
  | |- is (where_ _ _ _) _ => eapply is_choice; read
  | |- is (sum_ (S _) _) _ => eapply is_sum_with_one_more; read
  | |- is (sum_ _ _) _ => eapply is_sum; [lia|read]
  | |- is (mean_ _ _) _ => eapply is_mean; [lia|read]
  | |- is (total _ _) _ => eapply is_total; read
  | |- is (total2 _ _ _) _ => eapply is_total2; read
  | |- is (partial _ _ _) _ => eapply is_partial; read
  | |- is (partial2 _ _ _ _) _ => eapply is_partial2; read
  | |- is (?f _ _) _ => unfold f at 1; read
  | |- is (?f _) _ => unfold f at 1; read
  | |- is _ _ => eassumption
  | |- forall _, _ => intros ? ?; eapply is_eq; [read|reflexivity]
  | _ => idtac
  end.
Ltac read_term := cbv beta zeta; eapply is_eq; [read|].

(** Whatever is subtracted from the row will do. *)
Ltac forget_the_maximum top :=
  cbv beta zeta;
  match goal with |- context [max_ ?n ?x] =>
    assert (exists top, is (max_ n x) top) as [top ?] by (now eexists); generalize dependent (max_ n x);
      intros
  end.

(** And so will any positive scale. *)
Ltac forget_the_scale s :=
  cbv beta zeta;
  match goal with |- context [where_ ?p ?a ?b] =>
    assert (exists s, is (where_ p a b) s /\ 0 < s) as [s [? ?]] by
      (exists (val (where_ p a b)); unfold is; cbn -[pow greatest]; destruct Rlt_dec; repeat split; try easy;
       lra);
    generalize dependent (where_ p a b); intros
  end.

(** * The theorems *)

Definition all_finite (n : nat) (x : vector) := forall j, (j < n)%nat -> finite (x j).

Lemma sum_shifted n x top : sum n (fun j => exp (x j - top)) = / exp top * sum n (fun j => exp (x j)).
Proof. rewrite <- sum_scale. apply sum_ext. intros. unfold Rminus. rewrite exp_plus, exp_Ropp. ring. Qed.

Lemma softmax_shifted n x top j :
  (0 < n)%nat -> exp (x j - top) / sum n (fun j => exp (x j - top)) = softmax n x j.
Proof.
  intros Hn%(sum_exp_positive n x). pose proof (exp_pos top). rewrite sum_shifted. unfold softmax, Rminus.
  rewrite exp_plus, exp_Ropp. field. lra.
Qed.

Lemma mean_square_scaled n eps x s :
  mean n (fun j => x j * s * (x j * s)) + eps * s * s = s * s * mean_square n eps x.
Proof.
  unfold mean_square, mean.
  rewrite (sum_ext _ _ (fun j => s * s * (x j * x j))), sum_scale by (intros; ring). unfold Rdiv. ring.
Qed.

Lemma centred_twice n g y : sum n y = 1 -> sum n (fun j => (g j - dot n g y) * y j) = 0.
Proof.
  intros H. rewrite (sum_ext _ _ (fun j => g j * y j + - dot n g y * y j)), sum_plus, sum_scale, H
    by (intros; ring).
  unfold dot. ring.
Qed.

Lemma sum_without n f j : (j < n)%nat -> sum n (fun i => if Nat.eqb i j then 0 else f i) = sum n f - f j.
Proof.
  intros Hj. rewrite <- (dot_basis n j f Hj). apply (Rplus_eq_reg_r (dot n (basis j) f)). ring_simplify.
  unfold dot. rewrite <- sum_plus. apply sum_ext. intros i _. unfold basis. destruct Nat.eqb; ring.
Qed.

(** No two terms are each more than half of a sum. *)
Lemma sum_without_the_dominant n p half f j :
  (j < n)%nat -> (forall i, 0 < p i) -> 2 * half = sum n p -> half < p j ->
  sum n (fun i => if Rlt_dec half (p i) then 0 else f i) = sum n f - f j.
Proof.
  intros Hj Hp Hhalf Hdominant. rewrite <- sum_without by easy. apply sum_ext. intros i Hi.
  destruct (Nat.eqb_spec i j) as [->|Hne]; destruct Rlt_dec; try easy. exfalso.
  assert (H : 0 <= sum n (fun k => if Nat.eqb k i then 0 else if Nat.eqb k j then 0 else p k)).
  { apply sum_nonnegative. intros k. cbn beta. specialize (Hp k). destruct (Nat.eqb k i), (Nat.eqb k j); lra.
    }
  rewrite !sum_without, (proj2 (Nat.eqb_neq i j)) in H by easy. lra.
Qed.

Section AnyLength.
  (** [b] is a second operand, which only dot has, and [eps] an attribute, which only RMS norm has. *)
  Variables (n : nat) (eps : R) (b : vector).
  Hypothesis Hn : (0 < n)%nat.

  Theorem the_rule_of_sum_is_its_derivative :
    implements n 1 anywhere (fun x _ => sum n x) (fun x => sum_recipe n eps x b)
        (fun g x => sum_share_a n eps (g O) x b).
  Proof. apply (implements_by _ _ _ _ _ _ _ _ (sum_pullback n)); now intros. Qed.

  Theorem the_rule_of_mean_is_its_derivative :
    implements n 1 anywhere (fun x _ => mean n x) (fun x => mean_recipe n eps x b)
        (fun g x => mean_share_a n eps (g O) x b).
  Proof.
    apply (implements_by _ _ _ _ _ _ _ _ (mean_pullback n)); try now intros.
    intros. unfold mean_share_a. read_term; [apply not_0_INR; lia|easy].
  Qed.

  Theorem the_rules_of_dot_are_its_derivative :
    (forall x y, is (dot_recipe n eps x y O) (dot n x y)) /\
    (forall g x y j, defined (dot_share_a n eps g x y j) /\ defined (dot_share_b n eps g x y j)) /\
    is_pullback2 n n 1 (fun _ _ => True) (fun x y _ => dot n x y)
      (fun g x y j => val (dot_share_a n eps (g O) x y j))
          (fun g x y j => val (dot_share_b n eps (g O) x y j)).
  Proof.
    split; [easy|]. split; [easy|]. intros x d y e g _ Hd He.
    eapply slope_eq; [apply (dot_pullback n x d y e g I Hd He)|].
    f_equal; apply sum_ext; intros; cbn; ring.
  Qed.

  Theorem the_rule_of_softmax_is_its_derivative :
    implements n n (all_finite n) (softmax n) (fun x => softmax_recipe n eps x b)
        (fun g x => softmax_share_a n eps g x b).
  Proof.
    apply (implements_by _ _ _ _ _ _ _ _ (softmax_pullback n)); [easy|intros x j Hx Hj|intros g x j Hx Hj];
      unfold softmax_recipe, softmax_share_a; forget_the_maximum top;
      pose proof (sum_exp_positive n (fun j => x j - top) Hn) as Hsum; cbn beta in Hsum; read_term; try lra.
    - now apply softmax_shifted.
    - pose (y j := exp (x j - top) / sum n (fun j => exp (x j - top))).
      change (y j * (g j - dot n g y - sum n (fun j => (g j - dot n g y) * y j)) =
          softmax n x j * (g j - dot n g (softmax n x))).
      assert (Hy : forall j, y j = softmax n x j) by (intros; now apply softmax_shifted).
      rewrite centred_twice, Rminus_0_r, Hy.
      + do 2 f_equal. apply sum_ext. intros. now rewrite Hy.
      + unfold y. set (s := sum n (fun j => exp _)) in *.
        rewrite (sum_ext _ _ (fun j => / s * exp (x j - top))), sum_scale by (intros; lra). fold s. field.
        lra.
  Qed.

  Theorem the_rule_of_log_softmax_is_its_derivative :
    implements n n (all_finite n) (log_softmax n) (fun x => log_softmax_recipe n eps x b)
               (fun g x => log_softmax_share_a n eps g x b).
  Proof.
    apply (implements_by _ _ _ _ _ _ _ _ (log_softmax_pullback n));
      [easy|intros x j Hx Hj|intros g x j Hx Hj];
      unfold log_softmax_recipe, log_softmax_share_a; forget_the_maximum top;
      pose proof (sum_exp_positive n (fun j => x j - top) Hn) as Hsum; cbn beta in Hsum; read_term; try lra.
    - replace (1 + _) with (sum n (fun j => exp (x j - top))) by ring. pose proof (exp_pos top).
      rewrite sum_shifted, ln_mult, ln_Rinv, ln_exp by auto using sum_exp_positive, Rinv_0_lt_compat.
      unfold log_softmax. ring.
    - rewrite <- (softmax_shifted n x top j Hn). change (fun j => g j) with g. destruct Rlt_dec.
      + rewrite !(sum_without_the_dominant n (fun j => exp (x j - top)) _ _ j) by (auto using exp_pos; lra).
        field. lra.
      + field. lra.
  Qed.

  Theorem the_rule_of_rms_norm_is_its_derivative :
    implements n n (fun x => 0 < mean_square n eps x) (rms_norm n eps) (fun x => rms_norm_recipe n eps x b)
               (fun g x => rms_norm_share_a n eps g x b).
  Proof.
    pose proof (lt_0_INR n Hn).
    apply (implements_by _ _ _ _ _ _ _ _ (rms_norm_pullback n eps));
      [easy|intros x j Hx Hj|intros g x j Hx Hj];
      unfold rms_norm_recipe, rms_norm_share_a; forget_the_scale s; pose proof (sqrt_lt_R0 _ Hx);
      assert (0 < s * s * mean_square n eps x) by (now repeat apply Rmult_lt_0_compat);
      read_term; rewrite ?mean_square_scaled; try lra; rewrite sqrt_mult, sqrt_square by nra.
    - unfold rms_norm. field. lra.
    - unfold mean, dot. rewrite (sum_ext _ _ (fun j => s * (g j * x j))), sum_scale by (intros; ring).
      cbn zeta. field. lra.
  Qed.
End AnyLength.
