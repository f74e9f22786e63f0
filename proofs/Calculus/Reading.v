(** Reading a printed term: finding the real number that it is, and the conditions for that. *)
From Halfulp Require Export Calculus.TensorPrimitives.

(** [p] is decided, and its answer is [b]. *)
Definition says (p : test) (b : bool) := decided p /\ holds p = b.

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

Lemma is_unclamped x r : is x r -> finite r -> is (minimum_ x (exactly largest)) r.
Proof. intros [? <-] []. split; cbn; [easy|]. destruct Rlt_dec; lra. Qed.

Lemma is_where p b x y r s : says p b -> is x r -> is y s -> is (where_ p x y) (if b then r else s).
Proof. intros [? <-] [? <-] [? <-]. unfold is. cbn. now destruct holds. Qed.

Lemma says_known b : says (known b) b.
Proof. easy. Qed.

Lemma is_choice x y u v r s p q : is x r -> is y s -> is u p -> is v q ->
  is (where_ (greater_ x y) u v) (if Rlt_dec s r then p else q).
Proof. intros [? <-] [? <-] [? <-] [? <-]. unfold is. cbn. now destruct Rlt_dec. Qed.

Lemma is_sum n x r : (0 < n)%nat -> (forall j, (j < n)%nat -> is (x j) (r j)) -> is (sum_ n x) (sum n r).
Proof. intros Hn H. split; [split; [easy|apply H]|apply sum_ext, H]. Qed.

Lemma is_mean n x r : (0 < n)%nat -> (forall j, (j < n)%nat -> is (x j) (r j)) -> is (mean_ n x) (mean n r).
Proof. intros Hn H. destruct (is_sum n x r Hn H) as [? E]. split; [easy|]. unfold mean. now rewrite <- E. Qed.

Lemma is_max n x r :
  (0 < n)%nat -> (forall j, (j < n)%nat -> is (x j) (r j)) -> is (max_ n x) (greatest (pred n) r).
Proof.
  intros Hn H. split; [split; [easy|apply H]|]. destruct n; [easy|]. cbn. clear Hn.
  induction n; cbn; [|rewrite IHn by auto; f_equal]; apply H; lia.
Qed.

Lemma is_sum_with_one_more n x y r s : (forall j, (j < n)%nat -> is (x j) (r j)) -> is y s ->
  is (sum_ (1 + n) (fun j => if Nat.ltb j n then x j else y)) (sum n r + s).
Proof.
  intros Hx Hy. eapply is_eq; [apply (is_sum _ _ (fun j => if Nat.ltb j n then r j else s)); [lia|]|].
  - intros j _. destruct (Nat.ltb_spec j n); auto.
  - cbn [sum Nat.add]. rewrite Nat.ltb_irrefl. f_equal. apply sum_ext. now intros j ->%Nat.ltb_lt.
Qed.

(** Finds the real number that a term is, and leaves the conditions of its partial functions. At each part it
    first tries [special]. *)
Ltac read_with special :=
  cbv beta;
  first
    [ match goal with H : is ?x _ |- is ?y _ => constr_eq x y; exact H end
    | special tt
    | lazymatch goal with
      | |- is (exactly _) _ => apply is_exactly
      | |- says (known _) _ => apply says_known
      | |- is (minimum_ _ _) _ => eapply is_unclamped; [read_with special|auto]
      | |- is (where_ (greater_ _ _) _ _) _ => eapply is_choice; read_with special
      | |- is (where_ _ _ _) _ => eapply is_where; read_with special
      | |- is (sum_ (1 + _) _) _ => eapply is_sum_with_one_more; read_with special
      | |- is (sum_ _ _) _ => eapply is_sum; [now auto|read_with special]
      | |- is (mean_ _ _) _ => eapply is_mean; [now auto|read_with special]
      | |- is (max_ _ _) _ => eapply is_max; [now auto|read_with special]
      | |- is (total _ _) _ => eapply is_total; read_with special
      | |- is (total2 _ _ _) _ => eapply is_total2; read_with special
      | |- is (partial _ _ _) _ => eapply is_partial; read_with special
      | |- is (partial2 _ _ _ _) _ => eapply is_partial2; read_with special
      | H : forall _, _ -> is (?x _) _ |- is (?x _) _ => now apply H
      | |- is (?f _ _) _ => unfold f at 1; read_with special
      | |- is (?f _) _ => unfold f at 1; read_with special
      | |- forall _, _ => intros ? ?; eapply is_eq; [read_with special|reflexivity]
      | _ => idtac
      end ].
Ltac read := read_with ltac:(fun _ => fail).
Ltac read_term := eapply is_eq; [read|cbv beta].
